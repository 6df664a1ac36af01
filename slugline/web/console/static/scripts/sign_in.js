/** The form that asks for a token. */

import { setToken } from "./api.js";
import { buildErrorNotice } from "./components/notices.js";
import { refreshDeployment } from "./deployment.js";
import { createElement, replaceContent } from "./dom.js";
import { translate } from "./language.js";

/** Add the form to `container`. */
export function mountSignInPage(container) {
  const input = createElement("input", {
    type: "password",
    autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*",
    required: true,
  });
  const notice = createElement("div");

  async function submitToken(event) {
    event.preventDefault();
    setToken(input.value.trim());
    try {
      await refreshDeployment();
      location.reload();
    } catch (error) {
      setToken(null);
      const message = error.status === 401 ? translate("signIn.refused") : error.message;
      replaceContent(notice, buildErrorNotice(message));
    }
  }

  container.append(
    createElement(
      "form.card.sign-in",
      { onsubmit: submitToken },
      createElement("h1", {}, translate("page.signIn")),
      createElement("p.hint", {}, translate("signIn.hint")),
      createElement("label.field", {}, translate("signIn.token"), input),
      notice,
      createElement("button.primary", {}, translate("page.signIn")),
    ),
  );
  input.focus();
}
