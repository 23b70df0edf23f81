// Whatever users write stays text.

import assert from "node:assert/strict";

import amqp from "amqplib";

import { setUp } from "./support/browser.js";
import { ADMIN } from "./support/cluster.js";

const { cluster, scenario } = await setUp();

const markup = (place) => `<img src=x onerror=alert(1)>"'&amp;<b>${place}</b>/?#%`;
const [queue, exchange] = [markup("queue"), markup("exchange")];

scenario("names, headers and bodies that hold markup are shown as text", async (operator) => {
  const { page } = operator;
  const client = await amqp.connect(cluster.amqp(1), { clientProperties: { connection_name: markup("client") } });
  const seesLiterally = async (...places) => {
    for (const place of places) await operator.sees(markup(place));
    assert.equal(await page.locator("main :is(img, b), dialog :is(img, b)").count(), 0);
  };
  try {
    const channel = await client.createConfirmChannel();
    await channel.assertQueue(queue, { arguments: { [markup("argument")]: markup("value") } });
    await channel.assertExchange(exchange, "direct");
    await channel.bindQueue(queue, exchange, markup("key"));
    const headers = { [markup("header")]: markup("content"), nested: { list: [markup("item")] } };
    channel.publish(exchange, markup("key"), Buffer.from(markup("body")), { headers, type: markup("type") });
    channel.publish(exchange, markup("key"), Buffer.from(JSON.stringify(["<b>json</b>"])));
    await channel.waitForConfirms();

    await operator.logIn();
    await seesLiterally("queue");
    await operator.follow(queue, operator.card("Longest queues"));
    await operator.follow("Arguments");
    await seesLiterally("queue", "argument", "value");
    assert.equal(await page.title(), `${queue} · Leveret`);
    await operator.press("Delete");
    await operator.sees(queue, operator.dialog);
    await operator.press("Cancel");

    await operator.follow("Messages");
    for (const place of [0, 1]) await page.locator("summary").nth(place).click();
    assert.equal(await page.locator("pre").first().textContent(), markup("body"));
    await operator.sees('"<b>json</b>"', page.locator("pre").last());
    await seesLiterally("header", "content", "type");

    await operator.follow("Bindings");
    await operator.follow(exchange);
    await operator.sees(queue, operator.card("Bindings"));
    await page.getByLabel("Where would this routing key go?").fill(markup("key"));
    await operator.sees(`It would reach 1 queue: ${queue}`);
    await seesLiterally("exchange");

    await channel.consume(queue, () => {}, { consumerTag: markup("tag"), exclusive: true });
    await operator.open("cluster");
    await operator.sees("exclusive consumer", operator.row(queue));
    await operator.open("connections");
    await seesLiterally("client");
    await operator.open("channels");
    await page.locator("tbody a").click();
    await seesLiterally("tag", "queue");
  } finally {
    await client.close();
  }
});

scenario("a name that a browser would resolve is not taken for another", async (operator) => {
  await cluster.declare("contents");
  await operator.logIn(ADMIN, "queues/%2F/.");
  await operator.sees('A browser cannot address the name "."');
  assert.equal(await operator.page.getByRole("button", { name: "Purge" }).count(), 0);
});
