// The playground page: sends the form's request to each selected alias.
import { getSelectionState, listSelectedModels, refreshAliases, restoreSelectionState, validateSelection } from "./aliases.js";
import { callGateway, getCallerKey } from "./api.js";
import { getElementById, showNotice } from "./dom.js";
import { readForm, restoreForm, saveForm, showErrors } from "./form.js";
import { showResults } from "./results.js";
import { showSnippet } from "./snippet-panel.js";
import { buildOpenaiBody } from "./snippets.js";

const DOUBLE_CLICK_MS = 600;

/** `calls` is a list of {model, controller}, and each gains `response` and `durationMs` when it ends. */
let lastSubmission = { time: -Infinity, calls: [] };
let isShowingErrors = false;
let wasButtonClicked = false;

/** Fetch the aliases, and update everything that depends on them. Resolves to the response. */
export async function loadAliases() {
  const response = await refreshAliases();
  if (response.ok) handleInput();
  return response;
}

function listErrors(form, selectionError = validateSelection()) {
  return selectionError ? [...form.errors, [getElementById("alias-fields"), selectionError]] : form.errors;
}

function handleInput() {
  const form = readForm();
  saveForm(getSelectionState());
  if (isShowingErrors) showErrors(listErrors(form));
  markResultsOutdated(Boolean(lastSubmission.fingerprint) && computeFingerprint(form) !== lastSubmission.fingerprint);
  showSnippet();
}

const computeFingerprint = ({ errors, images, ...form }) =>
  JSON.stringify([form, listSelectedModels(), images.map((image) => [image.name, image.base64.length])]);

const serializeDestination = () => JSON.stringify([getCallerKey(), listSelectedModels()]);

function markResultsOutdated(isOutdated) {
  getElementById("results").classList.toggle("outdated", isOutdated);
  getElementById("outdated-notice").hidden = !isOutdated;
}

async function handleSubmit(event) {
  event.preventDefault();
  const isRepeat = performance.now() - lastSubmission.time < DOUBLE_CLICK_MS && computeFingerprint(readForm()) === lastSubmission.fingerprint;
  if (getElementById("send").ariaDisabled === "true" || isRepeat) return;
  const destination = serializeDestination();
  getElementById("send").ariaDisabled = "true";
  // Listing the aliases is not billed, and validates the current key and the selection.
  const response = await loadAliases().finally(() => (getElementById("send").ariaDisabled = null));
  showNotice(response.message);
  if (!response.ok) {
    markResultsOutdated(Boolean(lastSubmission.fingerprint));
    getElementById("notice").scrollIntoView({ block: "center" });
    if (response.isKeyError) getElementById("key").focus();
    return;
  }
  const form = readForm();
  const errors = listErrors(form, destination === serializeDestination() ? undefined : "Nothing was sent. Check which aliases are selected, and send again.");
  showErrors(errors);
  isShowingErrors = errors.length > 0;
  if (!isShowingErrors) return sendForm(form);
  errors[0][0].focus();
  getElementById("request-form").querySelector(".field-error").scrollIntoView({ block: "center" });
}

function sendForm(form) {
  for (const call of lastSubmission.calls) call.controller.abort();
  const calls = listSelectedModels().map((model) => ({ model, controller: new AbortController() }));
  lastSubmission = { time: performance.now(), fingerprint: computeFingerprint(form), calls };
  markResultsOutdated(false);
  showResults(calls, form.questions.length);
  getElementById("results").scrollIntoView({ block: "nearest" });
  calls.forEach(async (call) => {
    const startTime = performance.now();
    call.response = await callGateway("/v1/decisions", buildOpenaiBody(form, call.model), { signal: call.controller.signal });
    call.durationMs = performance.now() - startTime;
    if (calls === lastSubmission.calls) showResults(calls, form.questions.length);
  });
}

/** Discard the rest of a double click on a button, since the first click can move another control under the pointer. */
function discardRepeatedClick(event) {
  if (event.detail <= 1) wasButtonClicked = Boolean(event.target.closest("button"));
  else if (wasButtonClicked) {
    event.preventDefault();
    event.stopPropagation();
  }
}

restoreSelectionState(restoreForm());
getElementById("playground-page").addEventListener("click", discardRepeatedClick, { capture: true });
getElementById("request-form").addEventListener("input", handleInput);
getElementById("request-form").addEventListener("submit", handleSubmit);
getElementById("request-form").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  if (!event.repeat) getElementById("request-form").requestSubmit();
});
showSnippet();
