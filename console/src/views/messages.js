// Browsing messages without consuming them, and sending them to other queues.

import { parameter, setParameters } from "../core/address.js";
import { get, path, send } from "../core/api.js";
import { download, h, patch, replace } from "../core/dom.js";
import { onChange } from "../core/feed.js";
import { counted } from "../core/format.js";
import { ask } from "../ui/dialog.js";
import { nameField, options, vhostNames, vhostSelect } from "../ui/fields.js";
import { empty, failure, loading } from "../ui/notices.js";
import { actions, button, heading, muted } from "../ui/parts.js";
import { decode } from "../ui/payload.js";
import { deathOf, messageDetails } from "./message.js";

const STATES = {
  "": "Ready",
  unacknowledged: "Unacknowledged",
  "backing-off": "Backing off",
  held: "Held dead letters",
  waiting: "Waiting for room",
};

/** @returns {Record<string, string>} */
const stateQuery = () => (parameter("state") ? { state: parameter("state") } : {});

/**
 * Pages of messages. They do not refresh by themselves, or a busy queue could not be read.
 * @param {() => Promise<string>} target
 * @param {(message: Message) => Child} row
 * @param {(messages: Message[]) => void} [onPage]
 */
function browser(target, row, onPage) {
  const [content, footer] = [h("div", { class: "region" }, loading()), h("footer")];
  let round = 0;
  /** @param {string[]} cursors Those that led to the page. */
  async function load(cursors) {
    const [own, cursor] = [++round, cursors.at(-1)];
    const query = { encoding: "base64", ...stateQuery(), ...(cursor && { cursor }) };
    /** @type {{ items: Message[], cursor?: string, error?: Error }} */
    const {
      items,
      cursor: next,
      error,
    } = await target()
      .then((known) => get(known, query))
      .catch((error) => ({ items: [], error }));
    if (own !== round) return;
    const nothing = error
      ? failure(error)
      : empty(next || cursor ? "No messages on this page" : "No messages", "There are none in this state now.");
    replace(
      content,
      items.length
        ? h(
            "ul",
            { class: "messages" },
            items.map((message) => h("li", {}, row(message))),
          )
        : nothing,
    );
    const previous = h(
      "button",
      { type: "button", disabled: !cursor, onclick: () => load(cursors.slice(0, -1)) },
      "Previous",
    );
    const onward = h(
      "button",
      { type: "button", disabled: !next, onclick: () => load([...cursors, next ?? ""]) },
      "Next",
    );
    patch(footer, [muted("Browsing consumes nothing."), actions(previous, onward)]);
    onPage?.(items);
  }
  const reload = () => load([]);
  onChange(reload);
  reload();
  /** @param {string} name */
  const chooser = (name) => (/** @type {{ target: HTMLSelectElement }} */ event) => {
    setParameters({ [name]: event.target.value });
    reload();
  };
  /** @param {Record<string, string>} states @param {Child} tools */
  const card = (states, tools) => {
    const state = h(
      "select",
      { "aria-label": "State", onchange: chooser("state") },
      options(states, parameter("state")),
    );
    return h(
      "section",
      { class: "card" },
      h("div", { class: "toolbar" }, state, button("Refresh", reload), tools),
      content,
      footer,
    );
  };
  return { card, chooser };
}

/** @param {Named} queue @param {string[]} ids All, if there are none. @param {"Redrive" | "Move"} verb */
function relocate({ vhost, name }, ids, verb) {
  const progress = h("p", { class: "muted", role: "status" });
  const way =
    verb === "Move"
      ? nameField("To queue", "to", () => path`queues/${vhost}`)
      : h("p", {}, "Each dead letter goes back to the queue that it died in, and to no other.");
  ask({
    title: `${verb} ${ids.length ? counted(ids.length, "message") : "all ready messages"} of ${name}?`,
    content: [way, progress],
    verb,
    async run({ to }) {
      const target = path`queues/${vhost}/${name}/${verb.toLowerCase()}`;
      let [moved, refused, stray] = [0, 0, 0];
      /** @type {object | null} */
      let choice = ids.length ? { ids } : { all: true };
      // Closing the dialog stops it.
      while (choice && progress.isConnected) {
        const answer = await send("POST", target, { to, ...choice });
        [moved, refused, stray] = [moved + answer.moved, refused + answer.refused, stray + answer.without_origin];
        choice = answer.cursor && { cursor: answer.cursor };
        progress.textContent = choice && `Moved ${counted(moved, "message")} so far.`;
      }
      const left = [
        refused && `${counted(refused, "message")} met a full queue.`,
        stray && `${counted(stray, "message")} had no queue to go back to.`,
      ];
      const outcome = [`Moved ${counted(moved, "message")}.`, ...left].filter(Boolean).join(" ");
      if (refused || stray) throw new Error(outcome);
      return outcome;
    },
  });
}

/** @param {Named} queue @param {Message} message */
async function saveBody({ vhost, name }, { id = "", payload_bytes }) {
  const query = { ids: id, encoding: "base64", truncate: String(payload_bytes), ...stateQuery() };
  const { items } = await get(path`queues/${vhost}/${name}/messages`, query);
  if (!items.length) throw new Error("The message has left the queue.");
  download(`${name}-${id}`, decode(items[0].payload));
}

/** @param {Named} queue @param {import("../core/feed.js").Feed<Queue>} feed */
export function messagesCard(queue, feed) {
  const tools = actions();
  /** @type {Message[]} */
  let shown = [];
  let isStream = false;
  const offer = () => {
    const ids = [...element.querySelectorAll("input")].filter(({ checked }) => checked).map(({ value }) => value);
    const [which, movable] = [
      ids.length ? `${ids.length} selected` : "all",
      shown.length > 0 && !isStream && !parameter("state"),
    ];
    element.classList.toggle("selectable", movable);
    const redrive = shown.some(deathOf) && button(`Redrive ${which}`, () => relocate(queue, ids, "Redrive"));
    patch(tools, movable && [redrive, button(`Move ${which}`, () => relocate(queue, ids, "Move"))]);
  };
  /** @param {Message} message */
  const row = (message) => [
    h("input", { type: "checkbox", value: message.id, "aria-label": `Select message ${message.id}`, onchange: offer }),
    messageDetails(message, () => saveBody(queue, message)),
  ];
  const pages = browser(
    async () => path`queues/${queue.vhost}/${queue.name}/messages`,
    row,
    (messages) => {
      shown = messages;
      offer();
    },
  );
  const element = pages.card(STATES, tools);
  feed.watch(({ type }) => {
    isStream = type === "stream";
    offer();
  });
  return element;
}

export function delayedView() {
  const pages = browser(
    async () => path`delayed-messages/${parameter("vhost") || (await vhostNames())[0] || "/"}`,
    (message) => messageDetails(message),
  );
  return [
    heading("Delayed messages", { below: muted("Published with x-delay, and in no queue until they are due.") }),
    pages.card(
      { "": "Not due yet", held: "Due, and waiting for a node" },
      vhostSelect({ "aria-label": "Vhost", onchange: pages.chooser("vhost") }),
    ),
  ];
}
