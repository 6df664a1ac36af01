/** A combobox that finds one of the live version's labels by its name, parents or description. */

import { listLabels } from "../deployment.js";
import { createElement, replaceContent } from "../dom.js";
import { translate } from "../language.js";

const MAX_MATCHES = 50;

/** Return the combobox. It calls `chooseLabel` with a label, and Escape focuses `returnTarget`. */
export function buildLabelSearch(chooseLabel, returnTarget) {
  const title = translate("review.search");
  const list = createElement("ul", {
    id: "label-matches",
    role: "listbox",
    "aria-label": title,
    hidden: true,
  });
  const input = createElement("input", {
    role: "combobox",
    autocomplete: "off",
    placeholder: title,
    "aria-label": title,
    "aria-controls": list.id,
    "aria-expanded": "false",
    "aria-keyshortcuts": "/",
    onfocus: () => showMatches(0),
    oninput: () => showMatches(0),
    onblur: hideMatches,
    onkeydown: handleKey,
  });
  let matches = [];
  let activeIndex = 0;

  function showMatches(index) {
    matches = findLabels(input.value);
    activeIndex = Math.max(0, Math.min(index, matches.length - 1));
    const noMatch = createElement(
      "li.hint",
      { role: "option", "aria-disabled": "true" },
      translate("review.noLabel"),
    );
    replaceContent(list, matches.length ? matches.map(buildOption) : noMatch);
    list.hidden = false;
    input.ariaExpanded = "true";
    input.ariaActiveDescendantElement = list.children[activeIndex];
    list.children[activeIndex].scrollIntoView({ block: "nearest" });
  }

  function hideMatches() {
    input.value = "";
    input.ariaExpanded = "false";
    list.hidden = true;
  }

  function buildOption({ label, path, description }, index) {
    const attributes = {
      role: "option",
      "aria-selected": String(index === activeIndex),
      onmousedown: (event) => event.preventDefault(), // the input keeps the focus
      onclick: () => chooseLabel(label),
    };
    return createElement(
      "li",
      attributes,
      path.join(" › "),
      description && createElement("small", {}, description),
    );
  }

  function handleKey(event) {
    if (event.isComposing) return; // the key belongs to an input method
    if (event.key === "ArrowDown") showMatches(activeIndex + 1);
    else if (event.key === "ArrowUp") showMatches(activeIndex - 1);
    else if (event.key === "Escape") returnTarget.focus();
    else if (event.key === "Enter" && matches.length) chooseLabel(matches[activeIndex].label);
    else return;
    event.preventDefault();
  }

  return createElement(
    "div.label-search",
    {},
    input,
    createElement("kbd", { "aria-hidden": "true" }, "/"),
    list,
  );
}

/** Return the labels that match `query`: an equal name first, then names that start with it. */
function findLabels(query) {
  const text = query.trim().toLowerCase();
  const computeRank = ({ label }) => {
    const name = label.toLowerCase();
    return [name === text, name.startsWith(text), name.includes(text), true].indexOf(true);
  };
  return listLabels()
    .filter(({ path, description }) =>
      [...path, description ?? ""].join(" ").toLowerCase().includes(text),
    )
    .sort((first, second) => computeRank(first) - computeRank(second))
    .slice(0, MAX_MATCHES);
}
