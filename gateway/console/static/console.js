// The application shell: routes the URL fragment to a page, handles the key form, and polls the current page's data.
import { callGateway } from "./api.js";
import { calibrationPage } from "./calibration.js";
import { buildPageUrl, getElementById, setChildren, showNotice } from "./dom.js";
import { formatDuration } from "./format.js";
import { loadAliases } from "./playground.js";
import { questionsPage } from "./questions.js";
import { requestPage } from "./request.js";
import { requestsPage } from "./requests.js";
import { reviewPage } from "./review.js";
import { statusPage } from "./status.js";

/**
 * The polled pages, by name. `/console/NAME` is fetched every `refreshSeconds`, and passed to
 * `render(body, parameters, text)`. `prepare(parameters)` sets the page's controls on navigation.
 */
const PAGES = { status: statusPage, requests: requestsPage, request: requestPage, questions: questionsPage, review: reviewPage, calibration: calibrationPage };

/** Replaced on each navigation, so that a late response to an earlier view can be discarded. */
let currentView = { name: "playground" };
let isConnected = false;
let isConnecting = false;

function showPage() {
  const [requestedName, query = ""] = location.hash.slice(1).split(/\?(.*)/s);
  const name = Object.hasOwn(PAGES, requestedName) ? requestedName : "playground";
  currentView = { name, page: PAGES[name], parameters: new URLSearchParams(query), fetchTime: -Infinity };
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash.startsWith(`#${name}`) ? "page" : null;
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== `${name}-page`;
  for (const pageName of Object.keys(PAGES)) setChildren(getElementById(`${pageName}-data`));
  currentView.page?.prepare?.(currentView.parameters);
  showNotice(null);
  pollGateway();
}

async function connectToGateway() {
  isConnecting = true;
  const [aliasesResponse, infoResponse] = await Promise.all([loadAliases(), callGateway("/v1/info")]);
  isConnecting = false;
  // A key error is not retried until the key changes.
  isConnected = aliasesResponse.ok || aliasesResponse.isKeyError;
  if (!currentView.page) showNotice(aliasesResponse.message);
  if (infoResponse.ok) getElementById("simulated").hidden = !infoResponse.body.simulated;
}

async function refreshView(view) {
  Object.assign(view, { isFetching: true, fetchTime: Date.now() });
  const response = await callGateway(`/console/${view.name}?${view.parameters}`);
  view.isFetching = false;
  if (view !== currentView) return;
  view.isUnauthorized = response.isKeyError || response.status === 403;
  if (response.status === 403) getElementById("key-form").hidden = false;
  showNotice(response.message);
  const container = getElementById(`${view.name}-data`);
  if (view.isUnauthorized) {
    view.renderTime = view.text = undefined;
    setChildren(container);
  } else if (response.ok && !(view.renderTime && hasTextSelection())) {
    if (response.text !== view.text) replaceContent(container, view.page.render(response.body, view.parameters, response.text));
    Object.assign(view, { renderTime: Date.now(), text: response.text });
  }
  showDataAge();
}

/** Replace the children of `container`, preserving scroll offsets, open <details> elements and the keyboard focus. */
function replaceContent(container, children) {
  const listStatefulElements = () => [...container.querySelectorAll(".scroll, a, details, summary")];
  const states = listStatefulElements().map((element) => [element.scrollLeft, element.open, element === document.activeElement]);
  setChildren(container, children);
  listStatefulElements().forEach((element, index) => {
    const [scrollLeft, open, hadFocus] = states[index] ?? [];
    Object.assign(element, scrollLeft && { scrollLeft }, open !== undefined && { open });
    if (hadFocus) element.focus({ preventScroll: true });
  });
}

const hasTextSelection = () => !getSelection().isCollapsed;

function showDataAge() {
  const ageSeconds = (Date.now() - currentView.renderTime) / 1000;
  const isStale = ageSeconds > currentView.page?.refreshSeconds + 2;
  const reason = hasTextSelection() ? "Paused while text is selected" : "Not updating";
  getElementById("age").hidden = !currentView.renderTime;
  getElementById("age").className = `badge ${isStale ? "warn" : "good"}`;
  getElementById("age").textContent = isStale ? `${reason}: ${formatDuration(ageSeconds)} old` : "Live";
  document.body.classList.toggle("stale", isStale && !hasTextSelection());
}

function pollGateway() {
  showDataAge();
  if (document.hidden) return;
  if (!isConnected && !isConnecting) connectToGateway();
  const isDue = Date.now() - currentView.fetchTime >= 1000 * currentView.page?.refreshSeconds - 100;
  if (isDue && !currentView.isFetching && !currentView.isUnauthorized) refreshView(currentView);
}

for (const form of document.querySelectorAll("form[data-page]")) {
  const navigate = () => (location.hash = buildPageUrl(form.dataset.page, Object.fromEntries(new FormData(form))));
  form.addEventListener("change", (event) => event.target.matches("select") && navigate());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    navigate();
  });
}
getElementById("key").addEventListener("change", () => (isConnected = false));
getElementById("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  isConnected = false;
  showPage();
});
addEventListener("hashchange", showPage);
document.addEventListener("visibilitychange", pollGateway);
setInterval(pollGateway, 1000);
showPage();
