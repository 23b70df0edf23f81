import { go } from "../core/address.js";
import { path, refuseExisting, send } from "../core/api.js";
import { ask } from "../ui/dialog.js";
import { check, choice, pairsField, text, vhostField } from "../ui/fields.js";
import { list, VHOST_COLUMN } from "../ui/list.js";
import { badge, badges, button, exchangeLink, heading, pairs } from "../ui/parts.js";

const TYPES = ["topic", "direct", "fanout", "headers", "x-consistent-hash", "x-modulus-hash", "x-random"];

/** @param {Exchange} exchange */
export function traits({ durable, auto_delete, internal, policy }) {
  return [
    badge(durable ? "durable" : "transient"),
    auto_delete && badge("auto-delete"),
    internal && badge("internal"),
    policy && badge(`policy ${policy}`, "accent"),
  ];
}

/** @type {Column<Exchange>[]} */
const COLUMNS = [
  { title: "Name", cell: ({ vhost, name }) => exchangeLink(vhost, name), sort: "name" },
  { ...VHOST_COLUMN, minor: false },
  { title: "Type", cell: ({ type }) => type, sort: "type" },
  { title: "Features", cell: (exchange) => badges(traits(exchange)), minor: true },
  { title: "Arguments", cell: (exchange) => pairs(exchange.arguments), minor: true },
];

function declare() {
  const extras = pairsField("Arguments", "argument", { known: ["alternate-exchange", "hash-header", "hash-property"] });
  const flags = [
    check("Durable", "durable", true),
    check("Deleted with its last binding", "auto_delete"),
    check("Internal: only exchanges publish to it", "internal"),
  ];
  ask({
    title: "New exchange",
    content: [
      text("Name", "name", { required: true }),
      vhostField(),
      choice("Type", "type", TYPES),
      flags,
      extras.element,
    ],
    verb: "Declare",
    async run({ name, vhost, type, durable, auto_delete, internal }) {
      const target = path`exchanges/${vhost}/${name}`;
      await refuseExisting(target, `Exchange ${name}`);
      await send("PUT", target, {
        type,
        durable: !!durable,
        auto_delete: !!auto_delete,
        internal: !!internal,
        arguments: extras.read(),
      });
      go("exchanges", vhost, name);
      return `Declared exchange ${name}.`;
    },
  });
}

export function exchangesView() {
  const hint = "Your user has no permission in any vhost.";
  return [
    heading("Exchanges", { tools: button("New exchange", declare, "primary") }),
    list({
      noun: "exchanges",
      target: () => "exchanges",
      inVhost: (vhost) => path`exchanges/${vhost}`,
      columns: COLUMNS,
      hint,
    }),
  ];
}
