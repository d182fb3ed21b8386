// The calibration page: whether each target of an alias is ready to answer on the reference's scale.
import { renderMeter } from "./bars.js";
import { h, renderBadge, renderName, renderTable } from "./dom.js";
import { formatDateTime, formatInteger } from "./format.js";

const STATE_COLOR_CLASSES = { collecting: "plain", calibrated: "good", already_matches: "good", stale: "warn", failing: "bad" };
const COLUMN_HEADERS = ["Question group", "State", "Pairs", "Rate gap before", "Rate gap after", "Actions that differ"];
const EXPLANATION =
  "The rate gap is the difference between how often a rule acts on a target and on the reference. " +
  "Even with no gap, the two can act on different requests. Figures are cross-validated means over the standard rules. Times are in UTC.";

export const calibrationPage = {
  refreshSeconds: 5,
  render(body) {
    if (!body.aliases.length) return h("p.empty", "No alias is calibrated. To keep an app's thresholds valid on its fallbacks, add calibration: auto to its alias.");
    return [
      body.aliases.map((alias) => renderAliasCard(alias, body)),
      h("p.muted", body.has_groups ? EXPLANATION : "Question groups are shown only to a key with admin: true."),
    ];
  },
};

function renderAliasCard({ alias, source, reference, fit_time: fitTime, notice, targets }, body) {
  const details = [source === "auto" ? "automatic" : "from a file", `reference ${reference}`, fitTime && `last fit ${formatDateTime(fitTime)}`];
  return h(
    "article.card.calibration-card",
    h("h2", alias, h("span.muted", details.filter(Boolean).join(" · "))),
    notice && h("p.notice", notice),
    targets.map((target) => renderTarget(target, body)),
  );
}

function renderTarget({ target, state, detail, group_count: groupCount, groups }, body) {
  return h(
    "section",
    h("h3", target, renderStateBadge(state)),
    detail && h(state === "failing" ? "p.bad" : "p.muted", detail),
    groups.length > 0 && renderTable(COLUMN_HEADERS, groups.map((group) => renderGroupRow(group, body.min_pair_count))),
    body.has_groups && groupCount > groups.length && h("p.muted", `These are the ${groups.length} least ready of ${formatInteger(groupCount)} groups. probity check --json lists them all.`),
  );
}

function renderGroupRow(group, minPairCount) {
  const isShort = group.pair_count < minPairCount;
  const isPending = group.state === "collecting" && group.level === "type"; // a fixed question has yet to get its own group
  return [
    [renderName(group.question), h("div.muted", group.type, !isPending && ` · by ${group.level} ${group.digest}`)],
    renderStateBadge(group.state),
    isShort ? [`${formatInteger(group.pair_count)} of ${minPairCount}`, renderMeter(group.pair_count / minPairCount)] : formatInteger(group.pair_count),
    formatFraction(group.rate_gap_before, " points"),
    formatFraction(group.rate_gap_after, " points"),
    group.differing_share_after === null ? "–" : [formatFraction(group.differing_share_after, "%"), h("span.muted", ` from ${formatFraction(group.differing_share_before, "%")}`)],
  ];
}

const renderStateBadge = (state) => renderBadge(STATE_COLOR_CLASSES[state], state.replace("_", " "));

const formatFraction = (fraction, unit) => (fraction === null ? "–" : `${(100 * fraction).toFixed(1)}${unit}`);
