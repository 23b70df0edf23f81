// The small pieces that views are made of.

import { href } from "../core/address.js";
import { h, svg } from "../core/dom.js";
import { showValue } from "../core/values.js";
import { explain, toast } from "./notices.js";

/** @param {string} label @param {() => unknown} act @param {string} [style] */
export function button(label, act, style) {
  const onclick = () =>
    Promise.resolve()
      .then(act)
      .catch((error) => toast(explain(error), "bad"));
  return h("button", { type: "button", class: style, onclick }, label);
}

/** @param {Child[]} buttons */
export const actions = (...buttons) => h("div", { class: "actions" }, buttons);

/** @param {Child} label @param {string[]} parts */
export const link = (label, ...parts) => h("a", { href: href(...parts) }, label);

/** @param {string} name The default exchange has none, and the API calls it this. */
export const exchangeName = (name) => name || "amq.default";

/** @param {string} vhost @param {string} name */
export const queueLink = (vhost, name) => link(name, "queues", vhost, name);

/** @param {string} vhost @param {string} name */
export const exchangeLink = (vhost, name) => link(name || "(default)", "exchanges", vhost, exchangeName(name));

/** @param {Child} text @param {"good" | "warn" | "bad" | "accent" | ""} tone */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {Child[]} items */
export const badges = (...items) => h("span", { class: "badges" }, items);

/** @param {Child[]} text */
export const muted = (...text) => h("span", { class: "muted" }, text);

/** @param {Child} text */
export const code = (text) => h("code", {}, text);

/** @param {string} title @param {{ above?: Child, below?: Child, tools?: Child }} parts */
export function heading(title, { above, below, tools } = {}) {
  const text = h("div", {}, above && h("p", { class: "crumbs" }, above), h("h1", { tabindex: -1 }, title), below);
  return h("header", { class: "heading" }, text, actions(tools));
}

/** @param {string} title @param {Child} content @param {Child} [tools] */
export function card(title, content, tools) {
  return h(
    "section",
    { class: "card", "aria-label": title },
    h("header", {}, h("h2", {}, title), actions(tools)),
    content,
  );
}

/** @param {Child[]} cards */
export const columns = (...cards) => h("div", { class: "columns" }, cards);

/** @param {[label: string, value: string, target?: string][]} figures */
export function tiles(figures) {
  const all = figures.map(([label, value, target]) =>
    h(target ? "a" : "div", { class: "tile", href: target }, muted(label), h("strong", {}, value)),
  );
  return h("div", { class: "tiles" }, all);
}

/** Leaves out what has no value. @param {Record<string, Child>} entries */
export function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value != null && value !== false && value !== "");
  return h(
    "dl",
    { class: "facts" },
    known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @param {Table} table */
export function pairs(table) {
  return badges(
    Object.entries(table).map(([name, value]) => h("code", { class: "pair" }, muted(name, ": "), showValue(value))),
  );
}

/** @param {number} fraction */
export function gauge(fraction) {
  const filled = svg("rect", {
    class: fraction > 0.9 ? "bad" : "",
    width: `${Math.min(fraction, 1) * 100}%`,
    height: "100%",
  });
  return svg("svg", { class: "gauge", "aria-hidden": "true" }, filled);
}

/** @param {string[]} base @param {Record<string, string>} labels By the last part of the address. @param {string} chosen */
export function tabs(base, labels, chosen) {
  const links = Object.entries(labels).map(([part, label]) =>
    h("a", { href: part ? href(...base, part) : href(...base), "aria-current": part === chosen && "page" }, label),
  );
  return h("nav", { class: "tabs", "aria-label": "Sections" }, links);
}
