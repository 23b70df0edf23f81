// Declaring, publishing, browsing and redriving.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";

import { setUp } from "./support/browser.js";
import { ADMIN, until } from "./support/cluster.js";

const { cluster, scenario } = await setUp();

scenario("a queue is declared, and what is published to it is browsed without being consumed", async (operator) => {
  await operator.logIn(ADMIN, "queues");
  await operator.press("New queue");
  await operator.confirm(
    "Declare",
    { Name: "orders", Kind: { option: "quorum" } },
    { argument: { "x-max-length": "100" } },
  );
  assert.deepEqual((await cluster.api("GET", "queues/%2F/orders")).arguments, {
    "x-max-length": 100,
    "x-queue-type": "quorum",
  });

  await operator.follow("Messages");
  await operator.sees("No messages");
  await operator.press("Publish");
  const body = '{"id":12345678901234567890,\n"items":["tea",{}],"note":"a, b: {c}"}';
  await operator.confirm(
    "Publish",
    { Body: body },
    { header: { trace: "9007199254740993" }, property: { message_id: "7" } },
  );
  await operator.page.locator("summary").click();
  const formatted =
    '{\n  "id": 12345678901234567890,\n  "items": [\n    "tea",\n    {}\n  ],\n  "note": "a, b: {c}"\n}';
  assert.equal(await operator.page.locator("pre").textContent(), formatted);
  await operator.sees("9007199254740993");
  await operator.sees("application/json");

  const [message] = await cluster.api("POST", "queues/%2F/orders/get", { count: 9, ackmode: "ack_requeue_false" });
  assert.deepEqual([message.payload, message.redelivered, message.properties.message_id], [body, false, "7"]);
});

