/** The models page: versions, jobs, workers and the release history. */

import { fetchResource } from "../api.js";
import { buildCard, buildPageHeader } from "../components/layout.js";
import { buildEmptyState } from "../components/notices.js";
import { deployment, hasRole } from "../deployment.js";
import { createElement, renderOnChange } from "../dom.js";
import { translate } from "../language.js";
import { startPolling } from "../polling.js";
import { confirmRetraining, confirmRollback, modelChanges } from "./actions.js";
import { buildHistoryTable, buildJobTable, buildVersionTable, buildWorkerTable } from "./tables.js";

const PROGRESS_INTERVAL_MS = 2000;
const CATALOG_INTERVAL_MS = 15_000;

/** Add the page to `container`, and update it until `signal` aborts. */
export function mountModelsPage(container, signal) {
  const sections = Object.fromEntries(
    ["versions", "jobs", "status", "history"].map((path) => [
      path,
      createElement("div", {}, createElement("p.loading", {}, translate("loading"))),
    ]),
  );
  const actions = hasRole("admin")
    ? [
        createElement("button", { onclick: confirmRetraining }, translate("retrain")),
        createElement("button", { onclick: confirmRollback }, translate("rollback")),
      ]
    : createElement("p.hint", {}, translate("models.readOnly"));
  const cards = Object.entries(sections).map(([path, section]) =>
    buildCard(translate(`models.${path}`), section),
  );
  container.append(buildPageHeader("models", actions), createElement("div.stack", {}, cards));

  /** Show the resource `path`, or its error, so that an outage leaves the other sections usable. */
  async function loadSection(path, build, dependencies = null) {
    const outcome = await fetchResource(path).then(
      (value) => ({ value }),
      (error) => ({ error: error.message }),
    );
    renderOnChange(sections[path], [outcome, dependencies], () =>
      outcome.error
        ? buildEmptyState(translate("models.unavailable"), outcome.error)
        : build(outcome.value),
    );
    return outcome.value;
  }

  const refreshCatalog = startPolling(
    () =>
      Promise.all([
        loadSection("versions", buildVersionTable, deployment.overview.accuracy),
        loadSection("history", buildHistoryTable),
      ]),
    CATALOG_INTERVAL_MS,
    signal,
  );
  let catalogKey;
  const refreshProgress = startPolling(
    async () => {
      const [status, jobs] = await Promise.all([
        loadSection("status", buildWorkerTable),
        loadSection("jobs", buildJobTable),
      ]);
      // A release, a finished job or the end of an outage changes the versions and the history.
      const key = JSON.stringify([status?.generation, jobs?.map(({ state }) => state)]);
      if (catalogKey && key !== catalogKey) refreshCatalog();
      catalogKey = key;
    },
    PROGRESS_INTERVAL_MS,
    signal,
  );
  modelChanges.addEventListener("change", refreshCatalog, { signal });
  modelChanges.addEventListener("change", refreshProgress, { signal });
}
