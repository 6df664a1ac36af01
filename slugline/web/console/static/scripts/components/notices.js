/** Empty states, errors, badges and announcements. */

import { createElement, replaceContent } from "../dom.js";

const ANNOUNCEMENT_MS = 6000;
let announcementTimer;

/** Return what stands in for missing content: what is missing, and what to do about it. */
export function buildEmptyState(title, hint, ...actions) {
  return createElement(
    "div.empty",
    {},
    createElement("strong", {}, title),
    hint && createElement("p.hint", {}, hint),
    actions,
  );
}

/** Return an error message, which screen readers announce. */
export function buildErrorNotice(message) {
  return createElement("p.notice.danger", { role: "alert" }, message);
}

/** Return a short status. `tone` is `neutral`, `info`, `success`, `warning` or `danger`. */
export function buildBadge(text, tone = "neutral") {
  return createElement(`span.badge.${tone}`, {}, text);
}

/** Show `message` for a few seconds, and have screen readers announce it. */
export function announceMessage(message) {
  const container = document.getElementById("announcement");
  replaceContent(container, createElement("p", {}, message));
  clearTimeout(announcementTimer);
  announcementTimer = setTimeout(() => replaceContent(container), ANNOUNCEMENT_MS);
}
