// The questions page: each question group's answers over time, by model version and role.
import { renderAccuracy } from "./accuracy.js";
import { renderChart } from "./chart.js";
import { getElementById, h, renderBadge, renderName, renderTable, setSelectOptions } from "./dom.js";
import { formatDecimal, formatInteger, formatPercent } from "./format.js";
import { ENABLE_JOURNAL_HINT, OMITTED_WORDING_HINT, SAMPLE_PREFIX } from "./labels.js";

const MAX_LINE_COUNT = 5;
const MAX_OPTION_COLOR_COUNT = 4;
const REFUSED = "(refused)";
const MIN_CHARTED_ANSWER_COUNT = 10;
const LEVEL_COLOR_COUNT = 10;
const POOLING_NOTES = {
  name: "Questions with this name and type whose wording rarely repeats. A # stands for any digits.",
  type: "Questions of this type whose wording and name both rarely repeat.",
};

const showAliases = (parameters, aliases) =>
  setSelectOptions(getElementById("question-alias"), [["", "Any alias"], ...aliases.map((alias) => [alias, alias])], parameters.get("alias"));

export const questionsPage = {
  refreshSeconds: 15,
  prepare: (parameters) => showAliases(parameters, []),
  render(body, parameters) {
    if (body.journal === "off") return h("p.notice", `The journal is disabled, so no answers are stored. ${ENABLE_JOURNAL_HINT}`);
    showAliases(parameters, body.aliases);
    if (!body.count) return [renderAccuracy(body.accuracy), h("p.empty", "No question has been answered in the last eight days.")];
    const countNote = body.count > body.questions.length ? ` These are ${body.questions.length} of ${formatInteger(body.count)} question groups.` : "";
    const frequentQuestions = body.questions.filter((question) => question.answers >= MIN_CHARTED_ANSWER_COUNT);
    const rareQuestions = body.questions.filter((question) => question.answers < MIN_CHARTED_ANSWER_COUNT);
    return [
      renderAccuracy(body.accuracy),
      body.is_partial && h("p.notice", "There are too many questions to show in full, so the oldest answers are omitted. Choose an alias, or run probity journal drift."),
      h("p.muted", `The last eight days, as the providers answered, before any calibration. Drift compares the last day with the week before.${countNote}`),
      body.questions.some(({ question }) => question.wording) && h("p.muted", OMITTED_WORDING_HINT),
      frequentQuestions.map((question) => renderQuestionCard(question, body.day_starts)),
      rareQuestions.length > 0 && [
        h("h2", "Too few answers to chart"),
        renderTable(["Question", "Alias", "Type", "Answers", "Top answers"], rareQuestions.map(renderRareQuestionRow)),
      ],
    ];
  },
};

function renderQuestionCard({ alias, level, level_count: levelCount, question, drift, starts: bucketStartTimes, span: bucketSeconds, counts, tops, sources, answers }, lastDayStart) {
  const shifts = drift.filter((result) => result.verdict === "shift");
  const axes = { bucketStartTimes, bucketSeconds, minAxisMax: 1, highlightStart: shifts.length ? lastDayStart : undefined };
  const metricName = question.type === "yes/no" ? "probability of yes" : "top probability";
  const shareSeries = buildShareSeries(tops, counts, levelCount);
  const answeredSources = sources.filter((source) => !source.has_failed);
  const failedSources = sources.filter((source) => source.has_failed);
  const refusedIndex = tops.findIndex((top) => top.answer === REFUSED);
  const refusingSources = answeredSources.filter((source) => source.shares[refusedIndex] === 1);
  const hasOtherAnswers = answeredSources.some((source) => computeOtherShare(source) > 0);
  const hasScores = sources.some((source) => source.mean_score !== null);
  const meanSeries = answeredSources.filter((source) => source.mean !== null).slice(0, MAX_LINE_COUNT).map((source, index) => ({
    label: `${source.model} (${formatRole(source)})`,
    colorClass: `series${index}`,
    values: hasScores ? source.mean_scores : source.means,
  }));
  const meanAxis = hasScores ? { title: "Mean score", minAxisMax: levelCount - 1 } : { title: `Mean ${metricName}` };
  const details = `${alias} · ${question.type} · grouped by ${level} · ${formatInteger(answers)} answers`;
  return h(
    "article.card.question-card",
    h("h2", formatGroupName(level, question) || "(no name)", renderDriftBadge(drift), h("span.muted", details)),
    h("p.muted", POOLING_NOTES[level] ?? (question.wording ? `Wording not stored (digest ${question.wording})` : question.instructions)),
    shifts.map(renderShiftNotice),
    failedSources.map((source) => h("p.notice", `The ${describeFailedSource(source)} failed or was blocked on ${formatInteger(source.answers)} of these requests.`)),
    refusingSources.map((source) => h("p.notice", `${source.model} (${formatRole(source)}) refused every time: ${formatInteger(source.answers)} of ${formatInteger(source.answers)}.`)),
    h(
      "div.charts",
      renderChart({ ...axes, title: "Share of each answer", series: shareSeries, format: formatPercent }),
      renderChart({ ...axes, ...meanAxis, series: meanSeries, format: formatDecimal, isLineChart: true }),
    ),
    renderTable(
      [
        "Model version",
        "As",
        "Answers",
        ...tops.map((top) => renderName(top.answer)),
        ...(hasOtherAnswers ? ["(other)"] : []),
        ...(hasScores ? ["Mean score"] : []),
        `Mean ${metricName}`,
        "At 0.9 or more",
        "Agrees with the live answer",
      ],
      answeredSources.map((source) => renderSourceRow(source, { refusedIndex, hasOtherAnswers, hasScores })),
    ),
  );
}

