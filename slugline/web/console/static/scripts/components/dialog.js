/** Modal dialogs that ask for a confirmation, or show a report. */

import { createElement, replaceContent } from "../dom.js";
import { translate } from "../language.js";
import { buildErrorNotice } from "./notices.js";

/** A dialog, which opens at once and shows that it is loading until it is given content. */
export class Dialog {
  #element;
  #body = createElement("div.stack");
  #notice = createElement("div");
  #buttons = createElement("div.actions");
  #handleConfirmation = null;

  constructor(title, loadingMessage = translate("loading")) {
    const form = createElement(
      "form.stack",
      { onsubmit: (event) => this.#submitForm(event) },
      createElement("h2", { tabindex: -1, autofocus: true }, title),
      this.#body,
      this.#notice,
      this.#buttons,
    );
    this.#element = createElement(
      "dialog",
      { "aria-label": title, onclose: () => this.#element.remove() },
      form,
    );
    this.showContent(buildLoadingMessage(loadingMessage));
    document.body.append(this.#element);
    this.#element.showModal();
  }

  /** Show `content`, with only a button that closes the dialog. */
  showContent(...content) {
    this.#handleConfirmation = null;
    replaceContent(this.#body, content);
    replaceContent(this.#buttons, this.#buildCloseButton("close"));
  }

  /**
   * Show `content`, and a button named `confirmLabel`. It calls the async `handleConfirmation`
   * with the form's values, and the dialog shows any error that this throws.
   */
  askForConfirmation(content, confirmLabel, handleConfirmation) {
    this.#handleConfirmation = handleConfirmation;
    replaceContent(this.#body, content);
    replaceContent(
      this.#buttons,
      this.#buildCloseButton("cancel"),
      createElement("button.primary", {}, confirmLabel),
    );
  }

  close() {
    this.#element.close();
  }

  #buildCloseButton(messageKey) {
    const attributes = { type: "button", onclick: () => this.close(), "data-key": "close" };
    return createElement("button", attributes, translate(messageKey));
  }

  async #submitForm(event) {
    event.preventDefault();
    const { target: form, submitter: button } = event;
    if (!this.#handleConfirmation) return;
    const values = Object.fromEntries(new FormData(form));
    button.disabled = true;
    replaceContent(this.#notice, buildLoadingMessage(translate("working")));
    // Closing would not cancel the request, and would hide its outcome.
    replaceContent(this.#buttons, button);
    try {
      await this.#handleConfirmation(values);
      replaceContent(this.#notice);
    } catch (error) {
      replaceContent(this.#notice, buildErrorNotice(error.message));
      replaceContent(this.#buttons, this.#buildCloseButton("cancel"), button);
      button.disabled = false;
      if (!this.#element.open) {
        document.body.append(this.#element);
        this.#element.showModal();
      }
    }
  }
}

/** Return a labelled input. `attributes` are the input's. */
export function buildField(title, attributes) {
  return createElement("label.field", {}, title, createElement("input", attributes));
}

/** Return a labelled checkbox. `attributes` are the input's. */
export function buildCheckbox(title, attributes) {
  const input = createElement("input", { type: "checkbox", ...attributes });
  return createElement("label.checkbox", {}, input, title);
}

function buildLoadingMessage(message) {
  return createElement("p.loading", { role: "status" }, message);
}
