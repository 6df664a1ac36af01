/** An admin's actions. Each first says what will change, and asks for a confirmation. */

import { fetchResource, sendRequest } from "../api.js";
import { buildCheckbox, buildField, Dialog } from "../components/dialog.js";
import { announceMessage, buildErrorNotice } from "../components/notices.js";
import { createElement } from "../dom.js";
import { translate } from "../language.js";
import {
  buildComparison,
  buildGateReport,
  buildShadowReport,
  buildVersionChange,
  describeLabelChange,
} from "./reports.js";

const BAD_REQUEST = 400;

/** Dispatches `change` after each action. */
export const modelChanges = new EventTarget();

/** Run the gate on `version`, show its findings, and promote it if the admin confirms. */
export function confirmPromotion(version) {
  const dialog = new Dialog(translate("promote.title"), translate("promote.comparing"));
  return prepareDialog(dialog, async () => {
    const live = await fetchLiveRelease();
    const report = await fetchGateReport(version);
    const labelChanges = describeLabelChange(report);
    const content = [
      buildVersionChange(live?.version, version),
      buildParagraph("promote.effect"),
      buildGateReport(report),
      buildReasonField(),
      labelChanges.length > 0 &&
        buildCheckbox(translate("promote.acceptLabels"), { name: "accept", required: true }),
      !report.passed &&
        buildCheckbox(translate("promote.force"), { name: "force", required: true }),
    ];
    dialog.askForConfirmation(content, translate("promote"), async ({ reason, accept, force }) => {
      const body = { version, accept_labels: Boolean(accept), force: Boolean(force) };
      await sendRequest("POST", "promotions", { ...body, ...buildReleaseFields(live, reason) });
      finishAction(dialog, translate("promote.done", { version }));
    });
  });
}

/** Run the gate on `version`, and show its findings for each label. It changes nothing. */
export function compareVersion(version) {
  const dialog = new Dialog(translate("comparison.title"), translate("promote.comparing"));
  return prepareDialog(dialog, async () => {
    const report = await fetchGateReport(version);
    dialog.showContent(
      report.against &&
        buildParagraph("comparison.versions", { version, baseline: report.against }),
      buildGateReport(report),
    );
  });
}

/** Show the version that a rollback would restore, and roll back if the admin confirms. */
export function confirmRollback() {
  const dialog = new Dialog(translate("rollback.title"));
  return prepareDialog(dialog, async () => {
    const live = await fetchLiveRelease();
    const [target, versions] = await Promise.all(
      ["rollback-target", "versions"].map(fetchResource),
    );
    if (!target) return dialog.showContent(buildParagraph("rollback.impossible"));
    const [liveLabels, targetLabels] = [live, target].map(
      (release) => new Set(versions.find(({ version }) => version === release.version)?.labels),
    );
    const added = [...targetLabels.difference(liveLabels)];
    const removed = [...liveLabels.difference(targetLabels)];
    const content = [
      buildVersionChange(live.version, target.version),
      buildParagraph("rollback.effect"),
      describeLabelChange({ added, removed }).map((text) =>
        createElement("p.notice.warning", {}, text),
      ),
      buildReasonField(),
    ];
    dialog.askForConfirmation(content, translate("rollback"), async ({ reason }) => {
      const { version } = await sendRequest("POST", "rollbacks", buildReleaseFields(live, reason));
      finishAction(dialog, translate("promote.done", { version }));
    });
  });
}

/** Show how many corrections are waiting, and queue a retraining if the admin confirms. */
export function confirmRetraining() {
  const dialog = new Dialog(translate("retrain.title"));
  return prepareDialog(dialog, async () => {
    const [live, counts] = await Promise.all([fetchLiveRelease(), fetchResource("corrections")]);
    if (!counts.waiting && !counts.accepted)
      return dialog.showContent(buildParagraph("retrain.impossible"));
    const content = [
      buildParagraph("retrain.effect", { version: live.version, ...counts }),
      counts.held > 0 && createElement("p.notice.warning", {}, translate("retrain.held", counts)),
    ];
    dialog.askForConfirmation(content, translate("retrain"), async () => {
      const { id } = await sendRequest("POST", "retrainings", {});
      finishAction(dialog, translate("retrain.done", { id }));
    });
  });
}

/** Ask for a share and a duration, shadow `version`, and show the report. */
export function confirmShadow(version) {
  const dialog = new Dialog(translate("shadow.title"));
  const content = [
    buildParagraph("shadow.effect", { version }),
    buildField(translate("shadow.share"), {
      name: "share",
      type: "number",
      min: 1,
      max: 100,
      value: 10,
      required: true,
    }),
    buildField(translate("shadow.seconds"), {
      name: "seconds",
      type: "number",
      min: 1,
      max: 3600,
      value: 30,
      required: true,
    }),
  ];
  dialog.askForConfirmation(content, translate("shadow.start"), async ({ share, seconds }) => {
    const report = await sendRequest("POST", "shadows", {
      version,
      fraction: share / 100,
      seconds: Number(seconds),
    });
    dialog.showContent(buildShadowReport(report));
  });
}

/** Cancel the job `id` if the admin confirms. */
export function confirmCancellation(id) {
  const dialog = new Dialog(translate("cancelJob"));
  dialog.askForConfirmation(
    buildParagraph("cancelJob.effect", { id }),
    translate("cancelJob"),
    async () => {
      await sendRequest("POST", `jobs/${id}/cancel`);
      finishAction(dialog, translate("cancelJob.done", { id }));
    },
  );
}

/** Show the gate's comparison in an entry of the history. */
export function showComparison({ version, comparison }) {
  const labels = [comparison.worst_label].filter(Boolean);
  new Dialog(translate("comparison.title")).showContent(
    buildParagraph("comparison.versions", { version, baseline: comparison.against }),
    buildComparison(comparison, labels),
    labels.length > 0 && buildParagraph("comparison.worstLabel"),
  );
}

/** Run the async `fillDialog`, and show its error in `dialog` if it throws. */
async function prepareDialog(dialog, fillDialog) {
  try {
    await fillDialog();
  } catch (error) {
    dialog.showContent(buildErrorNotice(error.message));
  }
}

/** Return the gate's report on `version`, or a refusal if, for example, it has no rows to use. */
async function fetchGateReport(version) {
  try {
    return await sendRequest("POST", "comparisons", { version, accept_labels: true });
  } catch (error) {
    if (error.status !== BAD_REQUEST) throw error;
    return { passed: false, refusal: error.message };
  }
}

/** Return the live release, or null. It is read from the store, so Redis may be down. */
function fetchLiveRelease() {
  return fetchResource("release");
}

/** Return request fields with which nothing changes unless `live` is still the live release. */
function buildReleaseFields(live, reason) {
  return { reason: reason || null, expected_generation: live?.generation ?? 0 };
}

function finishAction(dialog, message) {
  dialog.close();
  announceMessage(message);
  modelChanges.dispatchEvent(new Event("change"));
}

function buildParagraph(messageKey, values) {
  return createElement("p", {}, translate(messageKey, values));
}

function buildReasonField() {
  return buildField(translate("change.reason"), { name: "reason", maxlength: 1000 });
}
