// The requests page: a filtered, paginated list of requests.
import { getElementById, h, renderBadge, renderLink, renderName, renderTable, setSelectOptions } from "./dom.js";
import { formatDollars, formatMilliseconds, formatTimestamp } from "./format.js";
import { ENABLE_JOURNAL_HINT, getResultLabel, renderResultBadge } from "./labels.js";

const UNFILTERED_LABELS = { alias: "Any alias", key: "Any key", outcome: "Any outcome", model: "Any model" };

function showFilters(parameters, filterValues) {
  for (const [filterName, unfilteredLabel] of Object.entries(UNFILTERED_LABELS)) {
    const values = filterValues[filterName] ?? [];
    const options =
      filterName === "outcome"
        ? [["error", "any error"], ...values.map((result) => [result, getResultLabel(result)])]
        : values.map((value) => [value, value]);
    setSelectOptions(getElementById("filters").elements[filterName], [["", unfilteredLabel], ...options], parameters.get(filterName));
  }
}

// The last filter values are displayed while a page loads, but only for the caller key that was authorized to read them.
let cachedFilters = { key: "", values: {} };

export const requestsPage = {
  refreshSeconds: 3,
  prepare: (parameters) => showFilters(parameters, cachedFilters.key === getElementById("key").value ? cachedFilters.values : {}),
  render({ journal, rows, older, values }, parameters) {
    cachedFilters = { key: getElementById("key").value, values };
    showFilters(parameters, values);
    const filters = Object.fromEntries(parameters);
    return [
      journal === "off" && h("p.notice", `The journal is disabled, so these are only one worker's last 1,000 requests, with no answers. ${ENABLE_JOURNAL_HINT}`),
      rows.length
        ? renderTable(["Request id", "Outcome", "Time (UTC)", "Alias", "Key", "Model", "Took", "Cost"], rows.map(renderRequestRow))
        : h("p.empty", parameters.size ? "No request matches these filters." : "No requests yet."),
      journal === "on" && h("p.muted", "A request that was rejected before routing, for its key, body, model name or rate limit, is not listed. It is in the log."),
      h(
        "p.row",
        filters.before ? renderLink("requests", { ...filters, before: "" }, "Newest") : h("span"),
        older && renderLink("requests", { ...filters, before: older }, "Older"),
      ),
    ];
  },
};

function renderRequestRow({ request_id: id, state, at: timestamp, result, is_escalated, alias, key, model, ms, cost_usd }) {
  return [
    [renderLink("request", { id }, h("code.id", id)), state !== null && h("span.muted", ` state ${state}`)],
    [renderResultBadge(result), is_escalated && renderBadge("plain", "escalated")],
    formatTimestamp(timestamp / 1e6),
    renderName(alias || "–"),
    renderName(key || "–"),
    renderName(model ?? "–"),
    formatMilliseconds(ms),
    formatDollars(cost_usd),
  ];
}
