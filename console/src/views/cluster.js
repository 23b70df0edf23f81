import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { bytes, count, counted, duration, nodeName, words } from "../core/format.js";
import { may } from "../core/session.js";
import { destructive } from "../ui/dialog.js";
import { list, VHOST_COLUMN } from "../ui/list.js";
import { toast } from "../ui/notices.js";
import { actions, badge, badges, button, card, facts, gauge, heading, link, muted, queueLink } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @param {ClusterNode} node */
function controls({ name, running, draining, replicas }) {
  const [subject, target] = [`node ${nodeName(name)}`, path`cluster/nodes/${name}`];
  const undo = () => send("DELETE", `${target}/drain`).then(() => toast(`Ended the drain of ${subject}.`));
  const moves = "Its replicas and its queues with one copy move to other nodes.";
  const leaves = "It leaves the cluster for good. This is refused if it has the only copy of a queue.";
  return actions(
    draining
      ? button("End drain", undo, "small")
      : destructive("Drain", subject, moves, () => send("PUT", `${target}/drain`)),
    (!running || (draining && !replicas)) && destructive("Remove", subject, leaves, () => send("DELETE", target)),
  );
}

/** @param {ClusterNode} node */
function nodeCard(node) {
  /** @param {number | undefined} used @param {number | undefined} limit @param {typeof bytes} format */
  const share = (used, limit, format) =>
    !!used && !!limit && [format(used), muted(` of ${format(limit)}`), gauge(used / limit)];
  const state = badges(
    node.disk_free_alarm && badge("low on disk", "bad"),
    node.draining && badge("draining", "warn"),
    node.running ? badge("running", "good") : badge("down", "bad"),
  );
  const absence = node.registered ? "Silent, and about to lose its claims" : "Gone, and its claims are released";
  const figures = facts({
    Presence: node.running ? node.uptime !== undefined && `Up for ${duration(node.uptime)}` : absence,
    Zone: node.zone,
    Shards: `Leads ${count(node.leaders)}, holds ${count(node.replicas)}`,
    Connections: node.sockets_used !== undefined && count(node.sockets_used),
    Memory: share(node.mem_used, node.mem_limit, bytes),
    "Open files": share(node.fd_used, node.fd_total, count),
    "Free disk": node.disk_free !== undefined && bytes(node.disk_free),
    Version: node.leveret_version,
  });
  return card(nodeName(node.name), [figures, may("administrator") && h("footer", {}, controls(node))], state);
}

/** @param {Shard} shard @param {ClusterNode} node */
function replica({ replicas, leader, lag }, { name, running }) {
  if (!replicas.includes(name) && leader !== name) return null;
  if (!running) return badge("down", "bad");
  if (leader === name) return badge("leader", "accent");
  const behind = lag[name];
  if (behind == null) return muted("unknown");
  return behind ? `${count(behind)}\u00a0behind` : muted("in sync");
}

/** @param {Cluster} cluster */
function shards({ shards, nodes }) {
  /** @param {Shard} shard */
  const notes = ({ kind, leader, moving }) => [
    kind === "one_copy" && badge("one copy"),
    moving && badge("moving", "warn"),
    !leader && badge("no leader", "bad"),
  ];
  /** @type {Column<Shard>[]} */
  const columns = [
    { title: "Shard", cell: (shard) => badges(shard.id, notes(shard)) },
    ...nodes.map((node) => ({
      title: nodeName(node.name),
      cell: (/** @type {Shard} */ shard) => replica(shard, node),
    })),
    { title: "Queues", cell: (shard) => count(shard.queues), numeric: true },
    { title: "Term", cell: (shard) => count(shard.term), numeric: true, minor: true },
  ];
  const rows = shards.filter(({ kind, queues }) => kind !== "one_copy" || queues);
  return table(
    columns,
    rows.toSorted((a, b) => b.kind.localeCompare(a.kind)),
    null,
  );
}

/** @param {Cluster} cluster */
function warnings({ node, has_majority, losses }) {
  const lost = losses.map(
    (loss) =>
      `The removal of ${nodeName(loss.node)} emptied ${counted(loss.queues, "queue")}: ${loss.first.join(", ")}`,
  );
  const cutOff = has_majority
    ? []
    : [`${nodeName(node)} is cut off from the cluster's majority, so this may be out of date.`];
  return [...cutOff, ...lost].map((text) => h("p", { class: "notice bad" }, text));
}

/** @type {Column<Claim>[]} */
const CLAIM_COLUMNS = [
  { title: "Queue", cell: (claim) => queueLink(claim.vhost, claim.queue), sort: "queue" },
  VHOST_COLUMN,
  { title: "Claim", cell: (claim) => words(claim.kind), sort: "kind" },
  { title: "Holder", cell: ({ connection }) => connection && link(connection, "connections", connection), minor: true },
  { title: "User", cell: (claim) => claim.user, sort: "user", minor: true },
  { title: "Node", cell: (claim) => nodeName(claim.node), sort: "node" },
];

export function clusterView() {
  /** @type {Feed<ClusterNode[]>} */
  const nodes = new Feed(() => get("nodes"));
  /** @type {Feed<Cluster>} */
  const cluster = new Feed(() => get("cluster"));
  const below = cluster.part(({ node, topology_leader: leader }) =>
    muted(`As ${nodeName(node)} sees it. ${leader ? nodeName(leader) : "No node"} leads the topology.`),
  );
  const hint = "Exclusive queues, exclusive consumers and single active consumers appear here with their holders.";
  return [
    heading("Cluster", { below }),
    cluster.part(warnings),
    nodes.show((all) => h("div", { class: "nodes" }, all.map(nodeCard))),
    card("Shards", cluster.show(shards), muted("Lag is in log entries")),
    list({ title: "Claims", noun: "claims", target: () => "claims", columns: CLAIM_COLUMNS, hint }),
  ];
}
