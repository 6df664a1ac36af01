/** Requests to the control API. Paths are relative, so a proxy may serve it under a prefix. */

import { translate } from "./language.js";

const TOKEN_KEY = "slugline.token";
const READ_TIMEOUT_MS = 15_000;
// The API's `error` is in English, so another language puts the meaning of the status before it.
const ERROR_KEYS = {
  401: "error.unauthenticated",
  403: "error.forbidden",
  404: "error.notFound",
  409: "error.conflict",
  413: "error.tooLarge",
  503: "error.unavailable",
};

/** A failed request. Its `status` is 0 if the console did not answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Return this tab's bearer token, or null. It is no cookie, so no other site can have it sent. */
export function getToken() {
  return sessionStorage.getItem(TOKEN_KEY);
}

/** Store `token` for this tab. Null removes it. */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
}

/** Send `body` as JSON, or as it is if it is a file. Return the response, or throw `ApiError`. */
export async function sendRequest(method, path, body) {
  const isFile = body instanceof Blob;
  const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  if (getToken()) headers.Authorization = `Bearer ${getToken()}`;
  let response;
  try {
    response = await fetch(`api/v1/${path}`, {
      method,
      headers,
      body: isFile ? body : JSON.stringify(body),
      signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null,
    });
  } catch {
    throw new ApiError(0, translate("error.unreachable"));
  }
  const content = await response.json().catch(() => undefined); // a proxy's page is not JSON
  if (response.ok && content !== undefined) return content;
  const { status } = response;
  if (!content?.error) throw new ApiError(status, translate("error.status", { status }));
  const messageKey = (!content.report && ERROR_KEYS[status]) || "error.invalid";
  throw new ApiError(status, translate(messageKey, { cause: content.error }));
}

/** Return the response to `GET path`. */
export function fetchResource(path) {
  return sendRequest("GET", path);
}
