/** Page headers, cards and tables. */

import { createElement } from "../dom.js";
import { translate } from "../language.js";

/** Return the heading and the introduction of `page`, with `actions` beside them. */
export function buildPageHeader(page, ...actions) {
  return createElement(
    "div.page-header",
    {},
    createElement(
      "div",
      {},
      createElement("h1", {}, translate(`page.${page}`)),
      createElement("p.hint", {}, translate(`page.${page}.intro`)),
    ),
    createElement("div.actions", {}, actions),
  );
}

/** Return a region that has the heading `title`. */
export function buildCard(title, ...content) {
  const heading = createElement("h2", {}, title);
  return createElement("section.card", { "aria-label": title }, heading, content);
}

/** Return a table. `columns` are keys of `column.*` messages, and `rows` are arrays of cells. */
export function buildTable(columns, rows) {
  const titles = columns.map((column) => translate(`column.${column}`));
  const headerCells = titles.map((title) => createElement("th", { scope: "col" }, title));
  const bodyRows = rows.map((cells) =>
    createElement(
      "tr",
      {},
      cells.map((cell, index) =>
        createElement("td", { "data-column": titles[index] }, createElement("div", {}, cell)),
      ),
    ),
  );
  return createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, headerCells)),
    createElement("tbody", {}, bodyRows),
  );
}
