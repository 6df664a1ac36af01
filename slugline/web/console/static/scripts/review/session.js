/** One tab's share of the review queue: the stories that it holds, and its decisions. */

import { sendRequest } from "../api.js";

const HELD_COUNT = 3;
const MAX_HELD_COUNT = 10;
const MAX_SKIPPED_COUNT = 900;
const SESSION_KEY = "slugline.session";
const CONFLICT = 409;

// A reloaded tab keeps its id, and so its claims. A duplicated tab copies the storage, so the id
// is in the storage only between two loads.
const sessionId =
  sessionStorage.getItem(SESSION_KEY) ?? crypto.getRandomValues(new Uint32Array(2)).join("-");
sessionStorage.removeItem(SESSION_KEY);
addEventListener("pagehide", () => sessionStorage.setItem(SESSION_KEY, sessionId));

let skippedStories = [];
let decisionNumbers = [];

/** The claims on one `source`. Its methods throw `ApiError`. */
export class ReviewSession {
  /** The claims, of which the first is shown. One that was chosen on the live page has no story. */
  claims = [];

  constructor(source) {
    this.source = source;
  }

  /** The number of this tab's last decision that stands, if there is one. */
  get lastDecisionNumber() {
    return decisionNumbers.at(-1);
  }

  /** Renew the claims, drop those that were lost, and claim more. */
  async refreshClaims() {
    const requested = this.#listStories();
    const response = await this.#requestClaims(HELD_COUNT, requested, skippedStories);
    const lost = requested.filter((story) => !response.held.includes(story));
    const known = this.#listStories();
    this.claims = [
      ...this.claims.filter(({ story }) => !lost.includes(story)),
      ...response.new.filter(({ story }) => !known.includes(story)),
    ].slice(0, MAX_HELD_COUNT);
  }

  /** Let other reviewers have this session's stories now, rather than when the claims expire. */
  async releaseClaims() {
    await this.#requestClaims(0, [], [...skippedStories, ...this.#listStories()]).catch(() => {});
  }

  /** Record that `claim` has `labels`. If another reviewer was first, drop it and throw. */
  async decideClaim(claim, labels) {
    try {
      const { number } = await sendRequest("POST", "review/decisions", {
        item: claim.item,
        labels,
      });
      decisionNumbers.push(number);
    } catch (error) {
      if (error.status === CONFLICT) this.#removeClaim(claim);
      throw error;
    }
    this.#removeClaim(claim);
  }

  /** Leave `claim` to other reviewers. */
  skipClaim(claim) {
    if (claim.story) skippedStories = [...skippedStories, claim.story].slice(-MAX_SKIPPED_COUNT);
    this.#removeClaim(claim);
  }

  /** Undo decision `number`, and show its story next. */
  async undoDecision(number) {
    const forgetDecision = () =>
      (decisionNumbers = decisionNumbers.filter((other) => other !== number));
    try {
      const claim = await sendRequest("DELETE", `review/decisions/${number}`);
      const others = this.claims.filter(({ story }) => story !== claim.story);
      this.claims = [claim, ...others].slice(0, MAX_HELD_COUNT);
    } catch (error) {
      if (error.status === CONFLICT) forgetDecision();
      throw error;
    }
    forgetDecision();
  }

  #listStories() {
    return this.claims.map(({ story }) => story).filter(Boolean);
  }

  #removeClaim(claim) {
    this.claims = this.claims.filter((other) => other !== claim);
  }

  #requestClaims(count, held, skipped) {
    const body = { session: sessionId, source: this.source, count, held, skipped };
    return sendRequest("POST", "review/claims", body);
  }
}
