/** What every page shares: the server's latest overview, and the live version's labels. */

import { fetchResource } from "./api.js";

const ROLES = ["viewer", "reviewer", "admin"];
const updates = new EventTarget();

export const deployment = { overview: null, labelSet: null };

/** Fetch the overview, and the labels if the version has changed. Throws `ApiError`. */
export async function refreshDeployment() {
  const overview = await fetchResource("overview");
  if (overview.version && overview.version !== deployment.labelSet?.version) {
    deployment.labelSet = await fetchResource("labels").catch(() => deployment.labelSet);
  }
  deployment.overview = overview;
  updates.dispatchEvent(new Event("update"));
}

/** Call `listener` with the overview now, and after each refresh until `signal` aborts. */
export function watchOverview(listener, signal) {
  updates.addEventListener("update", () => listener(deployment.overview), { signal });
  listener(deployment.overview);
}

/** Return whether the user has `role` or a higher one. The server enforces it regardless. */
export function hasRole(role) {
  return ROLES.indexOf(deployment.overview.user.role) >= ROLES.indexOf(role);
}

/** Return the live version's labels, each with its `description` and `path`. */
export function listLabels() {
  return deployment.labelSet?.labels ?? [];
}

/** Return the live version's accuracy estimate, or undefined if it has no samples. */
export function findLiveEstimate({ accuracy, version }) {
  return accuracy.find((estimate) => estimate.version === version);
}

/** Return whether the whole interval of `estimate` is below `minAccuracy`. */
export function isBelowMinimum(estimate, minAccuracy) {
  return estimate?.accuracy != null && estimate.high < minAccuracy;
}
