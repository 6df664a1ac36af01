/** The figures and charts of rate, lag, drift, live accuracy and the label mix. */

import { describeEstimate } from "../accuracy.js";
import { buildIntervalChart, buildTimeChart } from "../components/charts.js";
import { buildLabelBars } from "../components/labels.js";
import { buildBadge, buildEmptyState } from "../components/notices.js";
import { findLiveEstimate, isBelowMinimum } from "../deployment.js";
import { createElement } from "../dom.js";
import { formatNumber, formatPercent, translate } from "../language.js";

const MAX_MIX_LABELS = 12;

/** Return the four tiles. Without Redis, the current figures are unknown rather than stale. */
export function buildTrafficTiles(overview) {
  const { points, workers, shifts } = overview.traffic;
  const current = overview.errors.redis ? undefined : points.at(-1);
  const workerCount = translate("live.workers", { count: workers });
  const workerBadge = current && buildBadge(workerCount, workers ? "neutral" : "danger");
  return [
    buildTile("rate", formatNumber(current?.rate), workerBadge, [
      buildTimeChart(points, "rate", { minScale: 1 }),
    ]),
    buildTile("lag", formatNumber(current?.lag_seconds), null, [
      buildTimeChart(points, "lag_seconds", { minScale: 1 }),
    ]),
    buildTile("drift", formatNumber(current?.drift), current && buildDriftBadge(shifts), [
      buildTimeChart(points, "drift", { minScale: 1, limit: 1 }),
    ]),
    buildAccuracyTile(overview),
  ];
}

/** Return bars of the largest of `fractions`, which maps each label to its share of the traffic. */
export function buildLabelMix(fractions) {
  const entries = Object.entries(fractions).sort((first, second) => second[1] - first[1]);
  if (!entries.length) return buildEmptyState(translate("live.noTraffic"));
  return buildLabelBars(entries.slice(0, MAX_MIX_LABELS), entries[0][1]);
}

function buildDriftBadge(shifts) {
  if (!Object.keys(shifts).length) return buildBadge(translate("drift.unevaluated"));
  const signals = Object.keys(shifts).filter((signal) => shifts[signal] > 1);
  if (!signals.length) return buildBadge(translate("drift.none"), "success");
  const names = signals.map((signal) => translate(`drift.signal.${signal}`)).join(", ");
  return buildBadge(translate("drift.detected", { names }), "danger");
}

function buildAccuracyTile(overview) {
  const estimate = findLiveEstimate(overview);
  const minimum = formatPercent(overview.min_accuracy);
  const badge =
    isBelowMinimum(estimate, overview.min_accuracy) &&
    buildBadge(translate("accuracy.below", { minimum }), "danger");
  const chart = createElement(
    "figure.time-chart",
    {},
    estimate?.accuracy != null && buildIntervalChart(estimate, overview.min_accuracy),
    createElement("figcaption", {}, describeEstimate(estimate)),
  );
  return buildTile("accuracy", formatPercent(estimate?.accuracy, 1), badge, chart);
}

function buildTile(name, value, badge, chart) {
  const title = translate(`tile.${name}`);
  const unit = createElement("small", {}, translate(`tile.${name}.unit`));
  return createElement(
    "section.card.tile",
    { "aria-label": title },
    createElement("div.tile-header", {}, createElement("h2", {}, title), badge),
    createElement("p.figure", {}, value, unit),
    chart,
  );
}
