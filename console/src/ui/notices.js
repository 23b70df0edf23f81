// What the console says when there is nothing to show, something failed, or something was done.

import { ApiError } from "../core/api.js";
import { h } from "../core/dom.js";

const TOAST_MILLIS = 6000;

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text @param {"good" | "bad"} tone */
export function toast(text, tone = "good") {
  const note = toasts.appendChild(h("p", { class: `toast ${tone}` }, text));
  setTimeout(() => note.remove(), TOAST_MILLIS);
}

/** @param {unknown} error */
export function explain(error) {
  if (!(error instanceof ApiError)) return error instanceof Error ? error.message : String(error);
  if (error.isLoggedOut) return "The user name or the password is wrong.";
  if (error.status === 401) return `You may not do this: ${error.message}.`;
  if (error.message === "Not Found") return "This does not exist. It may have been deleted.";
  return error.message;
}

/** @param {unknown} error @param {string} [more] */
export function failure(error, more) {
  return h("p", { class: "notice bad", role: "alert" }, explain(error), more && ` ${more}`);
}

export const loading = () => h("p", { class: "loading" }, "Loading…");

/** @param {string} title @param {Child} [hint] */
export function empty(title, hint) {
  return h("div", { class: "empty" }, h("strong", {}, title), hint && h("p", {}, hint));
}
