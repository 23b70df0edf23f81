// Logins, what each tag may see, and administration.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer, request } from "node:http";

import amqp from "amqplib";

import { setUp } from "./support/browser.js";
import { ADMIN } from "./support/cluster.js";

const { cluster, scenario } = await setUp();

/** Runs `steps` with the URL of a server of its own. */
async function serving(handle, steps) {
  const server = createServer(handle).listen(0, cluster.hosts[0]);
  await once(server, "listening");
  await steps(`http://${cluster.hosts[0]}:${server.address().port}/`).finally(() =>
    server.close().closeAllConnections(),
  );
}

const menuOf = ({ page }) => page.getByRole("navigation", { name: "Main" }).getByRole("link").allTextContents();

scenario("a login outlives a reload, is hidden from scripts, and ends with the logout", async (operator) => {
  const { page } = operator;
  await operator.logIn({ ...ADMIN, password: "wrong" }, "users");
  await operator.sees("The user name or the password is wrong");
  await operator.logIn(ADMIN, "users");
  await operator.reload();
  await operator.sees("administrator", operator.row("admin"));
  const cookies = await page.context().cookies();
  assert.deepEqual(
    cookies.map(({ httpOnly, sameSite }) => [httpOnly, sameSite]),
    [[true, "Strict"]],
  );

  await operator.press("Log out");
  await operator.sees("Your session has ended");
  await page.context().addCookies(cookies);
  await operator.reload();
  await page.getByLabel("Password").waitFor();
});

scenario("a login holds behind a balancer that takes turns and adds a prefix", async (operator) => {
  let turn = 0;
  const balance = (asked, answer) => {
    const { method, headers, url } = asked;
    const target = {
      host: cluster.hosts[turn++ % 3],
      port: 15672,
      method,
      headers,
      path: url.replace("/broker/", "/"),
    };
    const relay = (reply) => reply.pipe(answer.writeHead(reply.statusCode, reply.headers));
    asked.pipe(request(target, relay).on("error", () => answer.destroy()));
  };
  await serving(balance, async (url) => {
    operator.url = `${url}broker/`;
    await operator.logIn(ADMIN, "queues");
    await operator.press("New queue");
    await operator.confirm("Declare", { Name: "balanced" });
    await operator.sees("replicated");
  });
});

scenario("a page of another origin can neither use the login nor frame the console", async (operator) => {
  const { page } = operator;
  await cluster.declare("guarded");
  await cluster.publish("guarded", "stays");
  await operator.logIn();
  await operator.reload();
  // On the same host, so that the browser does send the cookie.
  await serving(
    (_, answer) => answer.end("elsewhere"),
    async (url) => {
      // Without the console's header the API asks for a password, and the request would wait for one.
      const httpCredentials = { username: "nobody", password: "none" };
      const context = page.context();
      const other = await context.browser().newPage({ storageState: await context.storageState(), httpCredentials });
      await other.goto(url);
      const outcomes = await other.evaluate(async (console) => {
        const take = { method: "POST", credentials: "include", body: '{"count": 1, "ackmode": "ack_requeue_false"}' };
        const target = `${console}api/queues/%2F/guarded/get`;
        return (
          await Promise.allSettled([
            fetch(target, take),
            fetch(target, { ...take, headers: { "x-leveret-session": "1" } }),
          ])
        ).map(({ status }) => status);
      }, cluster.url);
      assert.deepEqual(outcomes, ["rejected", "rejected"]);
      const refusal = other.waitForEvent("console", (line) => line.text().includes("frame-ancestors"));
      await other.evaluate(
        (src) => document.body.append(Object.assign(document.createElement("iframe"), { src })),
        cluster.url,
      );
      await refusal;
      await other.close();
    },
  );
  await cluster.awaitDepth("guarded", 1);
});

scenario("a user sees only what its tags allow, and is logged out by a new password", async (operator) => {
  await operator.logIn(await cluster.addUser("app", ""));
  await operator.sees("Not management user");
  await operator.logIn(await cluster.addUser("reader", "management"));
  const menu = ["Overview", "Queues", "Exchanges", "Delayed", "Connections", "Channels", "Policies", "Vhosts"];
  assert.deepEqual(await menuOf(operator), menu);
  await operator.open("users");
  await operator.sees("It needs the tag administrator");
  await operator.open("queues");
  await operator.press("New queue");
  await operator.fill({ Name: "forbidden", Vhost: { option: "/" } });
  await operator.press("Declare");
  await operator.sees("You may not do this", operator.dialog);

  await cluster.api("PUT", "users/reader", { password: "another", tags: "management" });
  await operator.sees("Your session has ended");
});

scenario("an administrator sets up a vhost and its user, and closes that user's connection", async (operator) => {
  await operator.logIn(ADMIN, "vhosts");
  await operator.press("New vhost");
  await operator.confirm("Save", { Name: "shop" });
  await operator.press("Set limits");
  await operator.confirm("Save", { "Most queues": "12" });
  await operator.sees("12", operator.card("Limits"));

  await operator.open("users");
  await operator.press("New user");
  await operator.confirm("Save", { Name: "till", Password: "secret" });
  await operator.press("Edit");
  await operator.dialog.getByLabel("monitoring").check();
  await operator.confirm("Save");
  await operator.press("Set permission");
  await operator.confirm("Save", { Vhost: { option: "shop" }, Configure: "^till" });
  await operator.sees("^till", operator.row("shop"));
  assert.deepEqual((await cluster.api("GET", "users/till")).tags, ["monitoring"]);

  const client = await amqp.connect({ ...cluster.amqp(2), username: "till", password: "secret", vhost: "shop" });
  const closed = new Promise((resolve) => client.on("error", () => {}).on("close", resolve));
  await operator.open("connections");
  await operator.row("till").getByRole("link").click();
  await operator.press("Close");
  await operator.confirm("Close");
  assert.equal((await closed).code, 320);
});

scenario("definitions are exported, and imported again", async (operator) => {
  await cluster.declare("saved");
  await operator.logIn(ADMIN, "definitions");
  const [download] = await Promise.all([operator.page.waitForEvent("download"), operator.press("Download")]);
  await cluster.api("DELETE", "queues/%2F/saved");
  const buffer = await readFile(await download.path());
  await operator.page.getByLabel("File").setInputFiles({ name: "saved.json", mimeType: "application/json", buffer });
  await operator.press("Import");
  await operator.confirm("Import");
  await cluster.awaitDepth("saved", 0);
});

scenario("the theme follows the system until it is chosen", async (operator) => {
  const { page } = operator;
  const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  await operator.logIn();
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await operator.press("Theme");
  await operator.reload();
  await operator.sees("Overview");
  assert.equal(await background(), light);
});
