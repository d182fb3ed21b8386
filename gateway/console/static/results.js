// Renders the playground's calls side by side: each one's attempts, and then its answers.
import { buildYesNoRows, renderAnswerBars, selectVisibleIndexes } from "./bars.js";
import { getElementById, h, renderLink, setChildren, setProperties } from "./dom.js";
import { formatDecimal, formatMilliseconds } from "./format.js";
import { describeOutcome, getOutcomeColorClass } from "./labels.js";

let displayedCalls;

/** Show a card for each of `calls`. Every card displays the same options, so one response can change the other cards. */
export function showResults(calls, questionCount) {
  const answerLists = calls.filter((call) => call.response?.ok).map((call) => call.response.body.answers);
  const visibleIndexesByQuestion = Array.from({ length: questionCount }, (_, index) =>
    selectVisibleIndexes(answerLists.map((answers) => buildRows(answers[index])).filter(Boolean)),
  );
  const cards = calls.map((call) => h("article.card", call.response ? renderResult(call, visibleIndexesByQuestion) : renderPendingCall(call)));
  // Every card spans the same grid rows, so that the answers to one question are aligned.
  for (const card of cards) card.style.gridRow = `span ${1 + questionCount}`;
  const container = getElementById("results");
  if (calls !== displayedCalls) setChildren(container, cards);
  // An unchanged card is kept, with its focus and text selection.
  else cards.forEach((card, index) => card.isEqualNode(container.children[index]) || container.children[index].replaceWith(card));
  displayedCalls = calls;
}

function renderPendingCall({ model, controller }) {
  const onclick = () => {
    controller.abort();
    getElementById("send").focus({ preventScroll: true });
  };
  return h("div", h("h3", model, h("span.muted", "waiting…")), setProperties(h("button", "Cancel"), { ariaLabel: `Cancel ${model}`, onclick }));
}

function renderResult({ model, controller, response, durationMs }, visibleIndexesByQuestion) {
  const id = response.headers.get("x-request-id");
  const duration = formatMilliseconds(durationMs);
  const title = h("h3", model, h("span.muted", id ? renderLink("request", { id }, duration) : duration));
  const header = h("div", title, h("ul.trail", renderAttempts(response)));
  if (response.ok) return [header, ...response.body.answers.map((answer, index) => renderAnswer(answer, response.body, visibleIndexesByQuestion[index]))];
  return [header, controller.signal.aborted ? h("div.failure", h("p", "Cancelled. The provider may still bill the call.")) : renderFailure(response)];
}

function renderAttempts({ ok, headers }) {
  // A response with a single successful attempt has no trail header.
  const implicitTrail = ok && headers.get("x-probity-attempts") !== "0" ? [`${headers.get("x-probity-upstream")};model=${headers.get("x-probity-model")};outcome=ok`] : [];
  const attempts = (headers.get("x-probity-trail")?.split(", ") ?? implicitTrail).map((attempt) => {
    const [upstream, ...pairs] = attempt.split(";");
    const { model, outcome, rule, reason } = Object.fromEntries(pairs.map((pair) => pair.split("=")));
    return h(`li.${getOutcomeColorClass(outcome)}`, `${decodeURIComponent(`${upstream}/${model}`)} ${describeOutcome(outcome, rule ?? reason)}`);
  });
  const escalationError = headers.get("x-probity-escalation-error");
  return [
    attempts,
    headers.get("x-probity-cache") === "hit" && h("li", "From the cache"),
    headers.has("x-probity-truncated") && h("li.warn", "The provider truncated the input"),
    escalationError && h("li.warn", `The escalation failed (${escalationError}), so the first answers are used`),
  ];
}

function renderFailure({ status, headers, message }) {
  return h("div.failure", status > 0 && h("div", h("strong", `HTTP ${status} `), h("div.muted", headers.get("x-probity-error"))), h("p", message));
}

/** Return the rows of `renderAnswerBars`, in the question's order. */
function buildRows({ type, probability, probabilities, choice }) {
  if (type === "predicate") return buildYesNoRows(probability);
  const maxProbability = probabilities && Math.max(...probabilities.map((row) => row.probability));
  const isTop = (row) => (type === "choice" ? row.value === choice : row.probability === maxProbability);
  return probabilities?.map((row) => ({ label: row.label ?? row.value, probability: row.probability, isTop: isTop(row) }));
}

function renderAnswer(answer, { model, usage }, visibleIndexes) {
  const { name, score } = answer;
  const { escalation, calibration } = usage?.probity ?? {};
  const uncalibrated = calibration?.find((record) => record.question === name);
  const notes = [
    escalation?.questions.includes(name) ? `By ${escalation.model}, since ${model} was below the escalation threshold` : `By ${model}`,
    uncalibrated && `Calibrated, from ${formatDecimal(uncalibrated.probability ?? Math.max(...uncalibrated.probabilities))}`,
  ];
  return renderAnswerBars({ name, rows: buildRows(answer), score, notes, visibleIndexes });
}
