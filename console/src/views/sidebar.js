import { href } from "../core/address.js";
import { h, svg } from "../core/dom.js";
import { logOut, may, user } from "../core/session.js";
import { toggleTheme } from "../core/theme.js";
import { SECTIONS } from "../sections.js";
import { button } from "../ui/parts.js";
import { brand } from "./login.js";

/** @param {string} current @param {() => void} skip */
export function sidebar(current, skip) {
  const links = SECTIONS.filter(({ role }) => may(role)).map(({ path, label, icon }) => {
    const picture = svg("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: icon }));
    return h("a", { href: href(path), "aria-current": path === current && "page" }, picture, label);
  });
  const account = [
    h("span", { title: user?.tags.join(", ") }, user?.name),
    button("Theme", toggleTheme, "quiet small"),
    button("Log out", logOut, "quiet small"),
  ];
  return h(
    "aside",
    { class: "sidebar" },
    button("Skip to content", skip, "skip"),
    brand(),
    h("nav", { "aria-label": "Main" }, links),
    h("div", { class: "account" }, account),
  );
}
