/** The gate's comparison and a shadow's report, overall and for each label. */

import { buildLabelChip } from "../components/labels.js";
import { buildTable } from "../components/layout.js";
import { createElement } from "../dom.js";
import { formatNumber, formatPercent, formatPoints, translate } from "../language.js";

const MAX_LISTED_LABELS = 3;

/** Return the live and the next version side by side. */
export function buildVersionChange(liveVersion, nextVersion) {
  return buildFigures([
    [
      translate("change.from"),
      createElement("code", {}, liveVersion ?? translate("change.nothing")),
    ],
    [translate("change.to"), createElement("code", {}, nextVersion)],
  ]);
}

/** Return a sentence about the labels that a release adds, and one about those that it removes. */
export function describeLabelChange({ added = [], removed = [] }) {
  return Object.entries({ added, removed })
    .filter(([, labels]) => labels.length)
    .map(([kind, labels]) => translate(`change.${kind}`, { labels: labels.join(", ") }));
}

/** Return the gate's verdict in `report`, its evidence, and any change of labels. */
export function buildGateReport(report) {
  const { passed, refusal, comparison, agreement, labels } = report;
  const verdictKey = comparison || agreement ? "gate.passed" : "gate.skipped";
  const agreementValues = agreement && {
    count: agreement.rows,
    agreement: formatPercent(agreement.agreement, 1),
    baseline: formatPercent(agreement.against_agreement, 1),
  };
  return [
    passed
      ? createElement("p.notice.success", {}, translate(verdictKey))
      : createElement("p.notice.danger", {}, translate("gate.refused", { cause: refusal })),
    agreement && createElement("p.notice.info", {}, translate("gate.agreement", agreementValues)),
    comparison && buildComparison(comparison, labels),
    describeLabelChange(report).map((text) => createElement("p.notice.warning", {}, text)),
  ];
}

/** Return the gate's overall figures, and the recall of each of `labels`, largest loss first. */
export function buildComparison(comparison, labels) {
  const { accuracy, against_accuracy: baseline, rows: count } = comparison;
  const computeChange = ({ found, against_found: baselineFound, rows }) =>
    (found - baselineFound) / rows;
  const rows = labels
    .filter((entry) => entry.rows)
    .sort((first, second) => computeChange(first) - computeChange(second))
    .map((entry) => [
      buildLabelChip(entry.label),
      formatNumber(entry.rows),
      formatPercent(entry.against_found / entry.rows, 1),
      formatPercent(entry.found / entry.rows, 1),
      buildChange(computeChange(entry)),
    ]);
  const interval = {
    count,
    low: formatPoints(comparison.low),
    high: formatPoints(comparison.high),
  };
  return [
    buildFigures([
      [translate("gate.baseline"), formatPercent(baseline, 1)],
      [translate("gate.candidate"), formatPercent(accuracy, 1)],
      [translate("column.change"), buildChange(accuracy - baseline)],
    ]),
    createElement("p.hint", {}, translate("gate.interval", interval)),
    rows.length > 0 &&
      buildScrollingTable(["label", "rows", "baselineRecall", "candidateRecall", "change"], rows),
  ];
}

/** Return how often a shadowed version agreed with the live one, with examples. */
export function buildShadowReport({ compared, agreement, labels, disagreements }) {
  if (!compared) return createElement("p.notice.warning", {}, translate("shadow.nothing"));
  const labelRows = Object.entries(labels).map(([label, stats]) => [
    buildLabelChip(label),
    formatNumber(stats.compared),
    formatPercent(stats.agreement, 1),
    Object.entries(stats.instead)
      .sort((first, second) => second[1] - first[1])
      .slice(0, MAX_LISTED_LABELS)
      .map(([other, count]) => `${other} ${formatNumber(count)}`)
      .join(", "),
  ]);
  const exampleRows = disagreements.map(({ title, live, candidate }) => [
    title ?? "–",
    buildLabelChip(live),
    buildLabelChip(candidate),
  ]);
  return [
    buildFigures([
      [translate("column.agreement"), formatPercent(agreement, 1)],
      [translate("column.compared"), formatNumber(compared)],
    ]),
    buildScrollingTable(["label", "compared", "agreement", "instead"], labelRows),
    exampleRows.length > 0 &&
      buildScrollingTable(["headline", "baseline", "candidate"], exampleRows),
  ];
}

function buildFigures(entries) {
  const groups = entries.map(([term, value]) =>
    createElement("div", {}, createElement("dt", {}, term), createElement("dd", {}, value)),
  );
  return createElement("dl.figures", {}, groups);
}

function buildChange(fraction) {
  const selector = { "-1": "span.loss", 0: "span", 1: "span.gain" }[Math.sign(fraction)];
  return createElement(selector, {}, formatPoints(fraction));
}

function buildScrollingTable(columns, rows) {
  return createElement("div.scrolling", { tabindex: 0 }, buildTable(columns, rows));
}
