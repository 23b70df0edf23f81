// Consumers, and the groups that they form on a stream.

import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { count, words } from "../core/format.js";
import { destructive } from "../ui/dialog.js";
import { empty } from "../ui/notices.js";
import { actions, badge, badges, card, code, link, muted, pairs, queueLink } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** A queue may have tens of thousands. */
const MAX_ROWS = 200;

/** @template Row @param {Column<Row>[]} columns @param {Row[]} rows @param {Child} whenEmpty */
function firstRows(columns, rows, whenEmpty) {
  const rest = rows.length > MAX_ROWS && h("footer", {}, muted(`The first ${MAX_ROWS} of ${count(rows.length)}`));
  return [table(columns, rows.slice(0, MAX_ROWS), whenEmpty), rest];
}

/** @param {Consumer} consumer */
function state({ activity_status: status, exclusive, ack_required }) {
  return badges(
    badge(words(status), status === "waiting" ? "" : "good"),
    exclusive && badge("exclusive"),
    !ack_required && badge("auto-ack"),
  );
}

/** @param {Consumer[]} consumers @param {"queue" | "channel"} end The one to show. */
export function consumersTable(consumers, end) {
  /** @type {Column<Consumer>[]} */
  const columns = [
    { title: "Tag", cell: (consumer) => code(consumer.consumer_tag) },
    end === "queue"
      ? { title: "Queue", cell: ({ queue }) => queueLink(queue.vhost, queue.name) }
      : { title: "Channel", cell: ({ channel_details: { name } }) => link(name, "channels", name) },
    { title: "User", cell: (consumer) => consumer.channel_details.user, minor: true },
    { title: "State", cell: state },
    { title: "Arguments", cell: (consumer) => pairs(consumer.arguments), minor: true },
    {
      title: "Prefetch",
      cell: (consumer) => consumer.prefetch_count || muted("unlimited"),
      numeric: true,
      minor: true,
    },
  ];
  return firstRows(columns, consumers, empty("No consumers", "They appear here while an application is subscribed."));
}

/** It stays empty unless the queue turns out to be a stream. @param {Named} stream @param {Feed<Queue>} queue */
export function groupsCard({ vhost, name }, queue) {
  let isStream = false;
  /** @type {Feed<{ groups: Group[] } | null>} */
  const outline = new Feed(async () => (isStream ? get(path`queues/${vhost}/${name}/groups`) : null));
  queue.watch(({ type }) => {
    if (isStream === (type === "stream")) return;
    isStream = !isStream;
    outline.refresh();
  });
  /** @param {Group} group */
  const remove = ({ id }) =>
    actions(
      destructive("Delete", `group ${id}`, "The stream forgets how far the group has read.", async () =>
        send("DELETE", path`queues/${vhost}/${name}/groups/${id}`),
      ),
    );
  /** @type {Column<Group>[]} */
  const columns = [
    { title: "Group", cell: (group) => group.id },
    { title: "Offset", cell: (group) => count(group.offset), numeric: true },
    { title: "Lag", cell: (group) => count(group.lag), numeric: true },
    { title: "Unacked", cell: (group) => count(group.unacknowledged), numeric: true, minor: true },
    { title: "Consumers", cell: (group) => count(group.consumers), numeric: true, minor: true },
    { title: "", cell: remove },
  ];
  const none = empty("No groups", "A consumer that names a group has its offset kept by the stream.");
  return outline.show((data) => data && card("Consumer groups", firstRows(columns, data.groups, none)));
}
