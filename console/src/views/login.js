import { ApiError } from "../core/api.js";
import { h } from "../core/dom.js";
import { logIn } from "../core/session.js";
import { form } from "../ui/dialog.js";
import { text } from "../ui/fields.js";

export const brand = () => h("div", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Leveret");

/** @param {Child} notice @param {() => void} proceed */
export function loginView(notice, proceed) {
  const fields = [
    text("User name", "name", { required: true, autocomplete: "username" }),
    text("Password", "password", { type: "password", required: true, autocomplete: "current-password" }),
  ];
  const login = form(fields, h("button", { class: "primary" }, "Log in"), async ({ name, password }) => {
    await logIn(name, password).catch((error) => {
      const isGuest = name === "guest" && error instanceof ApiError && error.isLoggedOut;
      throw isGuest
        ? new Error("The password is wrong, or this is not localhost, where alone guest may log in.")
        : error;
    });
    proceed();
  });
  return h("main", { class: "login" }, h("div", { class: "card" }, brand(), h("h1", {}, "Log in"), notice, login));
}
