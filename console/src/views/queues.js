import { go } from "../core/address.js";
import { path, refuseExisting, send } from "../core/api.js";
import { count, rate, rateOf } from "../core/format.js";
import { ask } from "../ui/dialog.js";
import { choice, pairsField, text, vhostField } from "../ui/fields.js";
import { list, VHOST_COLUMN } from "../ui/list.js";
import { badge, badges, button, heading, muted, queueLink } from "../ui/parts.js";
import { ARGUMENT_NAMES } from "./arguments.js";

/** A queue that was declared without a type calls itself classic, however many copies it has. @param {Queue} queue */
export function kindOf({ type, durable, exclusive, members }) {
  if (type !== "classic") return type;
  if (exclusive) return "exclusive";
  if (!durable) return "transient";
  return members.length > 1 ? "replicated" : "durable";
}

/** @param {string} title @param {string} sort @param {(queue: Queue) => string} figure @returns {Column<Queue>} */
function numeric(title, sort, figure, minor = true) {
  const cell = (/** @type {Queue} */ queue) => (/[1-9]/.test(figure(queue)) ? figure(queue) : muted(figure(queue)));
  return { title, sort, cell, numeric: true, minor };
}

/** @param {string} title @param {string} counter */
const rateColumn = (title, counter) =>
  numeric(title, `message_stats.${counter}_details.rate`, (queue) => rate(rateOf(queue.message_stats, counter)));

/** @type {Column<Queue>[]} */
export const QUEUE_COLUMNS = [
  {
    title: "Name",
    cell: (queue) => badges(queueLink(queue.vhost, queue.name), queue.state === "down" && badge("down", "bad")),
    sort: "name",
  },
  VHOST_COLUMN,
  { title: "Kind", cell: (queue) => badge(kindOf(queue)), minor: true },
  numeric("Ready", "messages_ready", (queue) => count(queue.messages_ready)),
  numeric("Unacked", "messages_unacknowledged", (queue) => count(queue.messages_unacknowledged)),
  numeric("Total", "messages", (queue) => count(queue.messages), false),
  numeric("Consumers", "consumers", (queue) => count(queue.consumers), false),
  rateColumn("In", "publish"),
  rateColumn("Out", "deliver_get"),
];

const KINDS = {
  "": "Durable, of the vhost's default type",
  quorum: "Quorum: replicated",
  classic: "Classic: one copy",
  stream: "Stream: keeps what was read",
  transient: "Transient: lost with its node",
};

function declare() {
  const extras = pairsField("Arguments", "argument", { known: [...ARGUMENT_NAMES, "x-single-active-consumer"] });
  ask({
    title: "New queue",
    content: [text("Name", "name", { required: true }), vhostField(), choice("Kind", "kind", KINDS), extras.element],
    verb: "Declare",
    async run({ name, vhost, kind }) {
      const [target, durable] = [path`queues/${vhost}/${name}`, kind !== "transient"];
      await refuseExisting(target, `Queue ${name}`);
      await send("PUT", target, {
        durable,
        arguments: { ...extras.read(), ...(kind && durable && { "x-queue-type": kind }) },
      });
      go("queues", vhost, name);
      return `Declared queue ${name}.`;
    },
  });
}

export function queuesView() {
  const hint = "Your applications declare theirs, or you can add one with New queue.";
  return [
    heading("Queues", { tools: button("New queue", declare, "primary") }),
    list({
      noun: "queues",
      target: () => "queues",
      inVhost: (vhost) => path`queues/${vhost}`,
      columns: QUEUE_COLUMNS,
      hint,
    }),
  ];
}
