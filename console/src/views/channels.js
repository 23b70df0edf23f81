import { get, path } from "../core/api.js";
import { Feed } from "../core/feed.js";
import { count, nodeName } from "../core/format.js";
import { list, VHOST_COLUMN } from "../ui/list.js";
import { badge, badges, card, facts, heading, link, tiles } from "../ui/parts.js";
import { consumersTable } from "./consumers.js";

/** @param {Channel} channel */
const mode = ({ confirm, transactional }) =>
  badges(confirm && badge("confirms"), transactional && badge("transactions"));

/** @param {Channel} channel */
const prefetch = ({ prefetch_count }) => (prefetch_count ? count(prefetch_count) : "unlimited");

/** @type {Column<Channel>[]} */
export const CHANNEL_COLUMNS = [
  { title: "Channel", cell: ({ name }) => link(name, "channels", name), sort: "name" },
  VHOST_COLUMN,
  { title: "User", cell: (channel) => channel.user, sort: "user", minor: true },
  { title: "Mode", cell: mode, minor: true },
  {
    title: "Consumers",
    cell: (channel) => count(channel.consumer_count),
    sort: "consumer_count",
    numeric: true,
    minor: true,
  },
  { title: "Prefetch", cell: prefetch, sort: "prefetch_count", numeric: true, minor: true },
  {
    title: "Unacked",
    cell: (channel) => count(channel.messages_unacknowledged),
    sort: "messages_unacknowledged",
    numeric: true,
  },
  {
    title: "Unconfirmed",
    cell: (channel) => count(channel.messages_unconfirmed),
    sort: "messages_unconfirmed",
    numeric: true,
    minor: true,
  },
];

export function channelsView() {
  const hint = "They appear here when a connection opens one.";
  return [
    heading("Channels"),
    list({
      noun: "channels",
      target: () => "channels",
      inVhost: (vhost) => path`vhosts/${vhost}/channels`,
      columns: CHANNEL_COLUMNS,
      hint,
    }),
  ];
}

/** @param {Channel} channel */
function details(channel) {
  const {
    connection_details: { name },
    user,
    vhost,
    node,
  } = channel;
  return [
    tiles([
      ["Unacknowledged", count(channel.messages_unacknowledged)],
      ["Unconfirmed", count(channel.messages_unconfirmed)],
      ["Prefetch", prefetch(channel)],
    ]),
    card(
      "Details",
      facts({ Connection: link(name, "connections", name), User: user, Vhost: vhost, Node: nodeName(node) }),
    ),
    card("Consumers", consumersTable(channel.consumer_details, "queue")),
  ];
}

/** @param {string} name */
export function channelView(name) {
  /** @type {Feed<Channel>} */
  const feed = new Feed(() => get(path`channels/${name}`));
  return [heading(name, { above: link("Channels", "channels"), below: feed.part(mode) }), feed.show(details)];
}
