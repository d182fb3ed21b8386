// The status page: traffic over time, targets, aliases, and spend by key.
import { renderMeter } from "./bars.js";
import { renderChart } from "./chart.js";
import { getElementById, h, renderBadge, renderLink, renderName, renderTable } from "./dom.js";
import { formatDollars, formatInteger, formatMilliseconds, formatPercent } from "./format.js";
import { ENABLE_JOURNAL_HINT, describeOutcome } from "./labels.js";

const HEALTH_COLOR_CLASSES = { healthy: "good", recovering: "warn", unsteady: "warn", failing: "bad", idle: "plain" };
const MAX_NOTICE_TARGET_COUNT = 5;
const BUCKET_LABELS = { 60: "per minute", 3600: "per hour", 86400: "per day" };

export const statusPage = {
  refreshSeconds: 3,
  prepare: (parameters) => (getElementById("range").value = parameters.get("range") ?? "1h"),
  render: (body) => [
    listWarnings(body).map((text) => h("p.notice", text)),
    renderFailingTargets(body.targets),
    renderTiles(body),
    h("div.charts", renderCharts(body).map((chart) => h("div.card", chart))),
    h("h2", "Targets"),
    renderTable(["Target", "Last 5 minutes", "Model version", "Calls", "Failed", "p50", "p95", "Spend today"], body.targets.map(renderTargetRow)),
    h("h2", "Aliases"),
    renderTable(["Alias", "Requests", "Fallbacks", "Errors", "p50", "p95"], body.aliases.map(renderAliasRow)),
    body.keys && [h("h2", "Spend by key"), renderTable(["Key", "Today", "This month"], body.keys.map(renderKeyRow))],
    h("p.muted", "Times and days are in UTC. Spend today includes shadow calls and commands such as run.", body.journal === "on" && " Each state of a batch is a request."),
  ],
};

function listWarnings({ journal, workers, redis, keys, is_partial }) {
  const scope = workers > 1 ? `of one worker in ${workers}` : "since the gateway started";
  const consequence = `so traffic is only the last 1,000 requests ${scope}, without shadow calls. Spend by key and target is complete.`;
  return [
    journal === "off" && `The journal is disabled, ${consequence} ${ENABLE_JOURNAL_HINT}`,
    journal === "down" && `The journal cannot be read, ${consequence}`,
    is_partial && "This period has too much data to show in full, so its oldest part is omitted. Choose a shorter one.",
    redis === "down" && "Redis cannot be reached.",
    !keys && "The ledger cannot be read, so spend by key and target is missing.",
  ].filter(Boolean);
}

/** The table of targets is below the charts, and so outside the first screen. */
function renderFailingTargets(targets) {
  const names = targets.filter(({ health }) => health === "failing").map(({ target }) => target);
  const remainder = names.length > MAX_NOTICE_TARGET_COUNT && `, and ${names.length - MAX_NOTICE_TARGET_COUNT} more`;
  return names.length > 0 && h("p.notice.failing", h("strong", "Failing: "), names.slice(0, MAX_NOTICE_TARGET_COUNT).join(", "), remainder);
}

function renderTiles({ requests, errors, fallbacks, p50_ms, p95_ms, cost_usd, targets }) {
  const renderTile = (label, value, note) => h("div.card", h("span.muted", label), h("strong", value), h("span.muted", note));
  const formatShare = (count) => requests > 0 && `${formatPercent(count / requests)} of requests`;
  const unpricedCount = targets.filter(hasNoPrice).length;
  const unpricedNote = unpricedCount > 0 && `${unpricedCount === 1 ? "1 target has" : `${unpricedCount} targets have`} no price`;
  return h(
    "div.tiles",
    renderTile("Requests", formatInteger(requests)),
    renderTile("Fallbacks", renderLink("requests", { outcome: "fallback" }, formatInteger(fallbacks)), formatShare(fallbacks)),
    renderTile("Errors", renderLink("requests", { outcome: "error" }, formatInteger(errors)), formatShare(errors)),
    renderTile("Median latency", formatMilliseconds(p50_ms), `p95 ${formatMilliseconds(p95_ms)}`),
    renderTile("Spend", formatDollars(unpricedCount && !cost_usd ? null : cost_usd), unpricedNote),
  );
}

