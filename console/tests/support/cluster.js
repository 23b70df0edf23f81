// Three nodes of the binary in CONSOLE_BINARY, on loopback addresses of their own.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomBytes, randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const PATIENCE_MILLIS = 60_000;
export const ADMIN = { name: "admin", password: "pass wörd" };

export async function until(what, condition) {
  const deadline = Date.now() + PATIENCE_MILLIS;
  while (!(await condition())) {
    assert(Date.now() < deadline, `gave up waiting until ${what}`);
    await sleep(100);
  }
}

export class Cluster {
  #home = mkdtempSync(join(tmpdir(), "leveret-console-"));
  #network = `127.${randomInt(1, 255)}.${randomInt(256)}`;
  #secret = randomBytes(32).toString("base64");
  #processes = [];
  hosts = [1, 2, 3].map((node) => `${this.#network}.${node}`);

  async start() {
    process.on("exit", () => this.#processes.forEach((child) => child.kill("SIGKILL")));
    process.on("SIGTERM", () => process.exit(1));
    this.hosts.forEach((_, place) => this.spawn(place));
    const isReady = (host) =>
      fetch(`http://${host}:15672/readyz`).then(
        ({ ok }) => ok,
        () => false,
      );
    for (const [place, host] of this.hosts.entries()) {
      await until(`${host} is ready`, () => {
        assert.equal(this.#processes[place].exitCode, null, readFileSync(join(this.#home, `${host}.log`), "utf8"));
        return isReady(host);
      });
    }
    await until("every node leads a shard, and none moves", async () => {
      const { nodes, shards } = await this.api("GET", "cluster");
      const allLead = nodes.length === 3 && nodes.every(({ leaders }) => leaders > 0);
      return allLead && shards.every(({ leader, moving }) => leader && !moving);
    });
    return this;
  }

  spawn(place) {
    const binary = process.env.CONSOLE_BINARY ?? assert.fail("set CONSOLE_BINARY, or run make test-console");
    const host = this.hosts[place];
    const log = openSync(join(this.#home, `${host}.log`), "a");
    const options = ["--bind", host, "--data-dir", join(this.#home, host), "--peers", this.hosts.join(",")];
    const env = {
      LEVERET_CLUSTER_SECRET: this.#secret,
      LEVERET_ADMIN_PASSWORD: ADMIN.password,
      LEVERET_DISK_FREE_LIMIT: "1MiB",
    };
    this.#processes[place] = spawn(binary, ["serve", ...options], { env, stdio: ["ignore", log, log] });
  }

  async kill(place) {
    if (this.#processes[place].kill("SIGKILL")) await once(this.#processes[place], "exit");
  }

  async stop() {
    await Promise.all(this.hosts.map((_, place) => this.kill(place)));
    rmSync(this.#home, { recursive: true });
  }

  get url() {
    return `http://${this.hosts[0]}:15672/`;
  }

  /** For amqplib. */
  amqp(place) {
    return { hostname: this.hosts[place], username: ADMIN.name, password: ADMIN.password };
  }

  /** A request of the administrator's, which must succeed. */
  async api(method, path, body) {
    const headers = { authorization: `Basic ${Buffer.from(`${ADMIN.name}:${ADMIN.password}`).toString("base64")}` };
    const response = await fetch(`${this.url}api/${path}`, { method, headers, body: body && JSON.stringify(body) });
    const text = await response.text();
    assert(response.ok, `${method} ${path}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }

  declare(queue, args = {}) {
    return this.api("PUT", `queues/%2F/${encodeURIComponent(queue)}`, { durable: true, arguments: args });
  }

  publish(queue, payload, more = {}) {
    return this.api("POST", "exchanges/%2F/amq.default/publish", { routing_key: queue, payload, ...more });
  }

  awaitDepth(queue, depth) {
    const has = async () => (await this.api("GET", `queues/%2F/${encodeURIComponent(queue)}`)).messages === depth;
    return until(`${queue} has ${depth} messages`, has);
  }

  async addUser(name, tags) {
    await this.api("PUT", `users/${name}`, { password: "secret", tags });
    await this.api("PUT", `permissions/%2F/${name}`, { configure: "", write: "", read: ".*" });
    return { name, password: "secret" };
  }
}
