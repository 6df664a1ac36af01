/** The tables of the models page. */

import { buildTable } from "../components/layout.js";
import { buildBadge, buildEmptyState } from "../components/notices.js";
import { deployment, hasRole } from "../deployment.js";
import { createElement } from "../dom.js";
import { formatDateTime, formatNumber, formatPercent, translate } from "../language.js";
import {
  compareVersion,
  confirmCancellation,
  confirmPromotion,
  confirmShadow,
  showComparison,
} from "./actions.js";
import { describeLabelChange } from "./reports.js";

const MAX_LISTED_JOBS = 10;
const ROLE_BADGES = {
  live: ["versionRole.live", "success"],
  "rollback target": ["versionRole.rollbackTarget", "neutral"],
};
const JOB_TONES = { running: "info", succeeded: "success", refused: "warning", failed: "danger" };
const ACTION_TONES = { promote: "success", rollback: "warning", refuse: "danger" };

/** Return the table of stored `versions`, with an admin's actions. */
export function buildVersionTable(versions) {
  if (!versions.length) return buildEmptyTable("versions");
  const columns = [
    "version",
    "created",
    "model",
    "labels",
    "devAccuracy",
    "liveAccuracy",
    "actions",
  ];
  const rows = versions.map(
    ({ version, created_at: createdAt, model_type: type, labels, metrics, role }) => {
      const estimate = deployment.overview.accuracy.find((other) => other.version === version);
      const [roleKey, tone] = ROLE_BADGES[role] ?? [];
      return [
        [
          createElement("code", {}, version),
          role && buildBadge(roleKey ? translate(roleKey) : role, tone),
        ],
        formatDateTime(createdAt),
        translate(`modelType.${type}`),
        formatNumber(labels.length),
        [
          formatPercent(metrics?.accuracy, 1),
          metrics && createElement("small", {}, translate("rowCount", { count: metrics.rows })),
        ],
        formatPercent(estimate?.accuracy, 1),
        role !== "live" &&
          hasRole("admin") && [
            buildRowButton("compare", version, () => compareVersion(version)),
            buildRowButton("shadow", version, () => confirmShadow(version)),
            buildRowButton("promote", version, () => confirmPromotion(version)),
          ],
      ];
    },
  );
  return buildTable(columns, rows);
}

/** Return the table of the unfinished and the latest `jobs`, with their progress. */
export function buildJobTable(jobs) {
  if (!jobs.length) return buildEmptyTable("jobs");
  const isUnfinished = ({ state }) => state === "queued" || state === "running";
  const rows = jobs
    .filter((job, index) => index < MAX_LISTED_JOBS || isUnfinished(job))
    .map((job) => [
      createElement("code", {}, job.id),
      buildBadge(translate(`job.${job.state}`), JOB_TONES[job.state]),
      [
        job.state === "running" &&
          createElement("progress", {
            value: job.progress_fraction,
            "aria-label": translate("column.progress"),
          }),
        job.version && createElement("code", {}, job.version),
        createElement(
          "small",
          {},
          job.error ?? (job.state === "queued" ? translate("job.waiting") : job.progress),
        ),
      ],
      formatDateTime(job.at),
      isUnfinished(job) &&
        hasRole("admin") &&
        buildRowButton("cancelJob", job.id, () => confirmCancellation(job.id)),
    ]);
  return buildTable(["job", "state", "progress", "updated", "actions"], rows);
}

/** Return the table of the workers in `status`, after any shadow that they are running. */
export function buildWorkerTable({ workers, wanted: desiredVersion, shadow }) {
  if (!workers.length) return buildEmptyTable("status");
  const rows = workers.map(({ id, version, engine, ready, error, traffic }) => [
    createElement("code", {}, id),
    [
      buildBadge(
        translate(ready ? "worker.ready" : "worker.notReady"),
        ready ? "success" : "danger",
      ),
      error && createElement("small", {}, error),
    ],
    [
      createElement("code", {}, version ?? "–"),
      version !== desiredVersion && buildBadge(translate("worker.outdated"), "warning"),
    ],
    engine ?? "–",
    formatNumber(traffic.rate),
    formatNumber(traffic.lag_seconds),
  ]);
  const shadowText =
    shadow && translate("shadow.running", { ...shadow, share: formatPercent(shadow.share) });
  return [
    shadowText && createElement("p.notice.info", {}, shadowText),
    buildTable(["worker", "state", "version", "engine", "rate", "lag"], rows),
  ];
}

/** Return the table of promotions, rollbacks and refusals. */
export function buildHistoryTable(entries) {
  if (!entries.length) return buildEmptyTable("history");
  const rows = entries.map((entry) => [
    formatDateTime(entry.at),
    [
      buildBadge(translate(`action.${entry.action}`), ACTION_TONES[entry.action]),
      entry.forced && buildBadge(translate("action.forced"), "warning"),
    ],
    createElement("code", {}, entry.version),
    entry.by,
    [
      entry.reason,
      [entry.error, ...describeLabelChange(entry)].map(
        (text) => text && createElement("small", {}, text),
      ),
    ],
    entry.comparison && buildRowButton("comparison", entry.at, () => showComparison(entry)),
  ]);
  return buildTable(["time", "event", "version", "by", "reason", "gate"], rows);
}

function buildRowButton(messageKey, subject, onclick) {
  const attributes = {
    onclick,
    "aria-description": subject,
    "data-key": `${messageKey}-${subject}`,
  };
  return createElement("button.small", attributes, translate(messageKey));
}

function buildEmptyTable(section) {
  return buildEmptyState(translate(`models.${section}.empty`), translate(`models.${section}.hint`));
}