function renderCharts({ series: buckets, span: bucketSeconds }) {
  const xAxis = { bucketStartTimes: buckets.map((bucket) => bucket.start), bucketSeconds };
  const buildSeries = (label, colorClass, getValue) => ({ label, colorClass, values: buckets.map(getValue) });
  const requests = [
    buildSeries("answered", "series0", (bucket) => bucket.requests - bucket.errors - bucket.fallbacks),
    buildSeries("fallbacks", "warn", (bucket) => bucket.fallbacks),
    buildSeries("errors", "bad", (bucket) => bucket.errors),
  ];
  const latency = [buildSeries("p50", "series0", (bucket) => bucket.p50_ms), buildSeries("p95", "series1", (bucket) => bucket.p95_ms)];
  const fallbackShare = [buildSeries("fallbacks", "warn", (bucket) => (bucket.requests ? bucket.fallbacks / bucket.requests : null))];
  const spend = [buildSeries("spend", "series0", (bucket) => bucket.cost_usd)];
  return [
    renderChart({ ...xAxis, title: `Requests ${BUCKET_LABELS[bucketSeconds]}`, series: requests, format: formatInteger, minAxisMax: 2 }),
    renderChart({ ...xAxis, title: "Latency", series: latency, format: formatMilliseconds, isLineChart: true, minAxisMax: 2 }),
    renderChart({ ...xAxis, title: "Share answered by a fallback", series: fallbackShare, format: formatPercent, minAxisMax: 0.1 }),
    renderChart({ ...xAxis, title: `Spend ${BUCKET_LABELS[bucketSeconds]}`, series: spend, format: formatDollars }),
  ];
}

/** Whether a provider reports costs is known only after a successful call, hence `calls > failures`. */
const hasNoPrice = ({ calls, failures, today_usd }) => today_usd === null && calls > failures;

function renderTargetRow(row) {
  const { target, health, breaker, last_failure, model, calls, failures, p50_ms, p95_ms, today_usd } = row;
  const isDegraded = health !== "healthy" && health !== "idle";
  const failureNote = `${formatInteger(row.recent_failure_count)} of ${formatInteger(row.recent_call_count)} failed.`;
  const healthCell = [
    renderBadge(HEALTH_COLOR_CLASSES[health], health === "idle" ? "no calls" : health),
    breaker === "open" && renderBadge("bad", "breaker open"),
    isDegraded && h("div.muted.note", failureNote, last_failure && ` It ${describeOutcome(last_failure)}.`),
  ];
  return [
    renderName(target),
    healthCell,
    renderName(model ?? "–"),
    ...[calls, failures].map(formatInteger),
    ...[p50_ms, p95_ms].map(formatMilliseconds),
    hasNoPrice(row) ? h("span.muted", "no price") : formatDollars(today_usd),
  ];
}

function renderAliasRow({ name: alias, policies, requests, fallbacks, errors, p50_ms, p95_ms }) {
  const title = [renderLink("requests", { alias }, renderName(alias)), ...(policies ?? ["removed"]).map((policy) => renderBadge("plain", policy))];
  return [title, ...[requests, fallbacks, errors].map(formatInteger), ...[p50_ms, p95_ms].map(formatMilliseconds)];
}

function renderKeyRow({ name, today_usd, month_usd, daily_budget_usd, monthly_budget_usd }) {
  return [renderName(name || "(no key)"), renderBudgetUsage(today_usd, daily_budget_usd), renderBudgetUsage(month_usd, monthly_budget_usd)];
}

function renderBudgetUsage(spentUsd, budgetUsd) {
  if (budgetUsd === null) return formatDollars(spentUsd);
  const meter = renderMeter(budgetUsd ? spentUsd / budgetUsd : 1);
  meter.classList.toggle("full", spentUsd >= 0.9 * budgetUsd);
  return [`${formatDollars(spentUsd)} of ${formatDollars(budgetUsd)}`, spentUsd >= budgetUsd && renderBadge("bad", "spent"), meter];
}
