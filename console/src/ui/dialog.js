// Forms, and the dialogs that hold them.

import { h, replace } from "../core/dom.js";
import { announceChange } from "../core/feed.js";
import { explain, failure, toast } from "./notices.js";
import { actions, button } from "./parts.js";

/** @typedef {Record<string, string>} Values A checkbox that is off has none. */

/**
 * A form that shows why `run` failed, and is not sent twice at once.
 * @param {Child} content @param {Child} buttons @param {(values: Values) => Promise<unknown>} run
 */
export function form(content, buttons, run) {
  const problem = h("div", { class: "region" });
  const element = h("form", {}, content, problem, actions(buttons));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    replace(problem, null);
    const values = /** @type {Values} */ (Object.fromEntries(new FormData(element)));
    await run(values).catch((error) => replace(problem, failure(error)));
    element.ariaBusy = null;
  };
  return element;
}

/**
 * @param {object} options
 * @param {string} options.title
 * @param {Child} options.content
 * @param {string} options.verb
 * @param {boolean} [options.danger]
 * @param {(values: Values) => Promise<string>} options.run Says what it has done.
 */
export function ask({ title, content, verb, danger, run }) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title));
  dialog.onclose = () => dialog.remove();
  // Cancel comes first, so that it has the focus in a question without fields.
  const buttons = [
    button("Cancel", () => dialog.close()),
    h("button", { class: danger ? "primary danger" : "primary" }, verb),
  ];
  const finish = async (/** @type {Values} */ values) => {
    try {
      toast(await run(values));
      dialog.close();
    } catch (error) {
      if (dialog.open) throw error;
      toast(explain(error), "bad");
    } finally {
      announceChange();
    }
  };
  dialog.append(form(content, buttons, finish));
  document.body.appendChild(dialog).showModal();
}

/**
 * A button for something that cannot be undone, which asks first.
 * @param {string} verb
 * @param {string} subject Such as `queue orders`.
 * @param {string} consequence
 * @param {() => Promise<unknown>} run
 * @param {string} [style]
 */
export function destructive(verb, subject, consequence, run, style = "small") {
  const question = { title: `${verb} ${subject}?`, content: h("p", {}, consequence), verb, danger: true };
  const done = `${verb.replace(/e?$/, "ed")} ${subject}.`;
  return button(verb, () => ask({ ...question, run: () => run().then(() => done) }), `${style} danger`);
}
