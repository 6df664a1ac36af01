/** Charts, each of which is accompanied by its figures as text. */

import { createElement, createSvgElement } from "../dom.js";
import { formatNumber, formatTime, translate } from "../language.js";

const WIDTH = 300;
const HEIGHT = 60;
const HEADROOM = 1.15;

/**
 * Return an area chart of `field` over the time of `points`. The vertical axis starts at 0 and
 * reaches at least `minScale`. A dashed line marks `limit`, if it is given.
 */
export function buildTimeChart(points, field, { minScale, limit }) {
  const samples = points.filter((point) => point[field] !== null);
  if (samples.length < 2) return createElement("div.time-chart");
  const peak = Math.max(...samples.map((point) => point[field]));
  const scale = HEADROOM * Math.max(peak, minScale);
  const [first, last] = [samples[0], samples.at(-1)];
  const startTime = Date.parse(first.at);
  const duration = Date.parse(last.at) - startTime;
  const computeY = (value) => (HEIGHT * (1 - value / scale)).toFixed(1);
  const coordinates = samples.map((point) => {
    const x = (WIDTH * (Date.parse(point.at) - startTime)) / duration;
    return `${x.toFixed(1)},${computeY(point[field])}`;
  });
  const line = `M${coordinates.join("L")}`;
  const values = { since: formatTime(first.at), peak: formatNumber(peak) };
  return createElement(
    "figure.time-chart",
    {},
    createSvgElement(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      createSvgElement("path", { class: "area", d: `${line}V${HEIGHT}H0z` }),
      limit && createSvgElement("path", { class: "limit", d: `M0,${computeY(limit)}H${WIDTH}` }),
      createSvgElement("path", { class: "line", d: line }),
    ),
    createElement("figcaption", {}, translate("chart.caption", values)),
  );
}

/** Return an estimate and its interval on an axis from 0 to 1, with a mark at `minimum`. */
export function buildIntervalChart({ accuracy, low, high }, minimum) {
  return createElement(
    "div.interval-chart",
    {
      "--low": low,
      "--high": high,
      "--value": accuracy,
      "--limit": minimum,
      "aria-hidden": "true",
    },
    ["range", "limit", "point"].map((part) => createElement(`span.${part}`)),
  );
}
