/** The top of every page: navigation, the user, language and theme, and outage banners. */

import { getToken, setToken } from "./api.js";
import { deployment } from "./deployment.js";
import { createElement, createSvgElement, renderOnChange } from "./dom.js";
import { otherLanguage, switchLanguage, translate } from "./language.js";

const THEME_KEY = "slugline.theme";

/** Apply the theme that the user chose. Without a choice, the system's applies. */
export function applyStoredTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "system";
}

/** Show links to `pages`, of which `currentPage` is marked. */
export function renderMasthead(pages, currentPage) {
  const { user, version, deployment: name } = deployment.overview ?? {};
  renderOnChange(document.getElementById("masthead"), [currentPage, user, version], () => [
    createElement(
      "div.brand",
      {},
      createElement("img", { src: "icon.svg", alt: "", width: 26, height: 26 }),
      createElement("span", {}, "Slugline"),
      name && name !== "slugline" && createElement("small", {}, name),
    ),
    user && buildNavigation(pages, currentPage),
    createElement(
      "div.masthead-tools",
      {},
      version && createElement("code.live-version", { title: translate("liveVersion") }, version),
      user && buildUser(user),
      createElement(
        "button",
        { onclick: switchLanguage, lang: otherLanguage, "data-key": "language" },
        translate("otherLanguage"),
      ),
      buildThemeButton(),
      user && getToken() && createElement("button", { onclick: signOut }, translate("signOut")),
    ),
  ]);
}

/** Show a banner for each failing component. `errors` maps its name to the cause. */
export function renderOutages(errors) {
  // Causes vary from one attempt to the next, and each rendering is announced to screen readers.
  renderOnChange(document.getElementById("outages"), Object.keys(errors).sort(), (components) =>
    components.map((component) =>
      createElement(
        "div.outage",
        {},
        createElement("strong", {}, translate(`outage.${component}`)),
        createElement("span", {}, translate(`outage.${component}.effect`)),
        createElement(
          "details",
          {},
          createElement("summary", {}, translate("details")),
          errors[component],
        ),
      ),
    ),
  );
}

function buildNavigation(pages, currentPage) {
  const links = pages.map((page) =>
    createElement(
      "a",
      { href: `#${page}`, "aria-current": page === currentPage && "page", "data-key": page },
      translate(`page.${page}`),
    ),
  );
  return createElement("nav", { "aria-label": translate("navigation") }, links);
}

function buildUser({ name, role }) {
  return createElement(
    "span.user",
    {},
    name,
    createElement("small", {}, translate(`role.${role}`)),
  );
}

function buildThemeButton() {
  const icon = createSvgElement(
    "svg",
    { viewBox: "0 0 20 20", width: 18, height: 18, "aria-hidden": "true" },
    createSvgElement("circle", { cx: 10, cy: 10, r: 8, fill: "none", stroke: "currentColor" }),
    createSvgElement("path", { d: "M10 2a8 8 0 0 1 0 16z", fill: "currentColor" }),
  );
  const attributes = {
    onclick: switchTheme,
    "aria-label": translate("theme"),
    "data-key": "theme",
  };
  return createElement("button", attributes, icon);
}

function switchTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = localStorage.getItem(THEME_KEY) ?? systemTheme;
  localStorage.setItem(THEME_KEY, theme === "dark" ? "light" : "dark");
  applyStoredTheme();
}

function signOut() {
  setToken(null);
  location.reload();
}
