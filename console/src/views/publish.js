import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { ask } from "../ui/dialog.js";
import { check, field, pairsField, text } from "../ui/fields.js";
import { exchangeName } from "../ui/parts.js";
import { isJson } from "../ui/payload.js";

const PROPERTIES = [
  "content_type",
  "content_encoding",
  "message_id",
  "correlation_id",
  "reply_to",
  "expiration",
  "type",
  "app_id",
  "priority",
  "timestamp",
];

/** @param {string} vhost @param {string} exchange @param {string} [queue] Stands for the routing key. */
export function publish(vhost, exchange, queue) {
  const headers = pairsField("Headers", "header");
  const others = pairsField("Properties", "property", {
    known: PROPERTIES,
    hint: "A body that is JSON gets that content type.",
  });
  ask({
    title: `Publish to ${queue ?? exchangeName(exchange)}`,
    content: [
      queue === undefined && text("Routing key", "key"),
      field("Body", h("textarea", { name: "payload", rows: 7, spellcheck: "false" })),
      h(
        "div",
        { class: "actions start" },
        check("Persistent", "persistent", true),
        check("The body is in base64", "base64"),
      ),
      headers.element,
      others.element,
    ],
    verb: "Publish",
    async run({ key, payload, persistent, base64 }) {
      const properties = {
        delivery_mode: persistent ? 2 : 1,
        headers: headers.texts().length ? headers.read() : undefined,
        content_type: isJson(payload) ? "application/json" : undefined,
        ...Object.fromEntries(others.texts()),
      };
      const message = {
        routing_key: queue ?? key,
        payload,
        payload_encoding: base64 ? "base64" : "string",
        properties,
      };
      const { routed } = await send("POST", path`exchanges/${vhost}/${exchangeName(exchange)}/publish`, message);
      if (!routed) throw new Error("The message reached no queue, and was dropped.");
      return "Published the message.";
    },
  });
}
