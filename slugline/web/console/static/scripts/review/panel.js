/** The review card: it shows one story at a time, and takes decisions by button or by key. */

import { announceMessage, buildEmptyState, buildErrorNotice } from "../components/notices.js";
import { deployment } from "../deployment.js";
import { createElement, renderOnChange, replaceContent } from "../dom.js";
import { translate } from "../language.js";
import { startPolling } from "../polling.js";
import { buildStoryCard } from "./story_card.js";

const CLAIM_INTERVAL_MS = 3000;

/** Presents `session` until `signal` aborts. `onDecision` is called when its decisions change. */
export class ReviewPanel {
  #session;
  #onDecision;
  #story = createElement("div.stack");
  #notice = createElement("div");
  #shownClaim = null;
  #card = null;
  #isBusy = false;
  #buttons = {
    accept: this.#buildButton("accept", "Enter", () => this.#card.acceptSelection()),
    skip: this.#buildButton("skip", "S", () => this.#skipStory()),
    undo: this.#buildButton("undo", "U", () => this.undoDecision(this.#session.lastDecisionNumber)),
  };
  element = createElement(
    "section.card.review-panel.stack",
    { "aria-label": translate("review.story") },
    this.#story,
    this.#notice,
    createElement("div.actions", {}, Object.values(this.#buttons)),
  );

  constructor(session, onDecision, signal) {
    this.#session = session;
    this.#onDecision = onDecision;
    this.#buttons.accept.classList.add("primary");
    this.#story.append(createElement("p.loading", {}, translate("loading")));
    /** Requests the next stories now. */
    this.refreshClaims = startPolling(() => this.#pollClaims(), CLAIM_INTERVAL_MS, signal);
    document.addEventListener("keydown", (event) => this.#handleKey(event), { signal });
    signal.addEventListener("abort", () => session.releaseClaims());
  }

  /** Undo decision `number`, and show its story again. */
  undoDecision(number) {
    return this.#runAction(() => this.#session.undoDecision(number), translate("review.undone"));
  }

  #decideStory(claim, labels) {
    const message = translate("review.saved", { labels: labels.join(", ") });
    return this.#runAction(() => this.#session.decideClaim(claim, labels), message);
  }

  #skipStory() {
    const claim = this.#shownClaim;
    return this.#runAction(() => this.#session.skipClaim(claim), translate("review.skipped"));
  }

  /** Run `action`, unless one is running, so that a key never decides a story that is unseen. */
  async #runAction(action, successMessage) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    try {
      await action();
      replaceContent(this.#notice);
      announceMessage(successMessage);
    } catch (error) {
      replaceContent(
        this.#notice,
        buildErrorNotice(translate("review.failed", { cause: error.message })),
      );
    }
    this.#isBusy = false;
    this.#renderStory(() => createElement("p.loading", {}, translate("loading")));
    this.#card?.heading.focus();
    this.refreshClaims();
    this.#onDecision();
  }

  async #pollClaims() {
    let texts = [translate("review.empty"), translate(`review.empty.${this.#session.source}`)];
    try {
      await this.#session.refreshClaims();
    } catch (error) {
      texts = [translate("review.unavailable"), error.message];
    }
    if (!this.#isBusy) this.#renderStory(() => buildEmptyState(...texts), texts);
  }

  /** Show the first claim. Without one, show `buildPlaceholder()`, which `placeholderKey` names. */
  #renderStory(buildPlaceholder, placeholderKey = null) {
    const [claim] = this.#session.claims;
    if (claim !== this.#shownClaim) {
      this.#shownClaim = claim;
      this.#card = claim && buildStoryCard(claim, (labels) => this.#decideStory(claim, labels));
      const content = createElement("div.stack", {}, this.#card?.nodes);
      const hadFocus =
        document.activeElement.matches("body, main") ||
        this.#story.contains(document.activeElement);
      replaceContent(this.#story, content);
      if (hadFocus) this.#card?.heading.focus();
    }
    if (!claim) renderOnChange(this.#story.firstChild, placeholderKey, buildPlaceholder);
    const { accept, skip, undo } = this.#buttons;
    accept.firstChild.data = translate(
      deployment.labelSet?.multi_label ? "review.confirm" : "review.accept",
    );
    accept.disabled = skip.disabled = !claim;
    undo.disabled = !this.#session.lastDecisionNumber;
  }

  #buildButton(name, key, onclick) {
    const keyHint = createElement("kbd", { "aria-hidden": "true" }, key);
    const attributes = { onclick, disabled: true, "aria-keyshortcuts": key };
    return createElement("button", attributes, translate(`review.${name}`), keyHint);
  }

  /** Activate the control whose `aria-keyshortcuts` is the key of `event`. */
  #handleKey(event) {
    const { key, target } = event;
    if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented)
      return;
    if (target.matches(key === "Enter" ? "input, button, a, summary" : "input")) return;
    const control = this.element.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}" i]`);
    if (!control) return;
    event.preventDefault();
    if (control.matches("input")) control.focus();
    else control.click();
  }
}
