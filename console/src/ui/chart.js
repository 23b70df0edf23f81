// Live line charts. A node keeps no history, so a chart shows what this page has seen.

import { h, patch, svg } from "../core/dom.js";
import { compact, count, duration, rate, rateOf } from "../core/format.js";
import { card, columns } from "./parts.js";

const MINUTE = 60_000;
const SPANS = [MINUTE / 2, MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE];
/** Between samples that are further apart, nobody was looking. */
const GAP_MILLIS = 20_000;
const MAX_HISTORIES = 40;
const [WIDTH, HEIGHT] = [600, 160];

/** @typedef {{ at: number, values: number[] }} Sample */
/** @type {Map<string, Sample[]>} The last used come last. */
const histories = new Map();

export const forgetCharts = () => histories.clear();

/** @param {string} key */
function historyOf(key) {
  const samples = histories.get(key) ?? [];
  histories.delete(key);
  histories.set(key, samples);
  [...histories.keys()].slice(0, -MAX_HISTORIES).forEach((oldest) => histories.delete(oldest));
  return samples;
}

/** A round number that is no less, and whose half is whole. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** @param {Sample[]} samples */
function unbrokenRuns(samples) {
  const starts = samples.flatMap(({ at }, place) => (place && at - samples[place - 1].at < GAP_MILLIS ? [] : [place]));
  return starts.map((start, place) => samples.slice(start, starts[place + 1]));
}

/**
 * @param {Sample[]} samples @param {string[]} labels @param {(value: number) => string} format
 * @param {number | null} pointer From 0 to 1 across the plot.
 */
function draw(samples, labels, format, pointer) {
  const last = samples[samples.length - 1];
  const span = SPANS.find((millis) => millis >= last.at - samples[0].at) ?? SPANS[SPANS.length - 1];
  const top = ceiling(Math.max(...samples.flatMap(({ values }) => values)));
  const x = (/** @type {Sample} */ { at }) => WIDTH * (1 - (last.at - at) / span);
  const away = (/** @type {Sample} */ sample) => Math.abs(x(sample) - (pointer ?? 1) * WIDTH);
  const shown = samples.reduce((best, sample) => (away(sample) < away(best) ? sample : best));

  const series = labels.map((_, place) => {
    const through = (/** @type {Sample[]} */ run) =>
      `M${run.map((sample) => `${x(sample)},${HEIGHT * (1 - sample.values[place] / top)}`).join("L")}`;
    const paths = {
      area: `${through(samples)}V${HEIGHT}H${x(samples[0])}Z`,
      guess: through(samples),
      line: unbrokenRuns(samples).map(through).join(""),
      dot: `${through([shown])}h0`,
    };
    const drawn = Object.entries(paths).map(([style, d]) => svg("path", { class: style, d }));
    return svg("g", { class: `series-${place}` }, drawn);
  });
  const grid = svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}H${WIDTH}`).join("") });
  const cursor = pointer !== null && svg("path", { class: "cursor", d: `M${x(shown)},0V${HEIGHT}` });
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" };
  const legend = labels.map((label, place) =>
    h("li", { class: `series-${place}` }, label, h("strong", {}, format(shown.values[place]))),
  );
  /** @param {string} style @param {string[]} marks */
  const axis = (style, marks) =>
    h(
      "div",
      { class: style, "aria-hidden": "true" },
      marks.map((mark) => h("span", {}, mark)),
    );
  return [
    h("ul", { class: "legend" }, legend),
    axis(
      "y-axis",
      [top, top / 2, 0].map((mark) => compact(mark)),
    ),
    svg("svg", frame, grid, series.reverse(), cursor),
    axis("x-axis", [`${duration(span)} ago`, pointer === null ? "now" : new Date(shown.at).toLocaleTimeString()]),
  ];
}

/**
 * @template T
 * @param {string} title
 * @param {string} subject Tells this chart's history from that of others with its title.
 * @param {import("../core/feed.js").Feed<T>} feed
 * @param {Record<string, (data: T) => number | undefined>} series By label.
 * @param {(value: number) => string} format
 */
function chart(title, subject, feed, series, format) {
  const [samples, element] = [historyOf(`${title} ${subject}`), h("div", { class: "chart" })];
  /** @type {number | null} */
  let pointer = null;
  const redraw = () => samples.length && patch(element, draw(samples, Object.keys(series), format, pointer));
  feed.watch((data) => {
    const [at, values] = [Date.now(), Object.values(series).map((read) => read(data))];
    if (!values.every((value) => value !== undefined)) return;
    samples.push({ at, values });
    while (at - samples[0].at > SPANS[SPANS.length - 1]) samples.shift();
    redraw();
  });
  element.onpointermove = element.onpointerleave = ({ type, clientX }) => {
    const plot = element.querySelector("svg")?.getBoundingClientRect();
    pointer = plot && type === "pointermove" ? (clientX - plot.left) / plot.width : null;
    redraw();
  };
  redraw();
  return card(title, element);
}

/** @template {{ message_stats?: MessageStats }} T @param {string} subject @param {import("../core/feed.js").Feed<T>} feed */
export function ratesChart(subject, feed) {
  const of = (/** @type {string} */ counter) => (/** @type {T} */ data) => rateOf(data.message_stats, counter);
  const series = {
    Published: of("publish"),
    Delivered: of("deliver_get"),
    Acked: of("ack"),
    Redelivered: of("redeliver"),
  };
  return chart("Message rates", subject, feed, series, rate);
}

/**
 * @template {{ message_stats?: MessageStats }} T
 * @param {string} subject @param {import("../core/feed.js").Feed<T>} feed @param {(data: T) => Backlog} backlog
 */
export function trafficCharts(subject, feed, backlog) {
  /** @type {Record<string, (data: T) => number | undefined>} */
  const series = {
    Ready: (data) => backlog(data).messages_ready,
    Unacknowledged: (data) => backlog(data).messages_unacknowledged,
  };
  return columns(ratesChart(subject, feed), chart("Backlog", subject, feed, series, count));
}
