// Number and time formatting. An unknown number is formatted as a dash, never as zero.

const withNullAsDash = (format) => (value) => (value === null || value === undefined ? "–" : format(value));

export const formatInteger = withNullAsDash((value) => Math.round(value).toLocaleString("en"));
export const formatDecimal = withNullAsDash((value) => value.toFixed(2));
export const formatPercent = withNullAsDash((fraction) => `${(100 * fraction).toFixed(fraction > 0 && fraction < 0.1 ? 1 : 0)}%`);
export const formatMilliseconds = withNullAsDash((ms) => (ms >= 10000 ? `${(ms / 1000).toFixed(1)} s` : `${formatInteger(ms)} ms`));
export const formatDollars = withNullAsDash((usd) =>
  usd.toLocaleString("en", { style: "currency", currency: "USD", ...(usd && usd < 1 && { maximumSignificantDigits: 3 }) }),
);

export function formatDuration(seconds) {
  if (seconds < 90) return `${formatInteger(seconds)} s`;
  return seconds < 5400 ? `${formatInteger(seconds / 60)} min` : `${formatInteger(seconds / 3600)} h`;
}

/** Return a function that formats a Unix time, in seconds, as UTC. */
const createUtcFormatter = (options) => {
  const formatter = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options });
  return (seconds) => formatter.format(1000 * seconds);
};
const DATE_OPTIONS = { day: "numeric", month: "short" };
const TIME_OPTIONS = { hour: "2-digit", minute: "2-digit" };
export const formatDate = createUtcFormatter(DATE_OPTIONS);
export const formatTime = createUtcFormatter(TIME_OPTIONS);
export const formatDateTime = createUtcFormatter({ ...DATE_OPTIONS, ...TIME_OPTIONS });
export const formatTimestamp = createUtcFormatter({ ...DATE_OPTIONS, ...TIME_OPTIONS, second: "2-digit" });
