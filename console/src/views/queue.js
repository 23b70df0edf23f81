import { go } from "../core/address.js";
import { get, path, send } from "../core/api.js";
import { Feed } from "../core/feed.js";
import { bytes, count, counted, nodeName } from "../core/format.js";
import { trafficCharts } from "../ui/chart.js";
import { destructive } from "../ui/dialog.js";
import { empty } from "../ui/notices.js";
import { badge, badges, button, card, columns, facts, heading, link, tabs, tiles } from "../ui/parts.js";
import { argumentsCard } from "./arguments.js";
import { queueBindings } from "./bindings.js";
import { consumersTable, groupsCard } from "./consumers.js";
import { messagesCard } from "./messages.js";
import { publish } from "./publish.js";
import { kindOf } from "./queues.js";

const TABS = {
  "": "Overview",
  messages: "Messages",
  consumers: "Consumers",
  bindings: "Bindings",
  arguments: "Arguments",
};

/** @param {Queue} queue */
function controls({ vhost, name, type, messages, messages_ready, exclusive }) {
  const [subject, target] = [`queue ${name}`, path`queues/${vhost}/${name}`];
  const loss = (/** @type {number | undefined} */ many) =>
    `${many === undefined ? "Its messages" : counted(many, "message")} will be lost for good.`;
  const remove = () => send("DELETE", target).then(() => go("queues"));
  const purge = () => send("DELETE", `${target}/contents`);
  return [
    button("Publish", () => publish(vhost, "", name), "primary"),
    !exclusive &&
      type !== "stream" &&
      destructive("Purge", subject, `${loss(messages_ready)} Those that consumers hold stay.`, purge, ""),
    !exclusive && destructive("Delete", subject, `${loss(messages)} Its consumers are cancelled.`, remove, ""),
  ];
}

/** @param {Queue} queue */
function traits(queue) {
  const { state, auto_delete, policy, operator_policy } = queue;
  const policies = [policy, operator_policy].map((name) => name && badge(`policy ${name}`, "accent"));
  return badges(
    badge(state, state === "running" ? "good" : "bad"),
    badge(kindOf(queue)),
    auto_delete && badge("auto-delete"),
    policies,
  );
}

/** @param {Queue} queue */
function figures(queue) {
  return tiles([
    ["Ready", count(queue.messages_ready)],
    ["Unacknowledged", count(queue.messages_unacknowledged)],
    ["Backing off", count(queue.messages_delayed)],
    ["Size of ready", bytes(queue.message_bytes_ready)],
    ["Consumers", count(queue.consumers)],
  ]);
}

/** @param {Queue} queue */
function details({ leader, members, online, durable, dead_letters: dead }) {
  const copies = members.map((node) =>
    online.includes(node) ? badge(nodeName(node)) : badge(`${nodeName(node)} is down`, "bad"),
  );
  return columns(
    card(
      "Placement",
      facts({ Leader: leader ? nodeName(leader) : "none", Copies: badges(copies), Durable: durable ? "yes" : "no" }),
    ),
    card(
      "Dead letters",
      facts({
        "Held here": count(dead?.held),
        "Waiting to enter": count(dead?.waiting),
        "Routed nowhere": count(dead?.dropped),
        "Dropped in a cycle": count(dead?.cyclic),
      }),
    ),
  );
}

/** @param {string} vhost @param {string} name */
export function queueView(vhost, name, tab = "") {
  /** @type {Feed<Queue>} */
  const queue = new Feed(() => get(path`queues/${vhost}/${name}`));
  /** @type {Map<string, () => Child>} */
  const contents = new Map(
    Object.entries({
      "": () => [
        queue.show(figures),
        trafficCharts(JSON.stringify([vhost, name]), queue, (data) => data),
        queue.part(details),
      ],
      messages: () => messagesCard({ vhost, name }, queue),
      consumers: () => [
        card(
          "Consumers",
          queue.show((data) => consumersTable(data.consumer_details, "channel")),
        ),
        groupsCard({ vhost, name }, queue),
      ],
      bindings: () => queueBindings({ vhost, name }),
      arguments: () => argumentsCard({ vhost, name }),
    }),
  );
  return [
    heading(name, {
      above: [link("Queues", "queues"), ` in ${vhost}`],
      below: queue.part(traits),
      tools: queue.part(controls),
    }),
    tabs(["queues", vhost, name], TABS, tab),
    contents.get(tab)?.() ?? empty("There is no such page"),
  ];
}
