/** The live page: traffic charts, results as they arrive, and a headline to try. */

import { buildCard, buildPageHeader } from "../components/layout.js";
import { watchOverview } from "../deployment.js";
import { createElement, renderOnChange } from "../dom.js";
import { translate } from "../language.js";
import { buildHeadlineTester } from "./headline_tester.js";
import { buildResultFeed } from "./result_feed.js";
import { buildLabelMix, buildTrafficTiles } from "./traffic.js";

/** Add the page to `container`, and update it until `signal` aborts. */
export function mountLivePage(container, signal) {
  const tiles = createElement("div.tiles");
  const labelMix = createElement("div.card-body");
  const sidebar = createElement(
    "div.stack",
    {},
    buildHeadlineTester(),
    buildCard(translate("live.labelMix"), labelMix),
  );
  container.append(
    buildPageHeader("live"),
    tiles,
    createElement("div.with-sidebar", {}, buildResultFeed(signal), sidebar),
  );
  watchOverview((overview) => {
    renderOnChange(tiles, overview, buildTrafficTiles);
    renderOnChange(labelMix, overview.traffic.labels, buildLabelMix);
  }, signal);
}