/** Return a series for each level or each of the first options, one for refusals, and one for the remainder. */
function buildShareSeries(tops, counts, levelCount) {
  const options = tops.filter((top) => top.answer !== REFUSED && (levelCount || top.counts.some(Boolean))).slice(0, levelCount || MAX_OPTION_COLOR_COUNT);
  const series = [
    ...options.map((top, index) => ({ ...top, colorClass: levelCount ? getLevelColorClass(index, levelCount) : `series${index}` })),
    ...tops.filter((top) => top.answer === REFUSED && top.counts.some(Boolean)).map((top) => ({ ...top, colorClass: "bad" })),
  ];
  const otherCounts = counts.map((count, index) => series.reduce((remainder, top) => remainder - top.counts[index], count));
  if (otherCounts.some(Boolean)) series.push({ answer: "(other)", counts: otherCounts, colorClass: `series${MAX_OPTION_COLOR_COUNT}` });
  return series.map((top) => ({ label: top.answer, colorClass: top.colorClass, values: top.counts.map((count, index) => (counts[index] ? count / counts[index] : null)) }));
}

/** Return the share of the answers that have no column. It is rounded to whole answers, to remove floating-point error. */
const computeOtherShare = ({ shares, answers }) => Math.round(answers * shares.reduce((remainder, share) => remainder - share, 1)) / answers;

const formatGroupName = (level, question) => (level === "type" ? `Other ${question.type} questions` : question.name);

const getLevelColorClass = (index, levelCount) => `level${Math.round((index * (LEVEL_COLOR_COUNT - 1)) / Math.max(1, levelCount - 1))}`;

function renderDriftBadge(drift) {
  const hasVerdict = (verdict) => drift.some((result) => result.verdict === verdict);
  if (hasVerdict("shift")) return renderBadge("bad", "drift");
  return hasVerdict("steady") ? renderBadge("good", "steady") : renderBadge("plain", "too few to judge drift");
}

function renderShiftNotice({ model, change }) {
  const scope = model === "all" ? "" : `, from ${model}`;
  return h("p.notice", `In the last day${scope}, the ${change.of} moved from ${formatDecimal(change.before)} to ${formatDecimal(change.now)}.`);
}

function renderSourceRow(source, { refusedIndex, hasOtherAnswers, hasScores }) {
  // A source that only refused has no distribution, so its figures are unknown, not zero.
  const formatShare = (share) => formatPercent(source.shares[refusedIndex] === 1 ? null : share);
  return [
    renderName(source.model),
    renderName(formatRole(source)),
    formatInteger(source.answers),
    ...source.shares.map((share, index) => (index === refusedIndex ? formatPercent(share) : formatShare(share))),
    ...(hasOtherAnswers ? [formatShare(computeOtherShare(source))] : []),
    ...(hasScores ? [formatDecimal(source.mean_score)] : []),
    formatDecimal(source.mean),
    formatShare(source.at_least_0_9),
    formatPercent(source.agreement),
  ];
}

function renderRareQuestionRow({ alias, level, question, tops, answers }) {
  const topAnswers = tops.filter(({ counts }) => counts.some(Boolean)).map(({ answer, counts }) => `${answer} (${counts.reduce((a, b) => a + b)})`);
  const name = formatGroupName(level, question) || question.instructions || "(no name)";
  return [renderName(name), renderName(alias), question.type, formatInteger(answers), renderName(topAnswers.join(", "))];
}

const getSampledTarget = ({ role }) => role.split(`shadow ${SAMPLE_PREFIX}`)[1];

function formatRole(source) {
  if (getSampledTarget(source)) return "calibration sample";
  return source.role === "ok" ? "first choice" : source.role;
}

const describeFailedSource = (source) => (getSampledTarget(source) ? `calibration sample to ${getSampledTarget(source)}` : source.role);
