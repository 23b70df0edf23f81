// A list that the API searches, sorts and pages, so that its length does not matter. Its state is in the address.

import { parameter, setParameters } from "../core/address.js";
import { ApiError, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { count } from "../core/format.js";
import { vhostSelect } from "./fields.js";
import { empty } from "./notices.js";
import { actions, muted } from "./parts.js";
import { table } from "./table.js";

const PAGE_SIZE = 50;
const TYPING_MILLIS = 150;

/** @type {Column<{ vhost: string }>} */
export const VHOST_COLUMN = { title: "Vhost", cell: (row) => muted(row.vhost), sort: "vhost", minor: true };

/** @param {string} target @returns {Promise<Page<any>>} */
async function loadPage(target) {
  const query = {
    page: parameter("page") || "1",
    page_size: String(PAGE_SIZE),
    name: parameter("search"),
    use_regex: parameter("regex"),
    sort: parameter("sort"),
    sort_reverse: parameter("reverse"),
  };
  // The list may have shrunk.
  return get(target, query).catch((error) =>
    error instanceof ApiError && error.kind === "page_out_of_range"
      ? get(target, { ...query, page: "1" })
      : Promise.reject(error),
  );
}

/** @param {Page<unknown>} page @param {(changes: Record<string, string>) => void} change */
function pager({ page, page_count, filtered_count, items }, change) {
  if (page_count <= 1) return null;
  /** @param {string} label @param {number} to */
  const turn = (label, to) =>
    h(
      "button",
      { type: "button", disabled: to < 1 || to > page_count, onclick: () => change({ page: String(to) }) },
      label,
    );
  const before = (page - 1) * PAGE_SIZE;
  const span = `${count(before + 1)} to ${count(before + items.length)} of ${count(filtered_count)}`;
  return h("footer", {}, muted(span), actions(turn("Previous", page - 1), turn("Next", page + 1)));
}

/**
 * @template Row
 * @param {object} options
 * @param {string} options.noun In the plural.
 * @param {() => string} options.target
 * @param {(vhost: string) => string} [options.inVhost] Offers the choice of a vhost.
 * @param {Column<Row>[]} options.columns
 * @param {Child} options.hint What to do about an empty list.
 * @param {string} [options.title]
 * @param {Child} [options.tools]
 */
export function list({ noun, target, inVhost, columns, hint, title, tools }) {
  /** @type {Feed<Page<Row>>} */
  const feed = new Feed(() => loadPage(inVhost && parameter("vhost") ? inVhost(parameter("vhost")) : target()));
  let typing = 0;
  /** @param {Record<string, string>} changes */
  const change = (changes, delay = 0) => {
    setParameters({ page: "", ...changes });
    clearTimeout(typing);
    typing = setTimeout(() => feed.refresh(), delay);
  };

  const search = h("input", {
    type: "search",
    placeholder: `Search ${noun}`,
    "aria-label": `Search ${noun}`,
    value: parameter("search"),
  });
  search.oninput = () => change({ search: search.value }, TYPING_MILLIS);
  const regex = h("input", { type: "checkbox", checked: !!parameter("regex") });
  regex.onchange = () => change({ regex: regex.checked ? "true" : "" });
  const vhost =
    inVhost &&
    vhostSelect({ "aria-label": "Vhost", onchange: (event) => change({ vhost: event.target.value }) }, "All vhosts");
  const total = feed.part(({ filtered_count: found, total_count: all }) =>
    h("span", { class: "muted total" }, found < all ? `${count(found)} of ${count(all)}` : `${count(all)} in all`),
  );

  const rows = feed.show((page) => {
    const nothing = page.total_count ? empty(`No ${noun} match`, "Try a shorter search.") : empty(`No ${noun}`, hint);
    const sorted = table(columns, page.items, nothing, {
      by: parameter("sort"),
      reverse: !!parameter("reverse"),
      choose: (sort, reverse) => change({ sort, reverse: reverse ? "true" : "" }),
    });
    return [sorted, pager(page, change)];
  });
  const toolbar = h("div", { class: "toolbar" }, search, h("label", { class: "check" }, regex, "Regex"), vhost, total);
  const head = title && h("header", {}, h("h2", {}, title), actions(tools));
  return h("section", { class: "card", "aria-label": title }, head, toolbar, rows);
}
