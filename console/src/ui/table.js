import { h } from "../core/dom.js";

/** @typedef {{ by: string, reverse: boolean, choose: (by: string, reverse: boolean) => void }} Sorting */

/** @param {Column<any>} column */
const styleOf = ({ numeric, minor }) => [numeric && "numeric", minor && "minor"].filter(Boolean).join(" ") || null;

/** @param {Column<any>} column @param {Sorting} [sorting] */
function header(column, sorting) {
  const { title, sort, numeric } = column;
  const props = { scope: "col", class: styleOf(column) };
  if (!sorting || !sort) return h("th", props, title || h("span", { class: "unseen" }, "Actions"));
  const isChosen = sorting.by === sort;
  // Of figures, the largest are wanted first.
  const onclick = () => sorting.choose(sort, isChosen ? !sorting.reverse : !!numeric);
  const order = isChosen && (sorting.reverse ? "descending" : "ascending");
  return h("th", { ...props, "aria-sort": order }, h("button", { type: "button", onclick }, title));
}

/** @template Row @param {Column<Row>[]} columns @param {Row[]} rows @param {Child} whenEmpty @param {Sorting} [sorting] */
export function table(columns, rows, whenEmpty, sorting) {
  if (!rows.length) return whenEmpty;
  const head = h(
    "tr",
    {},
    columns.map((column) => header(column, sorting)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map((column) => h("td", { class: styleOf(column) }, column.cell(row))),
    ),
  );
  return h("div", { class: "scroller" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}
