// Headless Chromium in front of a cluster. CHROMIUM names the program, unless it is `chromium` on the path.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { after, test } from "node:test";

import { chromium } from "playwright-core";

import { ADMIN, Cluster, PATIENCE_MILLIS, until } from "./cluster.js";

/** What an operator does, by the roles and labels that a screen reader would find. */
export class Operator {
  constructor(page, url) {
    this.page = page;
    this.url = url;
  }

  async logIn({ name, password } = ADMIN, address = "") {
    await this.open(address);
    await this.page.getByLabel("User name").fill(name);
    await this.page.getByLabel("Password").fill(password);
    await this.press("Log in");
    await this.page.getByRole("navigation", { name: "Main" }).or(this.page.getByRole("alert")).first().waitFor();
  }

  /** It returns once the view of the address has replaced the last one. */
  async open(address) {
    const old = await this.page.$("h1");
    const changes = this.page.url() !== `${this.url}#/${address}`;
    await this.page.goto(`${this.url}#/${address}`);
    if (old && changes && this.page.url().startsWith(this.url)) await old.waitForElementState("hidden");
  }

  /** A node that is short of CPU may be without its majority for a moment, and then gives the cookie later. */
  async reload() {
    await until("there is a cookie", async () => (await this.page.context().cookies()).length > 0);
    await this.page.reload();
  }

  press(name, within = this.page) {
    return within.getByRole("button", { name, exact: true }).click();
  }

  follow(name, within = this.page.getByRole("main")) {
    return within.getByRole("link", { name, exact: true }).click();
  }

  sees(text, within = this.page) {
    return within.getByText(text).first().waitFor();
  }

  card(name) {
    return this.page.getByRole("region", { name, exact: true });
  }

  row(text) {
    return this.page.getByRole("row").filter({ hasText: text });
  }

  get dialog() {
    return this.page.getByRole("dialog");
  }

  /** Fills the open dialog by its labels. `pairs` has the rows to add, by the noun of their button. */
  async fill(fields, pairs = {}) {
    for (const [label, value] of Object.entries(fields)) {
      const control = this.dialog.getByLabel(label, { exact: true });
      await (value.option ? control.selectOption(value.option) : control.fill(value));
    }
    for (const [noun, rows] of Object.entries(pairs)) {
      for (const [name, value] of Object.entries(rows)) {
        await this.press(`Add ${noun}`, this.dialog);
        await this.dialog.getByLabel(`Name of ${noun}`).last().fill(name);
        await this.dialog.getByLabel(`Value of ${noun}`).last().fill(value);
      }
    }
  }

  /** Sends the open dialog, which must succeed. */
  async confirm(verb, fields = {}, pairs = {}) {
    await this.fill(fields, pairs);
    // The list of vhosts comes after the dialog.
    for (const select of await this.dialog.locator("select").all())
      await select.locator("option").first().waitFor({ state: "attached" });
    await this.press(verb, this.dialog);
    await this.page.locator("body:not(:has(dialog)), dialog [role=alert]").waitFor();
    assert.deepEqual(await this.dialog.getByRole("alert").allTextContents(), []);
  }
}

export function launch() {
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic", "--no-proxy-server"],
  });
}

/** Starts what the tests of one file share. Each `scenario` has a browser context of its own. */
export async function setUp() {
  const [cluster, browser] = await Promise.all([new Cluster().start(), launch()]);
  after(() => Promise.all([browser.close(), cluster.stop()]));

  const scenario = (promise, steps) =>
    test(promise, { timeout: 5 * PATIENCE_MILLIS }, async () => {
      const [page, faults] = [await browser.newPage(), []];
      page.setDefaultTimeout(PATIENCE_MILLIS);
      page.on("pageerror", (error) => faults.push(error.stack));
      // A breach of the content security policy is logged, as is each refused request.
      page.on(
        "console",
        (line) => line.type() === "error" && !/^Failed to load resource/.test(line.text()) && faults.push(line.text()),
      );
      page.on(
        "response",
        (response) => response.headers()["www-authenticate"] && faults.push(`a password prompt for ${response.url()}`),
      );
      try {
        await steps(new Operator(page, cluster.url));
      } catch (error) {
        console.error(`${page.url()} shows:\n${await page.locator("body").innerText()}`, faults);
        throw error;
      } finally {
        await page.close();
      }
      assert.deepEqual(faults, []);
    });
  return { cluster, scenario };
}
