/** The entry point: it polls the overview, and shows the sign-in form or the URL's page. */

import { mountAccuracyPage } from "./accuracy.js";
import { deployment, refreshDeployment } from "./deployment.js";
import { replaceContent } from "./dom.js";
import { language, translate } from "./language.js";
import { mountLivePage } from "./live/page.js";
import { applyStoredTheme, renderMasthead, renderOutages } from "./masthead.js";
import { mountModelsPage } from "./models/page.js";
import { startPolling } from "./polling.js";
import { mountReviewPage } from "./review/page.js";
import { mountSignInPage } from "./sign_in.js";

const PAGES = {
  live: mountLivePage,
  review: mountReviewPage,
  accuracy: mountAccuracyPage,
  models: mountModelsPage,
};
const OVERVIEW_INTERVAL_MS = 1000;
const UNAUTHORIZED = 401;

const main = document.getElementById("page");
let pageController = new AbortController();
let currentPage = null;

/** Show the page that the URL names, or the sign-in form, unless it is showing already. */
function showCurrentPage() {
  const requestedPage = location.hash.slice(1);
  const knownPage = Object.hasOwn(PAGES, requestedPage) ? requestedPage : "live";
  const page = deployment.overview ? knownPage : "signIn";
  renderMasthead(Object.keys(PAGES), page);
  if (page === currentPage) return;
  if (currentPage) main.focus({ preventScroll: true });
  currentPage = page;
  pageController.abort();
  pageController = new AbortController();
  document.title = `${translate(`page.${page}`)} · Slugline`;
  replaceContent(main);
  scrollTo(0, 0);
  (PAGES[page] ?? mountSignInPage)(main, pageController.signal);
}

async function pollOverview() {
  try {
    await refreshDeployment();
  } catch (error) {
    if (error.status !== UNAUTHORIZED) {
      renderOutages({ console: error.message });
      return;
    }
    deployment.overview = null;
  }
  renderOutages(deployment.overview?.errors ?? {});
  showCurrentPage();
}

document.documentElement.lang = language;
applyStoredTheme();
renderMasthead([], null);
addEventListener("hashchange", showCurrentPage);
startPolling(pollOverview, OVERVIEW_INTERVAL_MS, new AbortController().signal);
