// Lists of bindings, and making and removing them.

import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { ask, destructive } from "../ui/dialog.js";
import { field, nameField, options, pairsField, text } from "../ui/fields.js";
import { list } from "../ui/list.js";
import {
  actions,
  badge,
  badges,
  button,
  card,
  code,
  exchangeLink,
  exchangeName,
  muted,
  pairs,
  queueLink,
} from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @param {string} vhost @param {Step} ends */
const between = (vhost, { source, destination_type, destination }) =>
  path`bindings/${vhost}/e/${source}/${destination_type[0]}/${destination}`;

/** @param {Binding} binding */
function unbind(binding) {
  const { vhost, source, destination, routing_key, properties_key } = binding;
  if (!source) return actions(muted("built in"));
  const consequence = `${source} will no longer route to ${destination} by the key "${routing_key}".`;
  return actions(
    destructive("Remove", "the binding", consequence, async () =>
      send("DELETE", between(vhost, binding) + path`/${properties_key}`),
    ),
  );
}

/** @param {Binding} binding */
function target({ vhost, destination, destination_type }) {
  return destination_type === "queue"
    ? queueLink(vhost, destination)
    : badges(exchangeLink(vhost, destination), badge("exchange"));
}

/** @type {Column<Binding>[]} */
const TERMS = [
  { title: "Routing key", cell: (binding) => code(binding.routing_key), sort: "routing_key" },
  { title: "Arguments", cell: (binding) => pairs(binding.arguments), minor: true },
  { title: "", cell: unbind },
];
/** @type {Column<Binding>[]} */
const INBOUND = [{ title: "From", cell: ({ vhost, source }) => exchangeLink(vhost, source), sort: "source" }, ...TERMS];
/** @type {Column<Binding>[]} */
const OUTBOUND = [{ title: "To", cell: target, sort: "destination" }, ...TERMS];

/** @param {string} vhost @param {string} title @param {Child} fields For the ends that are not `known`. @param {Partial<Step>} known */
function bind(vhost, title, fields, known) {
  const extras = pairsField("Arguments", "argument", { known: ["x-match"] });
  const key = text(
    "Routing key",
    "routing_key",
    {},
    "On a topic exchange, * stands for one word and # for any number.",
  );
  ask({
    title,
    content: [fields, key, extras.element],
    verb: "Bind",
    async run({ routing_key, source, destination, destination_type }) {
      const ends = { source, destination, destination_type, ...known };
      await send("POST", between(vhost, ends), { routing_key, arguments: extras.read() });
      return `Bound ${ends.destination} to ${ends.source}.`;
    },
  });
}

/** @param {Named} queue */
export function queueBindings({ vhost, name }) {
  const add = () =>
    bind(
      vhost,
      `Bind ${name}`,
      nameField("From exchange", "source", () => path`exchanges/${vhost}`),
      { destination: name, destination_type: "queue" },
    );
  const target = () => path`queues/${vhost}/${name}/bindings`;
  return list({
    title: "Bindings",
    noun: "routing keys",
    target,
    columns: INBOUND,
    hint: null,
    tools: button("New binding", add),
  });
}

/** @param {Named} exchange */
export function exchangeBindings({ vhost, name }) {
  const add = () => {
    const kind = h("select", { name: "destination_type" }, options({ queue: "Queue", exchange: "Exchange" }));
    const fields = [nameField("To", "destination", () => path`${`${kind.value}s`}/${vhost}`), field("Kind", kind)];
    bind(vhost, `Bind to ${name}`, fields, { source: name });
  };
  const below = () => path`exchanges/${vhost}/${exchangeName(name)}/bindings`;
  /** @type {Feed<Page<Binding>>} */
  const inbound = new Feed(() => get(`${below()}/destination`, { page: "1", page_size: "500" }));
  const [hint, tools] = [
    "Messages that are published here reach no queue until one is bound.",
    !!name && button("New binding", add),
  ];
  return [
    list({
      title: "Bindings",
      noun: "routing keys",
      target: () => `${below()}/source`,
      columns: OUTBOUND,
      hint,
      tools,
    }),
    inbound.part(({ items }) => items.length > 0 && card("Bound to other exchanges", table(INBOUND, items, null))),
  ];
}
