// Time series charts. The plot is a stretched SVG and the labels are HTML, so that text is not distorted at any width.
import { h } from "./dom.js";
import { formatDate, formatDateTime, formatTime } from "./format.js";

const HEIGHT = 100;
const DAY_SECONDS = 86400;

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Round `maxValue` up to 1, 2, 4, 6 or 10 times a power of ten, so that the middle tick is a round number too. */
function computeAxisMax(maxValue) {
  const power = 10 ** Math.floor(Math.log10(maxValue));
  return power * [1, 2, 4, 6, 10].find((factor) => factor * power >= maxValue * 0.999999);
}

/**
 * Render stacked bars, or unstacked lines if `isLineChart`.
 * `bucketStartTimes` holds each bucket's Unix time, and `bucketSeconds` is a bucket's length in seconds.
 * `series` is a list of {label, colorClass, values}, with one value for each bucket.
 * The y axis reaches at least `minAxisMax`. The background is shaded from the Unix time `highlightStart`.
 */
export function renderChart({ title, bucketStartTimes, bucketSeconds, series, format, isLineChart = false, minAxisMax = 0, highlightStart }) {
  const buckets = bucketStartTimes.map((_, index) => series.map(({ values }) => values[index] ?? 0));
  const heights = buckets.map((values) => (isLineChart ? Math.max(...values) : values.reduce((a, b) => a + b, 0)));
  const axisMax = computeAxisMax(Math.max(minAxisMax, ...heights) || 1);
  const scaleY = (value) => HEIGHT * (1 - value / axisMax);
  const formatStart = bucketSeconds * bucketStartTimes.length <= DAY_SECONDS ? formatTime : bucketSeconds >= DAY_SECONDS ? formatDate : formatDateTime;
  const marks = isLineChart
    ? series.map((line) => renderLine(line, scaleY))
    : buckets.flatMap((values, index) => renderStackedBar(series, values, index, scaleY));
  const tooltips = bucketStartTimes.map((start, index) => {
    const lines = [`${formatStart(start)} UTC`, ...series.map(({ label, values }) => `${label}: ${format(values[index])}`)];
    return createSvgElement("rect", { class: "tooltip", x: index, width: 1, height: HEIGHT }, createSvgElement("title", {}, lines.join("\n")));
  });
  const highlights = highlightStart
    ? [createSvgElement("rect", { class: "highlight", x: Math.max(0, (highlightStart - bucketStartTimes[0]) / bucketSeconds), width: bucketStartTimes.length, height: HEIGHT })]
    : [];
  const gridlines = [0, 0.5, 1].map((fraction) => createSvgElement("path", { class: "gridline", d: `M0 ${HEIGHT * fraction}H${bucketStartTimes.length}` }));
  const attributes = { viewBox: `0 0 ${bucketStartTimes.length} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  return h(
    "figure.chart",
    h("figcaption", h("strong", title), series.length > 1 && series.map((item) => renderLegendItem(item, isLineChart))),
    h("div.y-axis", [1, 0.5, 0].map((fraction) => h("span", format(axisMax * fraction)))),
    createSvgElement("svg", attributes, ...highlights, ...gridlines, ...marks, ...tooltips),
    h("div.x-axis", [bucketStartTimes[0], bucketStartTimes[bucketStartTimes.length >> 1], bucketStartTimes.at(-1)].map((start) => h("span", formatStart(start)))),
  );
}

function renderStackedBar(series, values, bucketIndex, scaleY) {
  let cumulativeValue = 0;
  return values.flatMap((value, seriesIndex) => {
    cumulativeValue += value;
    const geometry = { x: bucketIndex + 0.1, width: 0.8, y: scaleY(cumulativeValue), height: HEIGHT - scaleY(value) };
    return value ? [createSvgElement("rect", { class: series[seriesIndex].colorClass, ...geometry })] : [];
  });
}

/** Render a path with a gap at each missing value. An isolated value is drawn as a short horizontal segment. */
function renderLine({ colorClass, values }, scaleY) {
  const hasValue = (index) => Number.isFinite(values[index]);
  const commands = values.map((value, index) => {
    if (!hasValue(index)) return "";
    if (hasValue(index - 1)) return `L${index + 0.5} ${scaleY(value)}`;
    return hasValue(index + 1) ? `M${index + 0.5} ${scaleY(value)}` : `M${index + 0.1} ${scaleY(value)}h0.8`;
  });
  return createSvgElement("path", { class: `line ${colorClass}`, d: commands.join("") });
}

function renderLegendItem({ label, colorClass }, isLineChart) {
  const swatch = isLineChart
    ? createSvgElement("path", { class: `line ${colorClass}`, d: "M1 5H19" })
    : createSvgElement("rect", { class: colorClass, x: 10, width: 10, height: 10 });
  return h("span.legend", createSvgElement("svg", { viewBox: "0 0 20 10", "aria-hidden": true }, swatch), label);
}
