/** The page of live accuracy: each version's estimate, with its interval. */

import { buildIntervalChart } from "./components/charts.js";
import { buildCard, buildPageHeader, buildTable } from "./components/layout.js";
import { buildBadge, buildEmptyState } from "./components/notices.js";
import { findLiveEstimate, isBelowMinimum, watchOverview } from "./deployment.js";
import { createElement, renderOnChange } from "./dom.js";
import { formatDateTime, formatNumber, formatPercent, translate } from "./language.js";

const MIN_REVIEWED_SAMPLES = 30;

/** Add the page to `container`, and update it until `signal` aborts. */
export function mountAccuracyPage(container, signal) {
  const content = createElement("div.stack");
  container.append(buildPageHeader("accuracy"), content);
  watchOverview((overview) => {
    renderOnChange(content, [overview.accuracy, overview.version], () => [
      createElement("div.split", {}, buildSummary(overview), buildMethod(overview)),
      buildCard(translate("accuracy.byVersion"), buildVersionTable(overview)),
    ]);
  }, signal);
}

/** Return the estimate's interval, or how many more reviews an estimate needs. */
export function describeEstimate(estimate) {
  if (estimate?.accuracy == null) {
    const values = { reviewed: estimate?.reviewed ?? 0, needed: MIN_REVIEWED_SAMPLES };
    return translate("accuracy.progress", values);
  }
  const [low, high] = [estimate.low, estimate.high].map((bound) => formatPercent(bound, 1));
  return translate("accuracy.interval", { low, high });
}

function buildSummary(overview) {
  const estimate = findLiveEstimate(overview);
  const minimum = formatPercent(overview.min_accuracy);
  const reviewLink = createElement("a.button", { href: "#review" }, translate("accuracy.review"));
  if (estimate?.accuracy == null) {
    return buildCard(
      translate("liveVersion"),
      buildEmptyState(translate("accuracy.unknown"), describeEstimate(estimate), reviewLink),
    );
  }
  return buildCard(
    translate("liveVersion"),
    createElement(
      "div.card-body.stack",
      {},
      createElement("p.figure.large", {}, formatPercent(estimate.accuracy, 1)),
      createElement("p", {}, describeEstimate(estimate)),
      buildIntervalChart(estimate, overview.min_accuracy),
      isBelowMinimum(estimate, overview.min_accuracy)
        ? createElement("p.notice.danger", {}, translate("accuracy.alarm", { minimum }))
        : createElement("p.hint", {}, translate("accuracy.minimum", { minimum })),
    ),
  );
}

function buildMethod(overview) {
  const fraction = formatPercent(overview.sample_fraction);
  const paragraphs = ["sampling", "window", "skips"].map((topic) =>
    createElement("p", {}, translate(`accuracy.method.${topic}`, { fraction })),
  );
  return buildCard(
    translate("accuracy.method"),
    createElement("div.card-body.stack", {}, paragraphs),
  );
}

function buildVersionTable({ accuracy, version, min_accuracy: minAccuracy }) {
  if (!accuracy.length) {
    return buildEmptyState(translate("accuracy.empty"), translate("accuracy.empty.hint"));
  }
  const columns = ["version", "accuracy", "interval", "reviewed", "unanswered", "lastSample"];
  const rows = accuracy.map((estimate) => [
    [
      createElement("code", {}, estimate.version),
      estimate.version === version && buildBadge(translate("versionRole.live"), "success"),
    ],
    createElement("strong", {}, formatPercent(estimate.accuracy, 1)),
    [
      estimate.accuracy != null && buildIntervalChart(estimate, minAccuracy),
      createElement("small", {}, describeEstimate(estimate)),
    ],
    formatNumber(estimate.reviewed),
    formatNumber(estimate.unanswered),
    formatDateTime(estimate.sampled_at),
  ]);
  return buildTable(columns, rows);
}
