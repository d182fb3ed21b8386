// Renders one answer as a probability bar for each option.
import { h, renderBadge, setProperties } from "./dom.js";
import { formatDecimal } from "./format.js";

const MAX_BAR_COUNT = 20;

/** Return the ascending indexes of the rows to display. `rowLists` has the rows of one or more answers to one question. */
export function selectVisibleIndexes(rowLists) {
  const priorities = (rowLists[0] ?? []).map((_, index) => Math.max(...rowLists.map((rows) => (rows[index].isTop ? 1 : 0) + rows[index].probability)));
  return [...priorities.keys()].sort((a, b) => priorities[b] - priorities[a]).slice(0, MAX_BAR_COUNT).sort((a, b) => a - b);
}

/** `rows` is a list of {label, probability, isTop}, or undefined for a refusal. `notes` describe the answer's source. */
export function renderAnswerBars({ name, rows, score, notes, visibleIndexes = rows && selectVisibleIndexes([rows]) }) {
  const omittedRows = rows?.filter((_, index) => !visibleIndexes.includes(index)) ?? [];
  const omittedProbability = omittedRows.reduce((sum, row) => sum + row.probability, 0);
  return h(
    "section.answer",
    h("h4", name),
    score !== undefined && h("p.muted", `Score ${formatDecimal(score)}, from ${formatLevel(rows, 0)} to ${formatLevel(rows, rows.length - 1)}`),
    rows ? visibleIndexes.map((index) => renderBar(rows[index])) : renderBadge("warn", "refused"),
    omittedRows.length > 0 && h("p.muted.source", `and ${omittedRows.length} more, with ${formatDecimal(omittedProbability)} in total`),
    notes.filter(Boolean).map((note) => h("p.muted.source", note)),
  );
}

const formatLevel = (rows, index) => (String(rows[index].label) === String(index) ? index : `${index} (${rows[index].label})`);

export const buildYesNoRows = (probability) => [{ label: "yes", probability, isTop: probability >= 0.5 }];

export function renderMeter(fraction) {
  const indicator = h("i");
  indicator.style.width = `${100 * Math.min(1, fraction)}%`;
  return h("div.meter", indicator);
}

function renderBar({ label, probability, isTop }) {
  const row = h(isTop ? "div.bar.top" : "div.bar", h("span", String(label)), h("span", formatDecimal(probability)), renderMeter(probability));
  return setProperties(row, { title: probability });
}
