import { go } from "../core/address.js";
import { get, path, refuseExisting, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { ask, destructive } from "../ui/dialog.js";
import { check, text } from "../ui/fields.js";
import { list } from "../ui/list.js";
import { badge, badges, button, heading, link, muted } from "../ui/parts.js";
import { accessCards } from "./access.js";

const TAGS = {
  management: "uses the console in its vhosts",
  policymaker: "also sets policies",
  monitoring: "also sees nodes and all connections",
  administrator: "may do everything",
};

/** @param {User} user */
const tagsOf = ({ tags }) =>
  tags.length ? badges(tags.map((tag) => badge(tag, "accent"))) : muted("No tags: for applications only");

/** @type {Column<User>[]} */
const COLUMNS = [
  { title: "Name", cell: ({ name }) => link(name, "users", name), sort: "name" },
  { title: "Tags", cell: tagsOf },
  { title: "Logs in by", cell: (user) => (user.password_hash ? "password" : "certificate"), minor: true },
];

/** @param {User} [user] Without one, it adds one. */
function edit(user) {
  // Tags that mean nothing here are kept.
  const offered = new Map([
    ...Object.entries(TAGS),
    ...(user?.tags ?? []).filter((tag) => !Object.hasOwn(TAGS, tag)).map((tag) => /** @type {const} */ ([tag, ""])),
  ]);
  const boxes = [...offered].map(([tag, meaning]) =>
    check(meaning ? `${tag}: ${meaning}` : tag, `tag ${tag}`, user?.tags.includes(tag)),
  );
  const hint = user
    ? "Leave it empty to keep the password. A new one ends the user's console sessions."
    : "Without one, the user logs in by certificate only.";
  ask({
    title: user ? `Edit user ${user.name}` : "New user",
    content: [
      !user && text("Name", "name", { required: true }),
      text("Password", "password", { type: "password", autocomplete: "new-password" }, hint),
      h("fieldset", {}, h("legend", {}, "Tags"), boxes),
    ],
    verb: "Save",
    async run({ name = user?.name ?? "", password, ...chosen }) {
      const [target, tags] = [path`users/${name}`, [...offered.keys()].filter((tag) => chosen[`tag ${tag}`])];
      if (!user) await refuseExisting(target, `User ${name}`);
      const { password_hash = "", hashing_algorithm } = user ? await get(target) : {};
      await send("PUT", target, password ? { tags, password } : { tags, password_hash, hashing_algorithm });
      go("users", name);
      return `Saved user ${name}.`;
    },
  });
}

export function usersView() {
  return [
    heading("Users", { tools: button("New user", () => edit(), "primary") }),
    list({ noun: "users", target: () => "users", columns: COLUMNS, hint: "Only tokens can log in." }),
  ];
}

/** @param {string} name */
export function userView(name) {
  /** @type {Feed<User>} */
  const feed = new Feed(() => get(path`users/${name}`));
  const remove = () => send("DELETE", path`users/${name}`).then(() => go("users"));
  const tools = feed.part((user) => [
    button("Edit", () => edit(user)),
    destructive("Delete", `user ${name}`, "Its permissions go with it, and its connections are closed.", remove, ""),
  ]);
  return [heading(name, { above: link("Users", "users"), below: feed.part(tagsOf), tools }), accessCards("user", name)];
}
