// Shows the login form, or the view that the address names.

import { pathParts } from "./core/address.js";
import { ApiError } from "./core/api.js";
import { h, replace } from "./core/dom.js";
import { stopFeeds } from "./core/feed.js";
import { forget, may, resume, user } from "./core/session.js";
import { SECTIONS } from "./sections.js";
import { forgetCharts } from "./ui/chart.js";
import { empty, failure, toasts } from "./ui/notices.js";
import { heading, link } from "./ui/parts.js";
import { loginView } from "./views/login.js";
import { sidebar } from "./views/sidebar.js";

const main = h("main");

/** @param {string[]} parts */
function viewAt([name, ...rest]) {
  const section = SECTIONS.find(({ path }) => path === name);
  const view = section?.views[rest.length];
  if (!view) return [heading("Not found"), empty("There is no such page", link("Go to the overview"))];
  if (may(section.role)) return view(...rest);
  return [heading(section.label), empty("Your user may not see this", `It needs the tag ${section.role}.`)];
}

function navigate() {
  if (!user) return;
  stopFeeds();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  const parts = pathParts();
  replace(main, viewAt(parts));
  replace(document.body, [sidebar(parts[0], focusHeading), main, toasts]);
  document.querySelector(".sidebar [aria-current]")?.scrollIntoView({ inline: "center", block: "nearest" });
  document.title = `${main.querySelector("h1")?.textContent} · Leveret`;
  scrollTo(0, 0);
  focusHeading();
}

function focusHeading() {
  main.querySelector("h1")?.focus({ preventScroll: true });
}

/** The address stays, so that the login leads back to it. @param {Child} [notice] */
function showLogin(notice) {
  stopFeeds();
  forget();
  forgetCharts();
  document.title = "Log in · Leveret";
  replace(document.body, [loginView(notice, navigate), toasts]);
  document.querySelector("input")?.focus();
}

addEventListener("hashchange", navigate);
addEventListener("logged-out", () => user && showLogin(h("p", { class: "notice" }, "Your session has ended.")));
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || document.activeElement?.closest("input, textarea, select, dialog")) return;
  if (!(search instanceof HTMLInputElement)) return;
  event.preventDefault();
  search.focus();
});

resume().then(navigate, (error) => showLogin(!(error instanceof ApiError && error.isLoggedOut) && failure(error)));
