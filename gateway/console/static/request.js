// The page for one request: its answers, and a timeline of its attempts.
import { buildYesNoRows, renderAnswerBars } from "./bars.js";
import { parseLosslessJson } from "./content.js";
import { getElementById, h, renderBadge, setProperties } from "./dom.js";
import { formatDateTime, formatDecimal, formatDollars, formatMilliseconds, formatTimestamp } from "./format.js";
import { describeError, describeOutcome, getOutcomeColorClass, OMITTED_WORDING_HINT, renderResultBadge, SAMPLE_PREFIX } from "./labels.js";

const LABEL_SOURCES = { feedback: "feedback", import: "an imported file", uncertainty: "Review", audit: "a random audit" };
const FROM_MEMORY_NOTICE = "The journal has no entry for this request, so this comes from the worker's memory, with no questions or answers.";

export const requestPage = {
  refreshSeconds: 3,
  prepare: (parameters) => (getElementById("search-again").elements.id.value = parameters.get("id") ?? ""),
  render({ entries, has_more, from_memory }, parameters, text) {
    const losslessBody = parseLosslessJson(text);
    const failedCount = entries.filter((entry) => entry.error).length;
    return [
      h("h2", h("code", parameters.get("id"))),
      from_memory && h("p.notice", FROM_MEMORY_NOTICE),
      entries.length > 1 && h("p", `${entries.length} decisions have this id, and ${failedCount} failed.${has_more ? " More are not shown." : ""}`),
      entries.map((entry, index) => {
        const summary = h("summary", renderEntrySummary(entry));
        const details = h("details.card.entry", summary, renderEntryBody(entry, losslessBody.entries[index].content));
        return setProperties(details, { open: index === 0 });
      }),
    ];
  },
};

function renderEntrySummary({ state, time, alias, key, result, cost_usd }) {
  const timestamp = `${formatTimestamp(Date.parse(time) / 1000)} UTC`;
  const metadata = [timestamp, alias && `alias ${alias}`, key && `key ${key}`, cost_usd !== null && formatDollars(cost_usd)];
  return [state !== null && `State ${state} `, renderResultBadge(result), h("span.muted", ` ${metadata.filter(Boolean).join(" · ")}`)];
}

function renderEntryBody(entry, content) {
  const contentText = typeof content === "string" ? content : JSON.stringify(content, null, 2);
  return [
    renderOutcome(entry, entry.questions),
    entry.shadows.map((shadow) => h("div.shadow", h("h3", formatShadowTitle(shadow.alias)), renderOutcome(shadow, entry.questions))),
    entry.questions.some((question) => question.wording) && [h("h3", "Wording"), h("p.muted", `It was not stored. ${OMITTED_WORDING_HINT}`)],
    entry.questions.length > 0 && [
      h("h3", "Content"),
      contentText ? h("pre.content", contentText) : h("p.muted", "It was not stored. The journal stores content only with content: true."),
    ],
  ];
}

function renderOutcome({ answers, attempts, error, cache, truncated, model, escalated }, questions) {
  const isCached = cache === "hit" || cache === "shared";
  return [
    error && renderError(error, attempts),
    truncated && h("p.notice", "The provider truncated the input."),
    attempts.length ? renderTimeline(attempts) : h("p.muted", isCached ? "It came from the cache." : "No target was called."),
    h("div.answers", answers.map((answer, index) => renderAnswer(answer, questions[index], index, escalated.includes(index) && model))),
  ];
}

function renderError(error, attempts) {
  if (error.code !== "cancelled") return h("p.failure", h("strong", `HTTP ${error.status} `), describeError(error));
  // The caller received no status, and the cause is usually the target's latency.
  const pendingTargets = new Set(attempts.filter(({ outcome }) => outcome === "cancelled").map(({ target }) => target));
  const description = pendingTargets.size
    ? `${[...pendingTargets].join(" and ")} had not answered after ${formatMilliseconds(computeEndMs(attempts))}, when the caller timed out or disconnected.`
    : "The request was still waiting when the caller timed out or disconnected.";
  return h("p.failure", h("strong", "No answer. "), description);
}

const computeEndMs = (attempts) => Math.max(1, ...attempts.map((attempt) => attempt.start_ms + attempt.ms));

function renderTimeline(attempts) {
  const endMs = computeEndMs(attempts);
  const renderAttempt = ({ target, outcome, detail, start_ms, ms, cost_usd, is_estimate }) => {
    const colorClass = getOutcomeColorClass(outcome);
    const bar = h(`i.${colorClass}`);
    Object.assign(bar.style, { marginLeft: `${(99 * start_ms) / endMs}%`, width: `${(99 * ms) / endMs}%` });
    const metrics = [outcome !== "skipped" && formatMilliseconds(ms), cost_usd !== null && formatDollars(cost_usd) + (is_estimate ? ", estimated" : "")];
    const description = h("span", h("strong", target), " ", h(`span.${colorClass}`, describeOutcome(outcome, detail)));
    return h("li", description, h("div.track", bar), h("span.muted", metrics.filter(Boolean).join(" · ")));
  };
  return h("ol.timeline", attempts.map(renderAttempt));
}

function renderAnswer(answer, ...details) {
  const section = renderModelAnswer(answer, ...details);
  if (answer.label !== undefined) {
    const badge = String(answer.label) === String(answer.answer) ? renderBadge("good", "agrees") : renderBadge("bad", "differs");
    const origin = `From ${LABEL_SOURCES[answer.label_source]}, ${formatDateTime(Date.parse(answer.label_time) / 1000)} UTC`;
    section.append(h("p.label.source", "Label: ", h("strong", String(answer.label)), " ", badge), h("p.muted", origin));
  }
  return section;
}

/** `escalatedFrom` is the first model's name if this answer was escalated, and otherwise false. */
function renderModelAnswer({ answer: topAnswer, probability, probabilities, score, model, uncalibrated_probability }, question, index, escalatedFrom) {
  const name = [question.name || `Question ${index}`, question.instructions && h("span.muted", question.instructions)];
  const source = escalatedFrom ? `By ${model}, since ${escalatedFrom} was below the escalation threshold` : `By ${model}`;
  const notes = [source, uncalibrated_probability !== undefined && `Calibrated, from ${formatDecimal(uncalibrated_probability)}`];
  const isValueAnswer = Array.isArray(topAnswer) || (typeof topAnswer === "string" && probability === undefined && topAnswer !== "(refused)");
  if (isValueAnswer) {
    const text = Array.isArray(topAnswer) ? topAnswer.join(", ") || "(none)" : topAnswer;
    return h("section.answer", h("h4", name), h("p", text), h("p.muted.source", source));
  }
  if (typeof topAnswer === "object" && topAnswer !== null) {
    const edges = Object.entries(topAnswer).map(([edge, coordinate]) => `${edge} ${formatDecimal(coordinate)}`);
    return h("section.answer", h("h4", name), h("p", edges.join(", ")));
  }
  const optionRows = probabilities?.map((optionProbability, optionIndex) => {
    const label = question.options[optionIndex];
    return { label, probability: optionProbability, isTop: label === topAnswer };
  });
  return renderAnswerBars({ name, rows: optionRows ?? (probability === undefined ? undefined : buildYesNoRows(probability)), score, notes });
}

const formatShadowTitle = (name) =>
  name.startsWith(SAMPLE_PREFIX) ? `Its calibration sample, to ${name.slice(SAMPLE_PREFIX.length)}` : `Its shadow, ${name}`;
