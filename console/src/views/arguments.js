// The arguments that a queue obeys, and changing them in place.

import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { bytes, duration, words } from "../core/format.js";
import { showValue } from "../core/values.js";
import { ask } from "../ui/dialog.js";
import { pairsField } from "../ui/fields.js";
import { empty } from "../ui/notices.js";
import { badges, button, card, code, link, muted } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** With `x-` before it, each is also an argument. */
export const POLICY_KEYS = [
  "message-ttl",
  "expires",
  "max-length",
  "max-length-bytes",
  "overflow",
  "dead-letter-exchange",
  "dead-letter-routing-key",
  "dead-letter-strategy",
  "delivery-limit",
  "delayed-retry-type",
  "delayed-retry-min",
  "delayed-retry-max",
  "consumer-timeout",
  "max-age",
];

export const ARGUMENT_NAMES = [...POLICY_KEYS, "max-priority", "message-deduplication"].map((key) => `x-${key}`);

/** @param {Argument} argument */
function origin({ origin, policy, declared }) {
  if (!policy) return "declared";
  return badges(
    link(`${words(origin)} ${policy}`, "policies"),
    declared !== null && muted(`overrides the declared ${showValue(declared)}`),
  );
}

/** @param {Argument} argument */
function amount({ name, value }) {
  const format = /-bytes$/.test(name) ? bytes : /-(ttl|expires|timeout|retry-min|retry-max)$/.test(name) && duration;
  return badges(
    code(showValue(value)),
    format && typeof value === "number" && value >= 1000 && muted(`(${format(value)})`),
  );
}

/** @type {Column<Argument>[]} */
const COLUMNS = [
  { title: "Argument", cell: ({ name }) => code(name) },
  { title: "Value", cell: amount },
  { title: "Origin", cell: origin },
];

/** @param {Named} queue */
async function change({ vhost, name }) {
  /** @type {Table} */
  const initial = (await get(path`queues/${vhost}/${name}`)).arguments;
  delete initial["x-queue-type"];
  const declared = pairsField("Declared arguments", "argument", { known: ARGUMENT_NAMES, initial });
  const warning =
    "Clients must declare the queue with the new arguments from now on. A lower limit can drop messages at once.";
  ask({
    title: `Change the arguments of ${name}`,
    content: [declared.element, h("p", { class: "notice warn" }, warning)],
    verb: "Change",
    async run() {
      const wanted = { ...Object.fromEntries(Object.keys(initial).map((key) => [key, null])), ...declared.read() };
      // What is left alone keeps its AMQP type, which JSON does not tell.
      const changes = Object.entries(wanted).filter(([key, value]) => showValue(value) !== showValue(initial[key]));
      await send("PATCH", path`queues/${vhost}/${name}/arguments`, Object.fromEntries(changes));
      return `Changed the arguments of ${name}.`;
    },
  });
}

/** @param {Named} queue */
export function argumentsCard(queue) {
  /** @type {Feed<Argument[]>} */
  const feed = new Feed(() => get(path`queues/${queue.vhost}/${queue.name}/arguments`));
  const none = empty("No arguments", "The queue was declared without any, and no policy gives it one.");
  return card(
    "Arguments in effect",
    feed.show((all) => table(COLUMNS, all, none)),
    button("Change arguments", () => change(queue)),
  );
}
