// The controls of forms.

import { parameter } from "../core/address.js";
import { get } from "../core/api.js";
import { h, replace } from "../core/dom.js";
import { parseValue, showValue } from "../core/values.js";

const SUGGESTIONS = 20;
let lastId = 0;
const newId = () => `field-${++lastId}`;

/** @param {string} label @param {HTMLElement} control @param {Child} [hint] */
export function field(label, control, hint) {
  control.id = newId();
  const note = hint ? h("small", { id: newId() }, hint) : null;
  if (note) control.setAttribute("aria-describedby", note.id);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, note);
}

/** @param {Props} [props] */
export const input = (props) =>
  h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });

/** @param {string} label @param {string} name @param {Props} [props] @param {Child} [hint] */
export const text = (label, name, props, hint) => field(label, input({ name, ...props }), hint);

/** @param {string} label @param {string} name @param {boolean} [checked] */
export const check = (label, name, checked) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", name, checked }), label);

/** @param {string[] | Record<string, string>} choices Values, or labels by value. @param {string} [chosen] */
export function options(choices, chosen) {
  const labelled = Array.isArray(choices) ? choices.map((value) => [value, value]) : Object.entries(choices);
  return labelled.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
}

/** @param {string} label @param {string} name @param {string[] | Record<string, string>} choices @param {string} [chosen] */
export const choice = (label, name, choices, chosen) => field(label, h("select", { name }, options(choices, chosen)));

/** @returns {Promise<string[]>} */
export async function vhostNames() {
  /** @type {Vhost[]} */
  const vhosts = await get("vhosts", { columns: "name", disable_stats: "true" });
  return vhosts.map(({ name }) => name);
}

/** It begins at the vhost of the address. @param {Props} props @param {string} [everyLabel] Offers all at once. */
export function vhostSelect(props, everyLabel) {
  const [select, chosen] = [h("select", props), parameter("vhost")];
  /** @param {string[]} names */
  const offer = (names) =>
    replace(select, [everyLabel && h("option", { value: "" }, everyLabel), options(names, chosen)]);
  offer(chosen ? [chosen] : []);
  // Whatever keeps this from loading also fails the view's own request, which says so.
  vhostNames().then(offer, () => {});
  return select;
}

export const vhostField = () => field("Vhost", vhostSelect({ name: "vhost", required: true }));

/** A name, with suggestions from a list of the API. @param {string} label @param {string} name @param {() => string} target */
export function nameField(label, name, target) {
  const suggestions = h("datalist", { id: newId() });
  const control = input({ name, required: true, list: suggestions.id });
  control.onfocus = control.oninput = async () => {
    const typed = control.value;
    const query = { page: "1", page_size: String(SUGGESTIONS), name: typed, columns: "name", disable_stats: "true" };
    /** @type {{ items: Named[] }} */
    const { items } = await get(target(), query).catch(() => ({ items: [] }));
    if (typed === control.value) replace(suggestions, options(items.map((item) => item.name).filter(Boolean)));
  };
  return [field(label, control), suggestions];
}

/**
 * Rows of names and values. `texts` gives them as typed, and `read` as the values that they stand for.
 * @param {string} legend @param {string} noun @param {{ known?: string[], initial?: Table, hint?: string }} [more]
 */
export function pairsField(legend, noun, { known = [], initial = {}, hint } = {}) {
  const [rows, suggestions] = [h("div", { class: "pairs" }), h("datalist", { id: newId() }, options(known))];
  const addRow = (name = "", value = "") => {
    const first = input({ value: name, list: suggestions.id, placeholder: "Name", "aria-label": `Name of ${noun}` });
    const second = input({ value, placeholder: "Value", "aria-label": `Value of ${noun}` });
    const remove = h("button", { type: "button", class: "quiet", "aria-label": `Remove ${noun}` }, "×");
    const row = rows.appendChild(h("div", {}, first, second, remove));
    remove.onclick = () => {
      row.remove();
      add.focus();
    };
    return first;
  };
  const add = h("button", { type: "button", class: "small", onclick: () => addRow().focus() }, `Add ${noun}`);
  Object.entries(initial).forEach(([name, value]) => addRow(name, showValue(value)));

  const texts = () => {
    const typed = [...rows.children].map((row) => [...row.querySelectorAll("input")].map(({ value }) => value));
    if (typed.some(([name, value]) => value && !name)) throw new Error(`Each ${noun} needs a name.`);
    return typed.filter(([name]) => name);
  };
  const note = hint ?? 'A value is read as JSON if it can be: 5 is a number, and "5" is text.';
  return {
    element: h(
      "fieldset",
      {},
      h("legend", {}, legend),
      rows,
      add,
      h("small", { class: "pairs-hint" }, note),
      suggestions,
    ),
    texts,
    /** @returns {Table} */
    read: () => Object.fromEntries(texts().map(([name, value]) => [name, parseValue(value)])),
  };
}
