// Times the console with 100,000 queues on three nodes: CONSOLE_BINARY=... node tests/many-queues.js

import amqp from "amqplib";

import { launch, Operator } from "./support/browser.js";
import { Cluster } from "./support/cluster.js";

const [QUEUES, ROUNDS] = [100_000, 9];
const names = Array.from({ length: QUEUES }, (_, number) => `queue-${number}`);

/** Each gets a message, since a queue that has never had one costs next to nothing. */
async function fill(cluster) {
  await cluster.api("POST", "definitions/%2F", { queues: names.map((name) => ({ name, durable: true })) });
  const client = await amqp.connect(cluster.amqp(0));
  const channel = await client.createConfirmChannel();
  for (const [place, name] of [...names, "queue-77777"].entries()) {
    channel.sendToQueue(name, Buffer.from("message"));
    if (place % 1000 === 0) await channel.waitForConfirms();
  }
  await client.close();
}

/** In the page: the milliseconds from an action until the first row has a name. */
async function timeUntil({ action, first }) {
  const began = performance.now();
  if (action.address) location.hash = action.address;
  if (action.press) [...document.querySelectorAll("button")].find((it) => it.textContent === action.press).click();
  if (action.search) Object.assign(document.querySelector("[type=search]"), { value: action.search }).oninput();
  do await new Promise(requestAnimationFrame);
  while (document.querySelector("tbody a")?.textContent !== first);
  return performance.now() - began;
}

const STEPS = {
  "Open the list": { action: { address: "#/queues" }, first: "queue-0" },
  "Next page": { action: { press: "Next" }, first: names.toSorted()[50] },
  "Sort by length": { action: { press: "Total" }, first: "queue-77777" },
  "Search, with its 150 ms wait for more keys": { action: { search: "queue-42424" }, first: "queue-42424" },
  "Open the overview": { action: { address: "#/" }, first: "queue-77777" },
};

const [cluster, browser] = await Promise.all([new Cluster().start(), launch()]);
try {
  await fill(cluster);
  const operator = new Operator(await browser.newPage(), cluster.url);
  await operator.logIn();
  const times = Object.keys(STEPS).map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [place, step] of Object.values(STEPS).entries())
      times[place].push(await operator.page.evaluate(timeUntil, step));
  }
  for (const [place, name] of Object.keys(STEPS).entries()) {
    const sorted = times[place].map(Math.round).sort((a, b) => a - b);
    console.log(`${name}: median ${sorted[ROUNDS >> 1]} ms, worst ${sorted.at(-1)} ms`);
  }
} finally {
  await Promise.all([browser.close(), cluster.stop()]);
}
