/** Showing labels and confidences. */

import { listLabels } from "../deployment.js";
import { createElement } from "../dom.js";
import { formatPercent } from "../language.js";

// Steps of this angle keep any number of hues apart.
const GOLDEN_ANGLE = 137.5;
const FIRST_HUE = 250;

/** Return the hue of `label`, which is the same on every page. */
export function getLabelHue(label) {
  const index = listLabels().findIndex((entry) => entry.label === label);
  return (FIRST_HUE + index * GOLDEN_ANGLE) % 360;
}

/** Return `label` as a coloured chip. */
export function buildLabelChip(label) {
  return createElement("bdi.chip", { "--hue": getLabelHue(label) }, label);
}

/** Return a decorative bar that is filled to `fraction`, in the colour of `label` if given. */
export function buildBar(fraction, label) {
  const hue = label === undefined ? FIRST_HUE : getLabelHue(label);
  return createElement("span.bar", { "--fraction": fraction, "--hue": hue, "aria-hidden": "true" });
}

/** Return a row for each `[label, fraction]` of `entries`. A full bar stands for `maxFraction`. */
export function buildLabelBars(entries, maxFraction = 1) {
  const rows = entries.map(([label, fraction]) =>
    createElement(
      "li",
      {},
      createElement("bdi", {}, label),
      buildBar(fraction / maxFraction, label),
      createElement("span.number", {}, formatPercent(fraction)),
    ),
  );
  return createElement("ul.label-bars", {}, rows);
}
