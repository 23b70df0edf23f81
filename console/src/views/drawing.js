// The bindings of an exchange, and of those that it leads to, drawn as a tree.

import { href } from "../core/address.js";
import { get, path } from "../core/api.js";
import { h, svg } from "../core/dom.js";
import { counted } from "../core/format.js";
import { showValue } from "../core/values.js";
import { exchangeName } from "../ui/parts.js";

const MAX_BINDINGS = 20;
const MAX_EXCHANGES = 10;
const BOX = { width: 176, height: 42 };
const [COLUMN, ROW, BEND, MARGIN] = [BOX.width + 228, 54, 56, 8];

/**
 * @typedef {object} Branch
 * @property {string} name
 * @property {string} kind `queue`, `exchange`, or `more` for what is left out.
 * @property {string} caption
 * @property {string[]} keys Of the bindings that lead here.
 * @property {boolean} [alternate]
 * @property {boolean} [taken] The traced message comes this way.
 * @property {Branch[]} branches
 */

/** @param {Binding} binding */
function keyOf({ routing_key, arguments: terms }) {
  const conditions = Object.entries(terms).map(([name, value]) => `${name}=${showValue(value)}`);
  return [routing_key, ...conditions].filter(Boolean).join(" ");
}

/** Gives an exchange its branches. @param {string} vhost @param {Branch} parent @param {Step[]} steps */
async function grow(vhost, parent, steps) {
  const target = path`exchanges/${vhost}/${exchangeName(parent.name)}`;
  /** @type {[Exchange, Page<Binding>]} */
  const [exchange, page] = await Promise.all([
    get(target),
    get(`${target}/bindings/source`, { page: "1", page_size: String(MAX_BINDINGS) }),
  ]);
  parent.caption = `${exchange.type} exchange`;
  /** @param {Omit<Step, "source">} step */
  const branchFor = ({ destination: name, destination_type: kind, alternate = false }) => {
    const known = parent.branches.find(
      (each) => each.name === name && each.kind === kind && each.alternate === alternate,
    );
    if (!known)
      parent.branches.push({
        name,
        kind,
        alternate,
        caption: kind,
        keys: alternate ? ["if nothing matches"] : [],
        branches: [],
      });
    return known ?? parent.branches[parent.branches.length - 1];
  };
  page.items.forEach((binding) => branchFor(binding).keys.push(keyOf(binding)));
  if (exchange.alternate_exchange)
    branchFor({ destination: exchange.alternate_exchange, destination_type: "exchange", alternate: true });
  // The route may take bindings that are not among the first.
  const taken = steps.filter(({ source }) => source === parent.name).slice(0, 2 * MAX_BINDINGS);
  taken.forEach((step) => (branchFor(step).taken = true));
  const more = page.total_count - page.items.length;
  if (more)
    parent.branches.push({
      name: counted(more, "more binding"),
      kind: "more",
      caption: "in the list",
      keys: [],
      branches: [],
    });
}

/** Each exchange branches out once, so that cycles end. @param {Named} exchange @param {Step[]} steps */
export async function loadBranches({ vhost, name }, steps) {
  /** @type {Branch} */
  const root = { name, kind: "exchange", caption: "", keys: [], taken: true, branches: [] };
  await grow(vhost, root, steps);
  const seen = new Set([name]);
  for (let level = root.branches; level.length; level = level.flatMap(({ branches }) => branches)) {
    const onward = level
      .filter(({ kind }) => kind === "exchange")
      .toSorted((a, b) => Number(!a.taken) - Number(!b.taken));
    const fresh = onward.filter(
      (branch) => seen.size < MAX_EXCHANGES && !seen.has(branch.name) && seen.add(branch.name),
    );
    // An alternate exchange need not exist.
    const growing = fresh.map((branch) =>
      grow(vhost, branch, steps).catch((error) =>
        error.status === 404 ? (branch.caption = "missing exchange") : Promise.reject(error),
      ),
    );
    await Promise.all(growing);
  }
  return root;
}

/** @param {string} text @param {number} most @param {Props} props */
function label(text, most, props) {
  const characters = [...text];
  const shown = characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
  return svg("text", props, shown, shown !== text && svg("title", {}, text));
}

/** @param {string} vhost @param {Branch} root @param {boolean} isTraced */
export function drawing(vhost, root, isTraced) {
  /** @type {SVGElement[]} */
  const shapes = [];
  let [rows, width] = [0, 0];
  const styleOf = (/** @type {Branch} */ { kind, alternate, taken }) =>
    `${kind} ${alternate ? "alternate" : ""} ${isTraced ? (taken ? "taken" : "passed") : ""}`;

  /** @param {Branch} branch @param {number} x @returns {number} The height of its middle. */
  function place(branch, x) {
    const heights = branch.branches.map((child) => place(child, x + COLUMN));
    const y = heights.length ? (heights[0] + heights[heights.length - 1]) / 2 : ROW * (rows++ + 0.5);
    const [from, to] = [x + BOX.width, x + COLUMN];
    width = Math.max(width, from + MARGIN);
    branch.branches.forEach((child, index) => {
      const [end, middle] = [heights[index], from + BEND / 2];
      const line = svg("path", {
        d: `M${from},${y}C${middle},${y} ${middle},${end} ${from + BEND},${end}H${to - 2}m-6,-4l6,4l-6,4`,
      });
      const [first = "", ...others] = child.keys.filter(Boolean);
      const keys = [
        label(first, 22, { x: from + BEND, y: end - 7 }),
        label(others.join(", "), 22, { x: from + BEND, y: end + 15 }),
      ];
      shapes.push(svg("g", { class: `edge ${styleOf(child)}` }, line, keys));
    });
    const target = branch.kind !== "more" && href(`${branch.kind}s`, vhost, exchangeName(branch.name));
    const box = svg("rect", { x, y: y - BOX.height / 2, ...BOX, rx: branch.kind === "queue" ? 4 : BOX.height / 2 });
    const texts = [
      label(branch.name || "(default)", 19, { x: x + 16, y: y - 2 }),
      label(branch.caption, 26, { x: x + 16, y: y + 13, class: "caption" }),
    ];
    shapes.push(svg("a", { href: target, class: `box ${styleOf(branch)}` }, box, texts));
    return y;
  }

  place(root, MARGIN);
  const frame = { width, height: rows * ROW, role: "group", "aria-label": "Drawing of the bindings" };
  return h("div", { class: "scroller drawing" }, svg("svg", frame, shapes));
}
