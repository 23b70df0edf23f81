import { go, parameter, setParameters } from "../core/address.js";
import { get, parseJson, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { Feed } from "../core/feed.js";
import { count, counted } from "../core/format.js";
import { destructive } from "../ui/dialog.js";
import { field, input } from "../ui/fields.js";
import { isJson } from "../ui/payload.js";
import { badge, badges, button, card, exchangeName, heading, link, muted, pairs, queueLink } from "../ui/parts.js";
import { exchangeBindings } from "./bindings.js";
import { drawing, loadBranches } from "./drawing.js";
import { traits } from "./exchanges.js";
import { publish } from "./publish.js";

const TYPING_MILLIS = 150;
const MAX_NAMED = 20;

/** @param {Exchange} exchange */
function controls({ vhost, name, internal }) {
  const remove = () => send("DELETE", path`exchanges/${vhost}/${name}`).then(() => go("exchanges"));
  const isOwn = name !== "" && !name.startsWith("amq.");
  return [
    !internal && button("Publish", () => publish(vhost, name), "primary"),
    isOwn &&
      destructive("Delete", `exchange ${name}`, "Its bindings go with it, and publishing to it will fail.", remove, ""),
  ];
}

/** Asks the broker's own router about the key and headers of the address. @param {Named} exchange @returns {Promise<Route | null>} */
async function loadRoute({ vhost, name }) {
  const [routing_key, headers] = [parameter("key"), parameter("headers")];
  if (!routing_key && !headers && !parameter("asked")) return null;
  if (headers && !isJson(headers)) throw new Error('The headers must be JSON, such as {"country": "de"}.');
  const properties = JSON.stringify({ headers: parseJson(headers || "{}") });
  return get(path`exchanges/${vhost}/${exchangeName(name)}/route`, { routing_key, properties });
}

/** @param {string} vhost @param {Route} route */
function verdict(vhost, { queue_count: total, queues }) {
  if (!total) return h("p", { class: "notice warn", role: "status" }, "It would reach no queue.");
  const named = badges(
    queues.slice(0, MAX_NAMED).map((name) => queueLink(vhost, name)),
    total > MAX_NAMED && muted(`and ${count(total - MAX_NAMED)} more`),
  );
  return h("p", { class: "notice good", role: "status" }, `It would reach ${counted(total, "queue")}: `, named);
}

/** @param {Named} exchange */
function routing(exchange) {
  const feed = new Feed(async () => {
    const route = await loadRoute(exchange);
    return { route, root: await loadBranches(exchange, route?.steps ?? []) };
  });
  const key = input({ value: parameter("key"), placeholder: "orders.eu.paid" });
  const headers = input({ value: parameter("headers"), placeholder: '{"country": "de"}' });
  let typing = 0;
  // The button is for the empty key, which is one too.
  const trace = (/** @type {Event} */ event) => {
    event.preventDefault();
    setParameters({ key: key.value, headers: headers.value, asked: event.type === "submit" ? "true" : "" });
    clearTimeout(typing);
    typing = setTimeout(() => feed.refresh(), TYPING_MILLIS);
  };
  const fields = [
    field("Where would this routing key go?", key),
    field("With these headers", headers),
    h("button", {}, "Trace"),
  ];
  return card("Routing", [
    h("form", { class: "toolbar tracer", oninput: trace, onsubmit: trace }, fields),
    feed.show(({ route, root }) => [route && verdict(exchange.vhost, route), drawing(exchange.vhost, root, !!route)]),
  ]);
}

/** @param {string} vhost @param {string} addressed */
export function exchangeView(vhost, addressed) {
  const name = addressed === exchangeName("") ? "" : addressed;
  /** @type {Feed<Exchange>} */
  const feed = new Feed(() => get(path`exchanges/${vhost}/${addressed}`));
  const below = feed.part((exchange) =>
    badges(badge(exchange.type, "accent"), traits(exchange), pairs(exchange.arguments)),
  );
  return [
    heading(name || "The default exchange", {
      above: [link("Exchanges", "exchanges"), ` in ${vhost}`],
      below,
      tools: feed.part(controls),
    }),
    routing({ vhost, name }),
    exchangeBindings({ vhost, name }),
  ];
}
