// The console's sections, in the order of the menu.

import { channelsView, channelView } from "./views/channels.js";
import { clusterView } from "./views/cluster.js";
import { connectionsView, connectionView } from "./views/connections.js";
import { definitionsView } from "./views/definitions.js";
import { exchangeView } from "./views/exchange.js";
import { exchangesView } from "./views/exchanges.js";
import { delayedView } from "./views/messages.js";
import { overviewView } from "./views/overview.js";
import { policiesView } from "./views/policies.js";
import { queueView } from "./views/queue.js";
import { queuesView } from "./views/queues.js";
import { shovelsView } from "./views/shovels.js";
import { usersView, userView } from "./views/users.js";
import { vhostsView, vhostView } from "./views/vhosts.js";

/**
 * @typedef {object} Section
 * @property {string} path The first part of its addresses.
 * @property {string} label
 * @property {string} role The tag that it needs.
 * @property {string} icon A path in a square of 20.
 * @property {Record<number, (...parts: string[]) => Child>} views By the number of further parts.
 */

/** @type {Section[]} */
export const SECTIONS = [
  { path: "", label: "Overview", role: "management", icon: "M2 10h3.5l2.5-6 4 12 2.5-6H18", views: [overviewView] },
  {
    path: "cluster",
    label: "Cluster",
    role: "monitoring",
    icon: "M3 3h14v6H3zM3 11h14v6H3zM6 6h1M6 14h1",
    views: [clusterView],
  },
  {
    path: "queues",
    label: "Queues",
    role: "management",
    icon: "M2 6h16v8H2zM7 6v8M11 6v8M14.5 6v8",
    views: { 0: queuesView, 2: queueView, 3: queueView },
  },
  {
    path: "exchanges",
    label: "Exchanges",
    role: "management",
    icon: "M2 10h16M6 10c4 0 3-6 7-6h5M6 10c4 0 3 6 7 6h5",
    views: { 0: exchangesView, 2: exchangeView },
  },
  {
    path: "delayed",
    label: "Delayed",
    role: "management",
    icon: "M10 3a7 7 0 100 14 7 7 0 000-14zM10 6v4l3 2",
    views: [delayedView],
  },
  {
    path: "connections",
    label: "Connections",
    role: "management",
    icon: "M7 2v4M13 2v4M5 6h10v3a5 5 0 01-10 0zM10 14v4",
    views: [connectionsView, connectionView],
  },
  {
    path: "channels",
    label: "Channels",
    role: "management",
    icon: "M3 7h14l-3-3M17 13H3l3 3",
    views: [channelsView, channelView],
  },
  {
    path: "policies",
    label: "Policies",
    role: "management",
    icon: "M3 6h14M3 14h14M7 3v6M13 11v6",
    views: [policiesView],
  },
  {
    path: "shovels",
    label: "Shovels",
    role: "monitoring",
    icon: "M2 10h11M9 6l4 4-4 4M13 3h4v14h-4",
    views: [shovelsView],
  },
  {
    path: "vhosts",
    label: "Vhosts",
    role: "management",
    icon: "M3 3h6v6H3zM11 3h6v6h-6zM3 11h6v6H3zM11 11h6v6h-6z",
    views: [vhostsView, vhostView],
  },
  {
    path: "users",
    label: "Users",
    role: "administrator",
    icon: "M10 3a3.5 3.5 0 100 7 3.5 3.5 0 000-7zM3.5 17c1-5.5 12-5.5 13 0",
    views: [usersView, userView],
  },
  {
    path: "definitions",
    label: "Definitions",
    role: "administrator",
    icon: "M5 2h7l4 4v12H5zM8 10h5M8 14h5",
    views: [definitionsView],
  },
];
