/** Classifying a typed headline, and marking the words that decided its label. */

import { sendRequest } from "../api.js";
import { buildLabelBars, buildLabelChip, getLabelHue } from "../components/labels.js";
import { buildCard } from "../components/layout.js";
import { buildBadge, buildErrorNotice } from "../components/notices.js";
import { createElement, replaceContent } from "../dom.js";
import { translate } from "../language.js";

/** Return the card with the form and its answer. */
export function buildHeadlineTester() {
  const input = createElement("input", {
    required: true,
    maxlength: 1024,
    pattern: ".*\\S.*",
    placeholder: translate("tester.placeholder"),
    "aria-label": translate("column.headline"),
  });
  const button = createElement("button.primary", {}, translate("tester.submit"));
  const hint = createElement("p.hint", {}, translate("tester.hint"));
  const answer = createElement("div.stack.tight", { "aria-live": "polite" }, hint);

  async function classifyHeadline(event) {
    event.preventDefault();
    button.disabled = true;
    replaceContent(answer, createElement("p.loading", {}, translate("working")));
    try {
      replaceContent(
        answer,
        buildAnswer(await sendRequest("POST", "classify", { title: input.value })),
      );
    } catch (error) {
      replaceContent(answer, buildErrorNotice(error.message));
    }
    button.disabled = false;
  }

  const form = createElement("form.input-row", { onsubmit: classifyHeadline }, input, button);
  return buildCard(
    translate("tester.title"),
    createElement("div.card-body.stack", {}, form, answer),
  );
}

function buildAnswer(result) {
  const spans = result.attributions.filter(({ weight }) => weight > 0);
  const words = spans.map(({ text }) => text).join(", ");
  return [
    createElement(
      "p.story-labels",
      {},
      (result.labels ?? [result.label]).map(buildLabelChip),
      result.uncertain && buildBadge(translate("uncertain"), "warning"),
    ),
    createElement(
      "p.headline.explained",
      { dir: "auto", "--hue": getLabelHue(result.label) },
      markSpans(result.title, spans),
    ),
    createElement("p.hint", {}, translate(words ? "tester.words" : "tester.noWords", { words })),
    buildLabelBars(
      [result, ...result.alternatives].map(({ label, confidence }) => [label, confidence]),
    ),
  ];
}

/** Return `title` as nodes in which `spans` are marked. Their offsets count code points. */
function markSpans(title, spans) {
  const characters = [...title];
  const maxWeight = Math.max(...spans.map(({ weight }) => weight));
  const nodes = [];
  let offset = 0;
  for (const { start, end, weight } of spans.toSorted(
    (first, second) => first.start - second.start,
  )) {
    if (start < offset) continue;
    const text = characters.slice(start, end).join("");
    nodes.push(characters.slice(offset, start).join(""));
    nodes.push(createElement("mark", { "--strength": weight / maxWeight }, text));
    offset = end;
  }
  return [...nodes, characters.slice(offset).join("")];
}
