// The permissions and limits of one user, or of one vhost.

import { get, path, send } from "../core/api.js";
import { Feed } from "../core/feed.js";
import { count } from "../core/format.js";
import { may } from "../core/session.js";
import { ask, destructive } from "../ui/dialog.js";
import { nameField, text, vhostField } from "../ui/fields.js";
import { empty } from "../ui/notices.js";
import { actions, button, card, code, facts, link, muted } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @typedef {"user" | "vhost"} Owner */

const KINDS = {
  permissions: {
    title: "Permissions",
    noun: "permission",
    rights: /** @type {const} */ (["configure", "write", "read"]),
    hint: "Each is a regular expression for the names of queues and exchanges. An empty one allows nothing.",
    whenEmpty: "A user needs one to enter a vhost.",
    loss: "The user can no longer use the vhost.",
  },
  "topic-permissions": {
    title: "Topic permissions",
    noun: "topic permission",
    rights: /** @type {const} */ (["write", "read"]),
    hint: "Each is a regular expression for routing keys.",
    whenEmpty: "Without one, every routing key of a topic exchange is allowed.",
    loss: "The user can then use every routing key of the exchange.",
  },
};

const capitalised = (/** @type {string} */ word) => word[0].toUpperCase() + word.slice(1);

/** @param {keyof typeof KINDS} kind @param {Partial<Permission>} known The form asks for what this lacks. */
function edit(kind, known) {
  const { noun, rights, hint } = KINDS[kind];
  ask({
    title: `Set a ${noun} ${[known.user && `of ${known.user}`, known.vhost && `in ${known.vhost}`].filter(Boolean).join(" ")}`,
    content: [
      !known.user && nameField("User", "user", () => "users"),
      !known.vhost && vhostField(),
      kind === "topic-permissions" &&
        !known.exchange &&
        text("Exchange", "exchange", { required: true, value: "amq.topic" }),
      rights.map((right) => text(capitalised(right), right, { value: known[right] ?? ".*" }, right === "read" && hint)),
    ],
    verb: "Save",
    async run(values) {
      const { vhost = "", user = "", ...body } = { ...known, ...values };
      await send("PUT", path`${kind}/${vhost}/${user}`, body);
      return `Saved the ${noun}.`;
    },
  });
}

/** @param {keyof typeof KINDS} kind @param {Owner} owner @param {string} name */
function permissionsCard(kind, owner, name) {
  const [{ title, noun, rights, whenEmpty, loss }, other] = [KINDS[kind], owner === "user" ? "vhost" : "user"];
  /** @param {Permission} permission */
  const controls = (permission) => {
    const { vhost, user, exchange } = permission;
    const remove = async () => send("DELETE", path`${kind}/${vhost}/${user}` + (exchange ? path`/${exchange}` : ""));
    return actions(
      button("Edit", () => edit(kind, permission), "small"),
      destructive("Remove", `the ${noun} of ${user} in ${vhost}`, loss, remove),
    );
  };
  /** @type {Column<Permission>[]} */
  const columns = [
    {
      title: capitalised(other),
      cell: ({ user, vhost }) => (owner === "user" ? link(vhost, "vhosts", vhost) : link(user, "users", user)),
    },
    ...(kind === "permissions" ? [] : [{ title: "Exchange", cell: (/** @type {Permission} */ row) => row.exchange }]),
    ...rights.map((right) => ({
      title: capitalised(right),
      cell: (/** @type {Permission} */ row) => (row[right] ? code(row[right]) : muted("nothing")),
    })),
    { title: "", cell: controls },
  ];
  /** @type {Feed<Permission[]>} */
  const feed = new Feed(() => get(path`${`${owner}s`}/${name}/${kind}`));
  const rows = feed.show((all) => table(columns, all, empty(`No ${noun}s`, whenEmpty)));
  return card(
    title,
    rows,
    button(`Set ${noun}`, () => edit(kind, { [owner]: name })),
  );
}

/** @param {Owner} owner @param {string} name */
function limitsCard(owner, name) {
  const limited = ["connections", owner === "user" ? "channels" : "queues"];
  const target = () => path`${`${owner}-limits`}/${name}`;
  /** @returns {Promise<Record<string, number | undefined>>} */
  const load = async () => (await get(target()))[0]?.value ?? {};
  const change = async () => {
    const limits = await load();
    ask({
      title: `Limits of ${name}`,
      content: limited.map((what) =>
        text(`Most ${what}`, what, { type: "number", min: 0, placeholder: "No limit", value: limits[`max-${what}`] }),
      ),
      verb: "Save",
      async run(values) {
        for (const what of limited) {
          await (values[what]
            ? send("PUT", `${target()}/max-${what}`, { value: Number(values[what]) })
            : send("DELETE", `${target()}/max-${what}`));
        }
        return "Saved the limits.";
      },
    });
  };
  const shown = new Feed(load).show((limits) =>
    facts(
      Object.fromEntries(
        limited.map((what) => [
          capitalised(what),
          `max-${what}` in limits ? count(limits[`max-${what}`]) : muted("no limit"),
        ]),
      ),
    ),
  );
  return card("Limits", shown, may("administrator") && button("Set limits", change));
}

/** @param {Owner} owner @param {string} name */
export function accessCards(owner, name) {
  const permissions = may("administrator") && [
    permissionsCard("permissions", owner, name),
    permissionsCard("topic-permissions", owner, name),
  ];
  return [permissions, limitsCard(owner, name)];
}
