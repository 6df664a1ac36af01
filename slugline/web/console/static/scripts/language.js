/** The interface's language: its messages, and its formats of numbers and times. */

import english from "./locales/en.js";
import chinese from "./locales/zh.js";

const LANGUAGE_KEY = "slugline.language";
const MESSAGES = { en: english, "zh-Hans": chinese };
const MISSING_VALUE = "–";

const browserLanguage = navigator.language.startsWith("zh") ? "zh-Hans" : "en";
const storedLanguage = localStorage.getItem(LANGUAGE_KEY);
export const language = storedLanguage in MESSAGES ? storedLanguage : browserLanguage;
export const otherLanguage = language === "en" ? "zh-Hans" : "en";

const numberFormat = new Intl.NumberFormat(language, { maximumFractionDigits: 1 });
const pointsFormat = new Intl.NumberFormat(language, {
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
  signDisplay: "exceptZero",
});
const timeFormat = new Intl.DateTimeFormat(language, { timeStyle: "medium", hourCycle: "h23" });
const dateTimeFormat = new Intl.DateTimeFormat(language, {
  dateStyle: "medium",
  timeStyle: "short",
  hourCycle: "h23",
});
const pluralRules = new Intl.PluralRules(language);

/** Store `otherLanguage` as the user's choice, and load the page in it. */
export function switchLanguage() {
  localStorage.setItem(LANGUAGE_KEY, otherLanguage);
  location.reload();
}

/** Return the message `key`, with each `{name}` filled from `values`. `count` selects a plural. */
export function translate(key, values = {}) {
  const message = MESSAGES[language][key];
  const template =
    typeof message === "string" ? message : message[pluralRules.select(values.count)];
  return template.replace(/\{(\w+)\}/g, (_, name) =>
    typeof values[name] === "number" ? formatNumber(values[name]) : values[name],
  );
}

/** Return `value` with one decimal at most, or none if it is large. */
export function formatNumber(value) {
  return value == null
    ? MISSING_VALUE
    : numberFormat.format(value >= 100 ? Math.round(value) : value);
}

/** Return `fraction` as a percentage with `digits` decimals. */
export function formatPercent(fraction, digits = 0) {
  return fraction == null ? MISSING_VALUE : `${(100 * fraction).toFixed(digits)}%`;
}

/** Return the difference `fraction` in percentage points, with its sign. */
export function formatPoints(fraction) {
  return pointsFormat.format(100 * fraction);
}

/** Return the local time of day of the ISO `timestamp`. */
export function formatTime(timestamp) {
  return timeFormat.format(new Date(timestamp));
}

/** Return the local date and time of the ISO `timestamp`. */
export function formatDateTime(timestamp) {
  return dateTimeFormat.format(new Date(timestamp));
}
