/** The story under review, with its choices of labels. */

import { buildBar } from "../components/labels.js";
import { buildBadge } from "../components/notices.js";
import { deployment } from "../deployment.js";
import { createElement, replaceContent } from "../dom.js";
import { formatPercent, translate } from "../language.js";
import { buildLabelSearch } from "./label_search.js";

const MAX_NUMBER_KEY = 9;

/**
 * Return the nodes for `claim`. `decide` is called with the chosen labels. With a multi-label
 * model a choice is toggled, and the selection is then confirmed.
 */
export function buildStoryCard({ item, reason }, decide) {
  const isMultiLabel = deployment.labelSet?.multi_label;
  const selected = new Set(item.labels);
  const confidences = new Map([
    ...[...item.labels, ...item.suggested_labels].map((label) => [label, null]),
    ...item.alternatives.map(({ label, confidence }) => [label, confidence]),
    ...item.labels.slice(0, 1).map((label) => [label, item.confidence]),
  ]);
  const choices = createElement("div.choices", {
    role: "group",
    "aria-label": translate("review.choices"),
  });

  function chooseLabel(label) {
    if (!isMultiLabel) return decide([label]);
    if (!selected.delete(label)) selected.add(label);
    if (!confidences.has(label)) confidences.set(label, null);
    renderChoices();
  }

  function renderChoices() {
    replaceContent(choices, [...confidences].map(buildChoice));
  }

  function buildChoice([label, confidence], index) {
    const key = index < MAX_NUMBER_KEY && String(index + 1);
    const originKey = item.version ? "review.modelLabel" : "review.fileLabel";
    return createElement(
      selected.has(label) ? "button.choice.selected" : "button.choice",
      {
        onclick: () => chooseLabel(label),
        "aria-keyshortcuts": key,
        "aria-pressed": isMultiLabel && String(selected.has(label)),
        "data-key": `choice-${index}`,
      },
      createElement("kbd", { "aria-hidden": "true" }, key || "·"),
      createElement(
        "span.choice-label",
        {},
        createElement("bdi", {}, label),
        item.labels.includes(label) && buildBadge(translate(originKey)),
        item.suggested_labels.includes(label) && buildBadge(translate("review.suggested"), "info"),
      ),
      confidence !== null && [
        buildBar(confidence, label),
        createElement("span.number", {}, formatPercent(confidence)),
      ],
    );
  }

  renderChoices();
  const repeatCount = item.positions.length;
  const heading = createElement("h2.headline", { dir: "auto", tabindex: -1 }, item.title);
  const search = buildLabelSearch((label) => {
    heading.focus();
    chooseLabel(label);
  }, heading);
  const acceptSelection = () => selected.size && decide([...selected]);
  return {
    heading,
    acceptSelection,
    nodes: [
      createElement(
        "p.story-labels",
        {},
        buildBadge(translate(`reason.${reason}`), "info"),
        item.uncertain && buildBadge(translate("uncertain"), "warning"),
        repeatCount > 1 && buildBadge(translate("review.repeats", { count: repeatCount })),
      ),
      heading,
      choices,
      search,
    ],
  };
}
