// The body of a message: JSON formatted, other text as it is, and anything else in hex.

import { h } from "../core/dom.js";

/** Each level indents all below it, so without a bound the output could be the square of the input. */
const MAX_INDENT = 24;
const HEX_BYTES = 4096;
const TOKEN = /"(?:[^"\\]|\\.)*"(\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],]+/g;

/** It moves only white space, so long numbers and repeated keys stay as they were sent. @param {string} json Valid. */
export function formatJson(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return Array.from(json.matchAll(TOKEN), ([token, colon]) => {
    if (colon) return [h("span", { class: "json-key" }, token.slice(0, -colon.length)), ": "];
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (["{", "[", ","].includes(token)) return token + newLine();
    if (["}", "]"].includes(token)) return newLine() + token;
    return h("span", { class: token.startsWith('"') ? "json-string" : "json-literal" }, token);
  });
}

/** @param {string} text */
export function isJson(text) {
  try {
    return JSON.parse(text) instanceof Object;
  } catch {
    return false;
  }
}

/** @param {string} base64 */
export const decode = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const lines = Array.from({ length: Math.ceil(bytes.length / 16) }, (_, line) => {
    const row = [...bytes.subarray(16 * line, 16 * line + 16)];
    const hex = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const plain = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : ".")).join("");
    return `${(16 * line).toString(16).padStart(4, "0")}  ${hex.padEnd(47)}  ${plain}`;
  });
  return lines.join("\n");
}

/** Reads a body that was asked for in base64. `text` is null if it is binary. @param {Message} message */
export function readPayload({ payload, payload_bytes }) {
  const bytes = decode(payload);
  try {
    // The cut may have split a character.
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream: bytes.length < payload_bytes });
    if (!text.includes("\0")) return { bytes, text };
  } catch {
    // It is not UTF-8.
  }
  return { bytes: bytes.subarray(0, HEX_BYTES), text: null };
}

/** @param {ReturnType<typeof readPayload>} body */
export function showPayload({ bytes, text }) {
  if (text === null) return h("pre", { class: "hex" }, hexDump(bytes));
  return h("pre", {}, isJson(text) ? formatJson(text) : text);
}
