import { go, href } from "../core/address.js";
import { ApiError, get, path, refuseExisting, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { count, rate, rateOf } from "../core/format.js";
import { may } from "../core/session.js";
import { trafficCharts } from "../ui/chart.js";
import { ask, destructive } from "../ui/dialog.js";
import { check, choice, text } from "../ui/fields.js";
import { list } from "../ui/list.js";
import { badge, badges, button, heading, link, muted } from "../ui/parts.js";
import { accessCards } from "./access.js";

/** @type {Column<Vhost>[]} */
const COLUMNS = [
  { title: "Name", cell: ({ name }) => link(name, "vhosts", name), sort: "name" },
  { title: "Description", cell: (vhost) => muted(vhost.description), minor: true },
  { title: "Ready", cell: (vhost) => count(vhost.messages_ready), sort: "messages_ready", numeric: true },
  {
    title: "Unacked",
    cell: (vhost) => count(vhost.messages_unacknowledged),
    sort: "messages_unacknowledged",
    numeric: true,
  },
  { title: "In", cell: (vhost) => rate(rateOf(vhost.message_stats, "publish")), numeric: true, minor: true },
  { title: "Out", cell: (vhost) => rate(rateOf(vhost.message_stats, "deliver_get")), numeric: true, minor: true },
];

/** @param {Vhost} [vhost] Without one, it adds one. */
function edit(vhost) {
  ask({
    title: vhost ? `Edit vhost ${vhost.name}` : "New vhost",
    content: [
      !vhost && text("Name", "name", { required: true }),
      text("Description", "description", { value: vhost?.description }),
      choice("Default queue type", "default_queue_type", ["classic", "quorum", "stream"], vhost?.default_queue_type),
      check("Protected from deletion", "protect", vhost?.protected_from_deletion),
    ],
    verb: "Save",
    async run({ name = vhost?.name ?? "", description, default_queue_type, protect }) {
      const target = path`vhosts/${name}`;
      if (!vhost) await refuseExisting(target, `Vhost ${name}`);
      await send("PUT", target, { description, default_queue_type, tags: vhost?.tags });
      await send(protect ? "POST" : "DELETE", `${target}/deletion/protection`);
      go("vhosts", name);
      return `Saved vhost ${name}.`;
    },
  });
}

export function vhostsView() {
  return [
    heading("Vhosts", { tools: may("administrator") && button("New vhost", () => edit(), "primary") }),
    list({
      noun: "vhosts",
      target: () => "vhosts",
      columns: COLUMNS,
      hint: "An administrator can give your user a permission in one.",
    }),
  ];
}

/** Only an administrator may ask for one by its name. @param {string} name */
async function load(name) {
  /** @type {Vhost[]} */
  const similar = await get("vhosts", { name });
  return similar.find((vhost) => vhost.name === name) ?? Promise.reject(new ApiError(404, "", "Not Found"));
}

/** @param {string} name */
export function vhostView(name) {
  const feed = new Feed(() => load(name));
  const remove = () => send("DELETE", path`vhosts/${name}`).then(() => go("vhosts"));
  const loss = "Every queue, message, exchange and permission in it will be lost for good.";
  const tools = feed.part((vhost) => [
    h("a", { class: "button", href: `${href("queues")}?${new URLSearchParams({ vhost: name })}` }, "Its queues"),
    may("administrator") && [
      button("Edit", () => edit(vhost)),
      !vhost.protected_from_deletion && destructive("Delete", `vhost ${name}`, loss, remove, ""),
    ],
  ]);
  const below = feed.show((vhost) =>
    badges(
      vhost.description && muted(vhost.description),
      vhost.protected_from_deletion && badge("protected", "accent"),
      vhost.tags.map((tag) => badge(tag)),
    ),
  );
  return [
    heading(name, { above: link("Vhosts", "vhosts"), below, tools }),
    trafficCharts(`vhost ${name}`, feed, (vhost) => vhost),
    accessCards("vhost", name),
  ];
}