scenario("dead letters are redriven, first those chosen and then all", async (operator) => {
  await cluster.declare("jobs.dead");
  await cluster.declare("jobs", { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs.dead" });
  for (const job of ["first", "second", "third"]) await cluster.publish("jobs", job);
  await cluster.api("POST", "queues/%2F/jobs/get", { count: 3, ackmode: "reject_requeue_false" });
  await cluster.awaitDepth("jobs.dead", 3);

  await operator.logIn(ADMIN, "queues/%2F/jobs.dead/messages");
  await operator.sees("rejected in jobs");
  await operator.page.getByRole("listitem").filter({ hasText: "second" }).getByRole("checkbox").check();
  await operator.press("Redrive 1 selected");
  await operator.confirm("Redrive");
  assert.deepEqual(
    (await cluster.api("GET", "queues/%2F/jobs/messages")).items.map(({ payload }) => payload),
    ["second"],
  );
  await operator.press("Redrive all");
  await operator.confirm("Redrive");
  await operator.sees("No messages");
  await cluster.awaitDepth("jobs", 3);
});

scenario("messages are paged, moved, and purged only after a question", async (operator) => {
  await Promise.all([cluster.declare("long"), cluster.declare("parked")]);
  for (let number = 1; number <= 21; number++) await cluster.publish("long", `message ${number}.`);
  await operator.logIn(ADMIN, "queues/%2F/long/messages");
  await operator.press("Next");
  await operator.sees("message 21.");
  await operator.press("Move all");
  await operator.confirm("Move", { "To queue": "parked" });

  await operator.open("queues/%2F/parked");
  await operator.press("Purge");
  await operator.sees("21 messages will be lost", operator.dialog);
  await operator.page.keyboard.press("Enter");
  await operator.dialog.waitFor({ state: "hidden" });
  await cluster.awaitDepth("parked", 21);
  await operator.press("Purge");
  await operator.confirm("Purge");
  await cluster.awaitDepth("parked", 0);
  await operator.press("Delete");
  await operator.confirm("Delete");
  await operator.open("queues/%2F/parked");
  await operator.sees("This does not exist");
});

scenario("a binary body is shown in hex, and downloaded whole", async (operator) => {
  const body = Buffer.alloc(60_000, "ff004142", "hex");
  await cluster.declare("blobs");
  await cluster.publish("blobs", body.toString("base64"), { payload_encoding: "base64" });
  await operator.logIn(ADMIN, "queues/%2F/blobs/messages");
  await operator.page.locator("summary").click();
  await operator.sees("0010  ff 00 41 42");
  const [download] = await Promise.all([operator.page.waitForEvent("download"), operator.press("Download body")]);
  assert(body.equals(await readFile(await download.path())));
});

scenario("arguments show their origin, and a wrong change is explained", async (operator) => {
  await cluster.declare("capped", { "x-max-length": 100, "x-expires": 900_000 });
  await operator.logIn(ADMIN, "policies");
  await operator.press("New policy");
  await operator.confirm("Save", { Name: "cap", Pattern: "^capped$" }, { key: { "max-length": "10" } });
  await operator.open("queues/%2F/capped/arguments");
  await operator.sees(/10\s*policy cap\s*overrides the declared 100/, operator.row("x-max-length"));

  await operator.press("Change arguments");
  await operator.dialog.getByLabel("Remove argument").first().click();
  await operator.fill({}, { argument: { "x-message-ttl": "soon" } });
  await operator.press("Change", operator.dialog);
  await operator.sees("invalid arg 'x-message-ttl'", operator.dialog);
  await operator.dialog.getByLabel("Value of argument").last().fill("5000");
  await operator.confirm("Change");
  await operator.sees("declared", operator.row("x-message-ttl"));
  assert.equal(await operator.row("x-expires").count(), 0);
});

scenario("a routing key is traced through the drawing of the bindings", async (operator) => {
  await Promise.all([cluster.declare("paid"), cluster.declare("sent")]);
  await operator.logIn(ADMIN, "exchanges");
  await operator.press("New exchange");
  await operator.confirm("Declare", { Name: "shop" });
  for (const queue of ["paid", "sent"]) {
    await operator.press("New binding");
    await operator.confirm("Bind", { To: queue, "Routing key": `*.${queue}` });
  }
  // A cycle must not keep the drawing from ending.
  await cluster.api("POST", "bindings/%2F/e/shop/e/shop", { routing_key: "again" });
  await operator.sees("again", operator.card("Routing"));
  await operator.page.getByLabel("Where would this routing key go?").fill("eu.paid");
  await operator.sees("It would reach 1 queue: paid");
  await operator.reload();
  await operator.sees("It would reach 1 queue: paid");
  assert.deepEqual(await operator.page.locator(".box.queue.taken").allTextContents(), ["paidqueue"]);

  await operator.press("Remove", operator.row("*.paid"));
  await operator.confirm("Remove");
  await operator.sees("It would reach no queue");
});

scenario(
  "the list of queues is searched, sorted and paged by keyboard, and its address keeps that",
  async (operator) => {
    const { page } = operator;
    const queues = Array.from({ length: 120 }, (_, number) => ({ name: `many-${100 + number}`, durable: true }));
    await cluster.api("POST", "definitions/%2F", { queues });
    await cluster.publish("many-177", "the only one");
    const firstIs = (name) =>
      until(`${name} is first`, async () => (await page.locator("tbody a").first().textContent()) === name);
    await operator.logIn(ADMIN, "queues");
    await page.keyboard.press("/");
    await page.keyboard.type("MANY-");
    await operator.sees("1 to 50 of 120");
    await page.getByRole("button", { name: "Next" }).press("Enter");
    await firstIs("many-150");
    // The focus has outlived the refresh.
    await page.keyboard.press("Enter");
    await firstIs("many-200");
    await page.getByRole("button", { name: "Total" }).press("Enter");
    await firstIs("many-177");
    await operator.reload();
    await firstIs("many-177");
    await operator.sees("1 to 50 of 120");
  },
);
