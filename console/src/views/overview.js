import { href } from "../core/address.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { count, counted, nodeName } from "../core/format.js";
import { may } from "../core/session.js";
import { trafficCharts } from "../ui/chart.js";
import { empty } from "../ui/notices.js";
import { badges, card, heading, link, muted, tiles } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { QUEUE_COLUMNS } from "./queues.js";

/** @type {Record<string, { tone: string, title: (node: string, count: number) => string, advice: string, tab?: string }>} */
const TROUBLES = {
  no_majority: {
    tone: "bad",
    title: (node) => `${node} is cut off from the cluster's majority`,
    advice: "It takes no publishes or changes until most nodes are back.",
  },
  node_down: {
    tone: "bad",
    title: (node) => `Node ${node} is down`,
    advice: "Start it again, or remove it if it is gone for good.",
  },
  disk_alarm: {
    tone: "bad",
    title: (node) => `Node ${node} is low on disk`,
    advice: "Its publishers are blocked until there is room.",
  },
  queues_down: {
    tone: "bad",
    title: (_, queues) => `${counted(queues, "queue")} down`,
    advice: "No node that has their messages answers.",
  },
  shards_short: {
    tone: "warn",
    title: (_, shards) => `${counted(shards, "shard")} short of replicas`,
    advice: "Another failure could stop their queues.",
  },
  dead_letters_held: {
    tone: "warn",
    title: (_, queues) => `Dead letters held in ${counted(queues, "queue")}`,
    advice: "Their exchange is missing, routes them nowhere, or leads to a node that is down.",
    tab: "/messages?state=held",
  },
  waiting_for_room: {
    tone: "warn",
    title: (_, queues) => `Messages waiting for room in ${counted(queues, "queue")}`,
    advice: "Dead letters and delayed messages enter when the queue is no longer full.",
    tab: "/messages?state=waiting",
  },
  growing_without_consumer: {
    tone: "warn",
    title: (_, queues) => `${counted(queues, "queue")} growing with no consumer`,
    advice: "Messages arrive, and nobody takes them.",
  },
};

/** @param {Trouble} trouble */
function describe({ kind, node = "", count: total = 0, queues }) {
  // During an upgrade, another node may know more kinds than the one that served this page.
  const { tone, title, advice, tab = "" } = TROUBLES[kind] ?? { tone: "warn", title: () => kind, advice: "" };
  const named = queues?.map(({ vhost, name, messages }) =>
    h(
      "a",
      { class: "chip", href: href("queues", vhost, name) + tab, title: `In vhost ${vhost}` },
      name,
      messages > 0 && muted(count(messages)),
    ),
  );
  const links = named
    ? badges(named, total > named.length && muted(`and ${count(total - named.length)} more`))
    : may("monitoring") && link("See the cluster", "cluster");
  return h("li", { class: tone }, h("div", {}, h("strong", {}, title(nodeName(node), total)), muted(advice)), links);
}

/** @param {Trouble[]} troubles @param {boolean} isStale */
function attention(troubles, isStale) {
  if (!troubles.length) return !isStale && h("p", { class: "notice good" }, "Nothing needs attention.");
  return card("Needs attention", h("ul", { class: "troubles" }, troubles.map(describe)));
}

/** @param {Overview} overview */
function totals({ object_totals: objects, queue_totals }) {
  return tiles([
    ["Messages", count(queue_totals.messages), `${href("queues")}?sort=messages&reverse=true`],
    ["Queues", count(objects.queues), href("queues")],
    ["Exchanges", count(objects.exchanges), href("exchanges")],
    ["Connections", count(objects.connections), href("connections")],
    ["Channels", count(objects.channels), href("channels")],
    ["Consumers", count(objects.consumers), `${href("queues")}?sort=consumers&reverse=true`],
  ]);
}

export function overviewView() {
  /** @type {Feed<Overview>} */
  const overview = new Feed(() => get("overview"));
  /** @type {Feed<Page<Queue>>} */
  const longest = new Feed(() => get("queues", { page: "1", page_size: "5", sort: "messages", sort_reverse: "true" }));
  const none = empty("No queues yet", [
    "Your applications declare theirs, or you can ",
    link("add one", "queues"),
    ".",
  ]);
  return [
    heading("Overview", {
      below: overview.part((data) => muted(`${data.cluster_name} · Leveret ${data.leveret_version}`)),
    }),
    new Feed(() => get("attention")).part(attention),
    overview.show(totals),
    trafficCharts("cluster", overview, (data) => data.queue_totals),
    card(
      "Longest queues",
      longest.show(({ items }) => table(QUEUE_COLUMNS, items, none)),
    ),
  ];
}
