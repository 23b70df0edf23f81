import { go } from "../core/address.js";
import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { bytes, count, moment, nodeName } from "../core/format.js";
import { may, user } from "../core/session.js";
import { ratesChart } from "../ui/chart.js";
import { destructive } from "../ui/dialog.js";
import { list, VHOST_COLUMN } from "../ui/list.js";
import { badge, badges, card, columns, facts, heading, link, muted } from "../ui/parts.js";
import { CHANNEL_COLUMNS } from "./channels.js";
import { values } from "./message.js";

/** @param {Connection} connection */
const state = ({ state }) => badge(state, state === "running" ? "good" : "bad");

/** @param {Connection} connection */
function title({ name, user_provided_name: own }) {
  return [link(name, "connections", name), own && h("div", {}, muted(own))];
}

/** @type {Column<Connection>[]} */
const COLUMNS = [
  { title: "Connection", cell: title, sort: "name" },
  VHOST_COLUMN,
  { title: "User", cell: (connection) => connection.user, sort: "user" },
  {
    title: "Protocol",
    cell: ({ protocol, ssl_protocol }) => badges(badge(protocol), ssl_protocol && badge("TLS")),
    sort: "protocol",
    minor: true,
  },
  { title: "State", cell: state, sort: "state" },
  { title: "Channels", cell: (connection) => count(connection.channels), sort: "channels", numeric: true, minor: true },
  {
    title: "In",
    cell: (connection) => `${bytes(connection.recv_oct_details.rate)}/s`,
    sort: "recv_oct_details.rate",
    numeric: true,
    minor: true,
  },
  {
    title: "Out",
    cell: (connection) => `${bytes(connection.send_oct_details.rate)}/s`,
    sort: "send_oct_details.rate",
    numeric: true,
    minor: true,
  },
];

export function connectionsView() {
  const hint = may("monitoring")
    ? "Applications appear here when they connect."
    : "You see only those of your own user.";
  return [
    heading("Connections"),
    list({
      noun: "connections",
      target: () => "connections",
      inVhost: (vhost) => path`vhosts/${vhost}/connections`,
      columns: COLUMNS,
      hint,
    }),
  ];
}

/** @param {Connection} connection */
function details(connection) {
  return facts({
    Name: connection.user_provided_name,
    User: `${connection.user}, by ${connection.auth_mechanism}`,
    Vhost: connection.vhost,
    Node: nodeName(connection.node),
    Since: moment(connection.connected_at),
    Heartbeat: connection.timeout ? `${connection.timeout} s` : "none",
    TLS: connection.ssl_protocol ?? "no",
    Certificate: connection.peer_cert_subject,
  });
}

/** @param {string} name */
export function connectionView(name) {
  /** @type {Feed<Connection>} */
  const feed = new Feed(() => get(path`connections/${name}`));
  const close = () => send("DELETE", path`connections/${name}`).then(() => go("connections"));
  const consequence = "The messages that it holds are requeued, and its exclusive queues are deleted.";
  const tools = feed.part(
    (connection) =>
      (may("administrator") || connection.user === user?.name) &&
      destructive("Close", "the connection", consequence, close, ""),
  );
  const below = feed.part((connection) => badges(state(connection), badge(connection.protocol)));
  return [
    heading(name, { above: link("Connections", "connections"), below, tools }),
    columns(card("Details", feed.show(details)), ratesChart(name, feed)),
    list({
      title: "Channels",
      noun: "channels",
      target: () => path`connections/${name}/channels`,
      columns: CHANNEL_COLUMNS,
      hint: "The client has opened none.",
    }),
    feed.part(({ client_properties: said }) => Object.keys(said).length > 0 && card("Client properties", values(said))),
  ];
}
