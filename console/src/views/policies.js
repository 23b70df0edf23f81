import { get, path, refuseExisting, send } from "../core/api.js";
import { Feed } from "../core/feed.js";
import { words } from "../core/format.js";
import { may } from "../core/session.js";
import { ask, destructive } from "../ui/dialog.js";
import { choice, pairsField, text, vhostField } from "../ui/fields.js";
import { VHOST_COLUMN } from "../ui/list.js";
import { empty } from "../ui/notices.js";
import { actions, button, card, code, heading, muted, pairs } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { POLICY_KEYS } from "./arguments.js";

const KINDS = [
  {
    collection: "policies",
    title: "Policies",
    noun: "policy",
    role: "policymaker",
    subjects: ["queues", "exchanges", "all"],
    purpose: "A policy gives arguments to every queue or exchange whose name matches, with no change to clients.",
  },
  {
    collection: "operator-policies",
    title: "Operator policies",
    noun: "operator policy",
    role: "administrator",
    subjects: ["queues"],
    purpose: "An operator policy sets bounds that neither policies nor arguments can raise.",
  },
];

/** @param {(typeof KINDS)[number]} kind @param {Policy} [policy] Without one, it adds one. */
function edit({ collection, noun, subjects }, policy) {
  const definition = pairsField("Definition", "key", {
    known: [...POLICY_KEYS, "alternate-exchange"],
    initial: policy?.definition,
  });
  const appliesTo = new Set([
    ...subjects,
    "classic_queues",
    "quorum_queues",
    "streams",
    policy?.["apply-to"] ?? "queues",
  ]);
  ask({
    title: policy ? `Edit ${noun} ${policy.name}` : `New ${noun}`,
    content: [
      !policy && [text("Name", "name", { required: true }), vhostField()],
      text(
        "Pattern",
        "pattern",
        { value: policy?.pattern, placeholder: "^orders\\." },
        "A regular expression for names. An empty one matches all.",
      ),
      choice("Applies to", "subject", [...appliesTo], policy?.["apply-to"]),
      text(
        "Priority",
        "priority",
        { type: "number", step: "any", value: policy?.priority ?? 0 },
        "Of those that match, only the highest applies.",
      ),
      definition.element,
    ],
    verb: "Save",
    async run({ name = policy?.name ?? "", vhost = policy?.vhost ?? "", pattern, subject, priority }) {
      const target = path`${collection}/${vhost}/${name}`;
      if (!policy) await refuseExisting(target, `Policy ${name}`);
      await send("PUT", target, {
        pattern,
        "apply-to": subject,
        priority: Number(priority),
        definition: definition.read(),
      });
      return `Saved ${noun} ${name}.`;
    },
  });
}

/** @param {(typeof KINDS)[number]} kind */
function policiesCard(kind) {
  const { collection, title, noun, role, purpose } = kind;
  /** @param {Policy} policy */
  const controls = (policy) => {
    const remove = async () => send("DELETE", path`${collection}/${policy.vhost}/${policy.name}`);
    return actions(
      button("Edit", () => edit(kind, policy), "small"),
      destructive("Delete", `${noun} ${policy.name}`, "What it matches loses its arguments at once.", remove),
    );
  };
  /** @type {Column<Policy>[]} */
  const columns = [
    { title: "Name", cell: (policy) => policy.name },
    VHOST_COLUMN,
    { title: "Pattern", cell: (policy) => (policy.pattern ? code(policy.pattern) : muted("any name")) },
    { title: "Applies to", cell: (policy) => words(policy["apply-to"]), minor: true },
    { title: "Definition", cell: (policy) => pairs(policy.definition) },
    { title: "Priority", cell: (policy) => policy.priority, numeric: true, minor: true },
    { title: "", cell: (policy) => may(role) && controls(policy) },
  ];
  /** @type {Feed<Policy[]>} */
  const feed = new Feed(() => get(collection));
  const rows = feed.show((all) => table(columns, all, empty(`No ${title.toLowerCase()}`, purpose)));
  return card(title, rows, may(role) && button(`New ${noun}`, () => edit(kind)));
}

export const policiesView = () => [heading("Policies"), KINDS.map(policiesCard)];
