import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { EventEmitter, on, once } from "node:events";
import process from "node:process";
import { test } from "node:test";

import amqp from "amqplib";

const PATIENCE = { timeout: 60_000 };

async function open(t, host = "127.0.0.1") {
  const connection = await amqp.connect(`amqp://${host}`);
  t.after(() => connection.close().catch(() => {}));
  return [await connection.createConfirmChannel(), connection];
}

/** Returns a function that waits for the next delivery. */
async function consume(channel, queue, options) {
  const arrivals = new EventEmitter();
  const deliveries = on(arrivals, "message");
  await channel.consume(queue, (message) => arrivals.emit("message", message), options);
  return async () => (await deliveries.next()).value[0];
}

test("a topic routes confirmed messages with their headers, and returns the rest", PATIENCE, async (t) => {
  const [channel] = await open(t);
  const { queue } = await channel.assertQueue("", { exclusive: true });
  await channel.assertExchange("logs", "topic");
  await channel.bindQueue(queue, "logs", "*.error");
  const headers = { count: 3, share: 0.5, tags: ["a", null], raw: Buffer.from([0, 255]), nested: { on: true } };
  const returned = once(channel, "return");
  channel.publish("logs", "disk.info", Buffer.from("fine"), { mandatory: true });
  channel.publish("logs", "disk.error", Buffer.from("full"), { headers });
  await channel.waitForConfirms();

  assert.equal((await returned)[0].fields.replyCode, 312);
  const message = await channel.get(queue);
  assert.deepEqual([message.content.toString(), message.properties.headers], ["full", headers]);
});

test("the options of a queue order, limit and dead-letter its messages", PATIENCE, async (t) => {
  const [channel] = await open(t);
  await channel.assertQueue("failed");
  await channel.assertQueue("tasks", { maxPriority: 5, deadLetterExchange: "", deadLetterRoutingKey: "failed" });
  for (const priority of [1, 5]) channel.sendToQueue("tasks", Buffer.from(`p${priority}`), { priority });
  await channel.waitForConfirms();
  await channel.prefetch(1);
  channel.nack(await (await consume(channel, "tasks"))(), false, false);

  const dead = await (await consume(channel, "failed"))();
  assert.deepEqual([dead.content.toString(), dead.properties.headers["x-death"][0].reason], ["p5", "rejected"]);
});

test("a request is answered directly from another node", PATIENCE, async (t) => {
  const [[client], [server]] = [await open(t), await open(t, "127.0.0.2")];
  await server.assertQueue("echo", { durable: false });
  const [request, reply] = [
    await consume(server, "echo", { noAck: true }),
    await consume(client, "amq.rabbitmq.reply-to", { noAck: true }),
  ];
  client.sendToQueue("echo", Buffer.from("hello"), { replyTo: "amq.rabbitmq.reply-to", correlationId: "7" });
  const { content, properties } = await request();
  server.sendToQueue(properties.replyTo, content, { correlationId: properties.correlationId });
  assert.equal((await reply()).properties.correlationId, "7");
});

test("a deleted queue cancels its consumer, and is then not found", PATIENCE, async (t) => {
  const [channel] = await open(t);
  await channel.assertQueue("brief");
  const next = await consume(channel, "brief");
  await channel.deleteQueue("brief");
  assert.equal(await next(), null);
  channel.on("error", () => {});
  await assert.rejects(channel.checkQueue("brief"), { code: 404 });
});

test("what a killed node had delivered comes again on another", PATIENCE, async (t) => {
  const [channel, connection] = await open(t);
  await channel.assertQueue("jobs");
  channel.sendToQueue("jobs", Buffer.from("unfinished"), { persistent: true });
  await channel.waitForConfirms();
  await (await consume(channel, "jobs"))();
  connection.on("error", () => {});
  process.kill(Number(process.env.NODE_PIDS.split(" ")[0]), "SIGKILL");

  const [other] = await open(t, "127.0.0.2");
  const again = await (await consume(other, "jobs"))();
  assert.deepEqual([again.content.toString(), again.fields.redelivered], ["unfinished", true]);
});
