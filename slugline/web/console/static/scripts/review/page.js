/** The review page: a choice of source, the story under review, and the latest decisions. */

import { fetchResource, sendRequest } from "../api.js";
import { buildLabelChip } from "../components/labels.js";
import { buildCard, buildPageHeader } from "../components/layout.js";
import { announceMessage, buildEmptyState, buildErrorNotice } from "../components/notices.js";
import { hasRole } from "../deployment.js";
import { createElement, renderOnChange, replaceContent } from "../dom.js";
import { formatTime, translate } from "../language.js";
import { startPolling } from "../polling.js";
import { ReviewPanel } from "./panel.js";
import { ReviewSession } from "./session.js";

const SOURCES = ["results", "suspect_rows"];
const DECISIONS_INTERVAL_MS = 5000;

let chosenItem = null;

/** Go to the review page, with the result `item` first. */
export function openInReview(item) {
  chosenItem = item;
  location.hash = "review";
}

/** Add the page to `container`, and update it until `signal` aborts. */
export function mountReviewPage(container, signal) {
  if (!hasRole("reviewer")) {
    const notice = buildEmptyState(
      translate("review.forbidden"),
      translate("review.forbidden.hint"),
    );
    container.append(buildPageHeader("review"), createElement("div.card", {}, notice));
    return;
  }
  const sourceButtons = createElement("div.segments", {
    role: "group",
    "aria-label": translate("review.source"),
  });
  const column = createElement("div.stack");
  const decisions = createElement("div");
  let panel;
  let panelController;

  const refreshDecisions = startPolling(
    async () => {
      const list = await fetchResource("review/decisions").catch(() => null);
      if (list)
        renderOnChange(decisions, list, () =>
          buildDecisionList(list, (number) => panel.undoDecision(number)),
        );
    },
    DECISIONS_INTERVAL_MS,
    signal,
  );

  function selectSource(source) {
    panelController?.abort();
    panelController = new AbortController();
    const session = new ReviewSession(source);
    if (chosenItem) session.claims.push({ reason: "chosen", item: chosenItem });
    chosenItem = null;
    panel = new ReviewPanel(
      session,
      refreshDecisions,
      AbortSignal.any([signal, panelController.signal]),
    );
    replaceContent(
      column,
      panel.element,
      source === "suspect_rows" && buildUploadCard(() => selectSource(source)),
    );
    replaceContent(
      sourceButtons,
      SOURCES.map((other) => buildSourceButton(other, other === source)),
    );
  }

  function buildSourceButton(source, isSelected) {
    const attributes = { onclick: () => selectSource(source), "aria-pressed": String(isSelected) };
    return createElement("button", attributes, translate(`source.${source}`));
  }

  container.append(
    buildPageHeader("review", sourceButtons),
    createElement(
      "div.with-sidebar",
      {},
      column,
      buildCard(translate("review.decisions"), decisions),
    ),
  );
  selectSource("results");
}

function buildUploadCard(onUpload) {
  const notice = createElement("div");

  async function uploadFile({ target: input }) {
    try {
      const { rows } = await sendRequest("PUT", "review/suspect-rows", input.files[0]);
      announceMessage(translate("upload.done", { count: rows }));
      onUpload();
    } catch (error) {
      replaceContent(notice, buildErrorNotice(error.message));
      input.value = "";
    }
  }

  const input = createElement("input", { type: "file", onchange: uploadFile });
  const field = createElement("label.field", {}, translate("upload.hint"), input);
  return buildCard(
    translate("upload.title"),
    createElement("div.card-body.stack", {}, field, notice),
  );
}

function buildDecisionList(decisions, undoDecision) {
  if (!decisions.length)
    return buildEmptyState(translate("review.noDecisions"), translate("review.noDecisions.hint"));
  const rows = decisions.map(({ number, title, previous_labels: previous, labels, by, at }) => {
    const removed = previous.filter((label) => !labels.includes(label));
    return createElement(
      "li",
      {},
      createElement(
        "div.story",
        {},
        createElement("p.headline", { dir: "auto" }, title),
        createElement(
          "p.story-labels",
          {},
          removed.length > 0 && createElement("del", {}, removed.join(", ")),
          labels.map(buildLabelChip),
          createElement("span", {}, `${by} · ${formatTime(at)}`),
        ),
      ),
      createElement(
        "button.quiet",
        { onclick: () => undoDecision(number), "aria-description": title, "data-key": number },
        translate("review.undo"),
      ),
    );
  });
  return createElement("ol.decisions", {}, rows);
}
