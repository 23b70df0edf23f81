import { setUp } from "./support/browser.js";
import { ADMIN } from "./support/cluster.js";

const { cluster, scenario } = await setUp();

scenario("a shovel is defined, seen to move a message, and deleted", async (operator) => {
  await Promise.all([cluster.declare("here"), cluster.declare("there")]);
  await cluster.publish("here", "parcel");
  await operator.logIn(ADMIN, "shovels");
  await operator.sees("No shovels");
  await operator.press("New shovel");
  await operator.dialog.getByRole("group", { name: "From" }).getByLabel("Queue or exchange").fill("here");
  await operator.dialog.getByRole("group", { name: "To" }).getByLabel("Queue or exchange").fill("there");
  await operator.confirm("Start", { Name: "across" });
  await operator.sees("running", operator.row("across"));
  await cluster.awaitDepth("here", 0);
  await operator.open("queues/%2F/there/messages");
  await operator.sees("parcel");

  await operator.open("shovels");
  await operator.press("Restart");
  await operator.confirm("Restart");
  await operator.press("Delete");
  await operator.confirm("Delete");
  await operator.sees("No shovels");
});
