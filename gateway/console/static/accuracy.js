// The questions page's table of accuracy by model version.
import { h, renderBadge, renderName, renderTable } from "./dom.js";
import { formatInteger } from "./format.js";

const ROLE_LABELS = { first: "first choice", sample: "calibration sample" };
const BASIS_LABELS = { complete: "complete", audits: "random audits" };
const BIAS_NOTE =
  "Labels may be biased unless they are random audits, or cover 95% of the decisions. Such a figure can be far off. The Review page draws random audits.";

export function renderAccuracy({ groups, group_count: groupCount, notes }) {
  if (!groups.length) return null;
  const countNote = groupCount > groups.length && `These are the ${groups.length} most labelled of ${formatInteger(groupCount)} question groups.`;
  const hasBias = groups.flat().some((row) => row.biased);
  const rows = groups.flatMap((groupRows) => groupRows.map(renderModelRow));
  return h(
    "article.card.accuracy-card",
    h("h2", "Accuracy by model version", h("span.muted", "The answers as served, against their labels, with 95% intervals")),
    renderTable(["Question", "Model version", "As", "Labels", "Accuracy", "Sample", "Served, on the same decisions"], rows),
    h("p.muted", [hasBias && BIAS_NOTE, countNote, ...notes].filter(Boolean).join(" ")),
  );
}

const formatAccuracy = (fraction) => `${(100 * fraction).toFixed(1)}%`;

const renderEstimate = ({ accuracy, interval }) => [`${formatAccuracy(accuracy)} `, h("span.muted", interval.map(formatAccuracy).join(" to "))];

function renderModelRow(row, index) {
  // A biased figure has the unbiased one on a second line.
  const samples = [{ ...row, basis: !row.biased && row.unbiased.basis }, ...(row.biased && row.unbiased ? [row.unbiased] : [])];
  const renderLines = (render) => samples.map((sample) => h("div", render(sample)));
  return [
    index === 0 && [renderName(row.question), h("div.muted", renderName(row.alias))],
    renderName(row.model),
    renderName(row.role === "shadow" ? `shadow ${row.shadow}` : (ROLE_LABELS[row.role] ?? row.role)),
    renderLines((sample) => formatInteger(sample.label_count)),
    renderLines(renderEstimate),
    renderLines(({ basis }) => (basis ? renderBadge("good", BASIS_LABELS[basis]) : renderBadge("warn", "may be biased"))),
    row.paired && formatAccuracy(row.paired.baseline_accuracy),
  ];
}
