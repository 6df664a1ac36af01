/** The latest results, with filters. Its size is fixed, whatever the rate. */

import { fetchResource } from "../api.js";
import { buildCheckbox } from "../components/dialog.js";
import { buildBar, buildLabelChip } from "../components/labels.js";
import { buildCard } from "../components/layout.js";
import { buildBadge, buildEmptyState } from "../components/notices.js";
import { deployment, hasRole, listLabels, watchOverview } from "../deployment.js";
import { createElement, renderOnChange, replaceContent } from "../dom.js";
import { formatPercent, formatTime, translate } from "../language.js";
import { startPolling } from "../polling.js";
import { openInReview } from "../review/page.js";

const MAX_ROWS = 40;
const INTERVAL_MS = 1000;

/** Return the feed's card, which is updated until `signal` aborts. */
export function buildResultFeed(signal) {
  const list = createElement("ol.feed");
  const emptyState = createElement("div");
  const pauseButton = createElement("button", { type: "button", onclick: togglePause });
  const form = buildFilterForm(pauseButton, signal);
  let rowsByPosition = new Map();
  let shownQuery = null;
  let isPaused = false;

  function togglePause() {
    isPaused = !isPaused;
    pauseButton.textContent = translate(isPaused ? "live.resume" : "live.pause");
  }

  async function pollResults() {
    const filters = [...new FormData(form)].filter(([, value]) => value);
    const query = new URLSearchParams([...filters, ["count", MAX_ROWS]]).toString();
    // Rows stay still while one of their buttons is about to be pressed.
    const isHeld = () => isPaused || list.querySelector("button:hover, :focus-visible");
    if (query === shownQuery && isHeld()) return;
    const results = await fetchResource(`results?${query}`).catch(() => null);
    if (!results || (query === shownQuery && isHeld())) return; // a banner reports any outage
    showResults(results, query === shownQuery ? rowsByPosition : new Map());
    shownQuery = query;
    const message = rowsByPosition.size ? null : chooseEmptyMessage(filters.length > 0);
    renderOnChange(
      emptyState,
      message,
      (key) => key && buildEmptyState(translate(key), translate(`${key}.hint`)),
    );
  }

  /** Show `results`, followed by the `earlierRows` that have left the server's window. */
  function showResults(results, earlierRows) {
    const rows = new Map();
    for (const result of results) {
      const [{ partition, offset }] = result.positions;
      const position = `${partition}:${offset}:${result.classified_at}`;
      rows.set(position, earlierRows.get(position) ?? buildResultRow(result));
    }
    rowsByPosition = new Map([...new Map([...rows, ...earlierRows])].slice(0, MAX_ROWS));
    const elements = [...rowsByPosition.values()];
    const isUnchanged = elements.every((element, index) => list.children[index] === element);
    if (!isUnchanged || elements.length !== list.children.length) replaceContent(list, elements);
  }

  pauseButton.textContent = translate("live.pause");
  form.addEventListener("input", startPolling(pollResults, INTERVAL_MS, signal));
  return buildCard(translate("live.results"), form, list, emptyState);
}

function chooseEmptyMessage(isFiltered) {
  if (isFiltered) return "live.noMatch";
  return deployment.overview.version ? "live.noResults" : "live.noVersion";
}

function buildFilterForm(pauseButton, signal) {
  const select = createElement("select", {
    name: "label",
    "aria-label": translate("column.label"),
  });
  watchOverview(() => {
    const selected = select.value;
    const labels = listLabels().map(({ label }) => label);
    renderOnChange(select, labels, () => [
      new Option(translate("live.allLabels"), ""),
      labels.map((label) => new Option(label, label, false, label === selected)),
    ]);
  }, signal);
  const title = translate("live.search");
  return createElement(
    "form.filters",
    { role: "search", onsubmit: (event) => event.preventDefault() },
    createElement("input", {
      type: "search",
      name: "text",
      maxlength: 200,
      placeholder: title,
      "aria-label": title,
    }),
    select,
    buildCheckbox(translate("live.onlyUncertain"), { name: "uncertain", value: "true" }),
    pauseButton,
  );
}

function buildResultRow(result) {
  const alternatives = result.alternatives
    .filter(({ label }) => !result.labels.includes(label))
    .map(({ label, confidence }) =>
      createElement("span", {}, createElement("bdi", {}, label), ` ${formatPercent(confidence)}`),
    );
  const isReviewable = result.corrected === null && hasRole("reviewer");
  return createElement(
    "li",
    {},
    createElement("time", { datetime: result.classified_at }, formatTime(result.classified_at)),
    createElement(
      "div.story",
      {},
      createElement("p.headline", { dir: "auto" }, result.title),
      createElement(
        "p.story-labels",
        {},
        result.labels.map(buildLabelChip),
        result.uncertain && buildBadge(translate("uncertain"), "warning"),
        result.corrected === true && buildBadge(translate("live.corrected"), "success"),
        result.corrected === false && buildBadge(translate("live.restored")),
        alternatives,
      ),
    ),
    createElement(
      "div.confidence",
      {},
      createElement("span.visually-hidden", {}, translate("confidence")),
      createElement("span.number", {}, formatPercent(result.confidence)),
      buildBar(result.confidence, result.labels[0]),
    ),
    isReviewable &&
      createElement(
        "button.quiet",
        { onclick: () => openInReview(result), "aria-description": result.title },
        translate("live.review"),
      ),
  );
}
