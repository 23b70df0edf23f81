// One stored message: a line, which opens to all that it holds.

import { h } from "../core/dom.js";
import { bytes, moment, words } from "../core/format.js";
import { showValue } from "../core/values.js";
import { actions, badge, badges, button, code, facts, muted } from "../ui/parts.js";
import { formatJson, readPayload, showPayload } from "../ui/payload.js";

const PREVIEW_LENGTH = 200;

/** Its last death, if it is a dead letter. Any publisher may have written the header. @param {Message} message */
export function deathOf({ properties }) {
  const deaths = properties.headers?.["x-death"];
  const { reason, queue } = (Array.isArray(deaths) && deaths[0]) || {};
  return typeof reason === "string" && typeof queue === "string" ? `${words(reason)} in ${queue}` : null;
}

/** @param {Table} table */
export function values(table) {
  const show = (/** @type {unknown} */ value) =>
    value instanceof Object ? h("pre", {}, formatJson(JSON.stringify(value))) : code(showValue(value));
  return facts(Object.fromEntries(Object.entries(table).map(([name, value]) => [name, show(value)])));
}

/** @param {Message} message @param {ReturnType<typeof readPayload>} body @param {(() => Promise<void>) | undefined} save */
function contents(message, body, save) {
  const { headers = {}, ...properties } = message.properties;
  const when = (/** @type {number | null | undefined} */ millis) => !!millis && moment(millis);
  const envelope = facts({
    Exchange: message.exchange || "(default)",
    "Routing key": code(message.routing_key),
    Returned: !!message.delivery_count && `${message.delivery_count} times`,
    Stored: when(message.stored_at),
    Expires: when(message.expires_at),
    Due: when(message.due_at),
  });
  /** @param {string} title @param {Table} table */
  const group = (title, table) => Object.keys(table).length > 0 && [h("h3", {}, title), values(table)];
  const cut = body.bytes.length < message.payload_bytes && muted(`These are the first ${bytes(body.bytes.length)}.`);
  return h(
    "div",
    { class: "contents" },
    h("div", {}, h("h3", {}, "Body"), showPayload(body), actions(cut, save && button("Download body", save, "small"))),
    h("div", {}, h("h3", {}, "Delivery"), envelope, group("Properties", properties), group("Headers", headers)),
  );
}

/** @param {Message} message @param {() => Promise<void>} [save] */
export function messageDetails(message, save) {
  const [body, death] = [readPayload(message), deathOf(message)];
  const summary = h(
    "summary",
    {},
    message.id !== undefined && muted(`#${message.id}`),
    h("strong", {}, message.routing_key),
    h("code", { class: "preview" }, body.text === null ? "(binary)" : body.text.slice(0, PREVIEW_LENGTH)),
    badges(
      death && badge(death, "warn"),
      message.redelivered && badge("redelivered"),
      !!message.due_at && badge(`due ${moment(message.due_at)}`),
    ),
    muted(bytes(message.payload_bytes)),
  );
  const details = h("details", {}, summary);
  summary.addEventListener("click", () => details.append(contents(message, body, save)), { once: true });
  return details;
}
