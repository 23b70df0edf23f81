// Nodes that are drained, killed and cut off. The scenarios follow one another.

import { setUp } from "./support/browser.js";
import { ADMIN } from "./support/cluster.js";

const { cluster, scenario } = await setUp();
const [first, second, third] = cluster.hosts;

scenario("the overview charts a backlog, and names a queue that holds dead letters", async (operator) => {
  await operator.logIn();
  await operator.sees("Nothing needs attention");
  await cluster.declare("lossy", { "x-max-length": 2, "x-dead-letter-exchange": "missing" });
  for (const body of ["oldest", "b", "c"]) await cluster.publish("lossy", body);
  await operator.sees(/Ready\s*2/, operator.card("Backlog"));
  await operator
    .card("Needs attention")
    .getByRole("listitem")
    .filter({ hasText: "Dead letters held" })
    .getByRole("link")
    .click();
  await operator.sees("oldest");
});

scenario("a killed node appears as down, and as running when it is back", async (operator) => {
  await operator.logIn(ADMIN, "cluster");
  await operator.sees("running", operator.card(third));
  await cluster.kill(2);
  await operator.sees("down", operator.card(third));
  await operator.sees("down", operator.card("Shards"));
  await operator.open("");
  await operator.sees(`Node ${third} is down`);
  await operator.sees("short of replicas");

  cluster.spawn(2);
  await operator.open("cluster");
  await operator.sees("running", operator.card(third));
});

scenario("a node is drained after a question, and the drain is ended", async (operator) => {
  await operator.logIn(ADMIN, "cluster");
  await operator.press("Drain", operator.card(second));
  await operator.confirm("Drain");
  await operator.sees("draining", operator.card(second));
  await operator.press("End drain");
  await operator.card(second).getByText("draining").waitFor({ state: "hidden" });
});

scenario(
  "a node without a majority can be logged in to, and one that is gone leaves its last figures",
  async (operator) => {
    await Promise.all([cluster.kill(1), cluster.kill(2)]);
    await operator.logIn();
    await operator.sees(`${first} is cut off`);
    [1, 2].forEach((place) => cluster.spawn(place));
    await operator.reload();
    await operator.open("exchanges");
    await operator.sees("amq.topic");
    await cluster.kill(0);
    await operator.sees("The node does not answer. These are the last figures.");
    await operator.sees("amq.topic");
  },
);
