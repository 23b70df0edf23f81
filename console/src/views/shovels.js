import { path, refuseExisting, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, nodeName } from "../core/format.js";
import { may } from "../core/session.js";
import { ask, destructive } from "../ui/dialog.js";
import { choice, pairsField, text, vhostField } from "../ui/fields.js";
import { list, VHOST_COLUMN } from "../ui/list.js";
import { actions, badge, button, heading, muted } from "../ui/parts.js";

const OPTIONS = ["src-exchange-key", "dest-exchange-key", "src-prefetch-count", "src-delete-after", "reconnect-delay"];

/** @param {string} [uri] @param {string} [queue] @param {string} [exchange] */
function end(uri, queue, exchange) {
  return [queue ?? (exchange === undefined ? "as published" : `exchange ${exchange}`), h("div", {}, muted(uri))];
}

/** @param {Shovel} shovel */
function state({ state, reason }) {
  return [
    badge(state, state === "running" ? "good" : state === "terminated" ? "bad" : "warn"),
    reason && h("div", { class: "reason" }, muted(reason)),
  ];
}

/** @param {Shovel} shovel */
function controls({ vhost, name }) {
  const restart = async () => send("DELETE", path`shovels/vhost/${vhost}/${name}/restart`);
  const remove = async () => send("DELETE", path`parameters/shovel/${vhost}/${name}`);
  return actions(
    destructive("Restart", `shovel ${name}`, "Messages that are on their way may arrive twice.", restart),
    may("policymaker") &&
      destructive("Delete", `shovel ${name}`, "It stops. Messages that it has not moved stay at its source.", remove),
  );
}

/** @type {Column<Shovel>[]} */
const COLUMNS = [
  { title: "Name", cell: (shovel) => shovel.name, sort: "name" },
  VHOST_COLUMN,
  { title: "From", cell: (shovel) => end(shovel.src_uri, shovel.src_queue, shovel.src_exchange), minor: true },
  { title: "To", cell: (shovel) => end(shovel.dest_uri, shovel.dest_queue, shovel.dest_exchange), minor: true },
  { title: "State", cell: state, sort: "state" },
  { title: "Node", cell: ({ node }) => node && nodeName(node), minor: true },
  { title: "Moved", cell: (shovel) => count(shovel.forwarded), sort: "forwarded", numeric: true, minor: true },
  { title: "", cell: controls },
];

/** @param {string} legend @param {string} side */
function endFields(legend, side) {
  const uri = text(
    "URI",
    `${side}-uri`,
    { placeholder: "amqp://user:password@host/vhost" },
    "Leave it empty for this cluster and vhost.",
  );
  const what = h(
    "div",
    { class: "beside" },
    choice("Kind", `${side}-kind`, ["queue", "exchange"]),
    text("Queue or exchange", `${side}-name`, { required: true }),
  );
  return h("fieldset", { class: "boxed" }, h("legend", {}, legend), what, uri);
}

function define() {
  const extras = pairsField("Options", "option", { known: OPTIONS });
  ask({
    title: "New shovel",
    content: [
      text("Name", "name", { required: true }),
      vhostField(),
      endFields("From", "src"),
      endFields("To", "dest"),
      extras.element,
    ],
    verb: "Start",
    async run({ name, vhost, ...given }) {
      const [target, value] = [path`parameters/shovel/${vhost}/${name}`, extras.read()];
      for (const side of ["src", "dest"]) {
        value[`${side}-uri`] = given[`${side}-uri`] || `amqp:///${encodeURIComponent(vhost)}`;
        value[`${side}-${given[`${side}-kind`]}`] = given[`${side}-name`];
      }
      await refuseExisting(target, `Shovel ${name}`);
      await send("PUT", target, { value });
      return `Defined shovel ${name}.`;
    },
  });
}

export function shovelsView() {
  const hint = "A shovel keeps moving messages from a queue or an exchange to another, here or on another broker.";
  return [
    heading("Shovels", { tools: may("policymaker") && button("New shovel", define, "primary") }),
    list({
      noun: "shovels",
      target: () => "shovels",
      inVhost: (vhost) => path`shovels/${vhost}`,
      columns: COLUMNS,
      hint,
    }),
  ];
}
