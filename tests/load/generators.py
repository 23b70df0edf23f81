"""Runs one workload against one broker. Its first option may name a generator other than that of AMQP 0-9-1."""

import base64
import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

SECONDS = "4"


def pid_of(host: str) -> str:
    sockets = subprocess.check_output(["ss", "-Hltnp", "src", f"{host}:5672"], text=True)
    found = re.search(r"pid=(\d+)", sockets)
    return found[1] if found else sys.exit(f"no broker listens on {host}:5672")


def run(*command: str | Path) -> str:
    subprocess.run(["sync"], check=True)
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip() or done.stdout.strip())
    return done.stdout


def rate(pattern: str, output: str) -> dict[str, float]:
    found = re.search(pattern, output)
    if not found:
        raise RuntimeError(f"no rate in {output!r}")
    return {"rate": float(found[1])}


def manage_queue(host: str, method: str, body: dict[str, object]) -> None:
    headers = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}
    url, data = f"http://{host}:15672/api/queues/%2F/load", json.dumps(body).encode()
    urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method), timeout=60).close()


def measure(generators: Path, broker: str, options: list[str]) -> dict[str, float]:
    """In a cluster, queues are declared on the first node, published to on the second, consumed on the third."""
    hosts = broker.split(",")
    host = hosts[0]
    match options:
        case ["amqp10", kind, size, mode]:
            manage_queue(host, "PUT", {"durable": True, "arguments": {"x-queue-type": kind}})
            output = run(generators / "amqp10", host, "/queues/load", size, mode, SECONDS)
            manage_queue(host, "DELETE", {})
            return rate(r"(\d+) messages", output)
        case ["mqtt", size]:
            return rate(r"(\d+) messages", run(generators / "mqtt", host, "rate", size, SECONDS))
        case ["perftest", scheme, *flags]:
            # A trust store alone makes PerfTest speak TLS.
            trust = [f"-Djavax.net.ssl.trustStore={generators}/trust.p12", "-Djavax.net.ssl.trustStorePassword=public"]
            java = ["java", *(trust if scheme == "amqps" else []), "-cp", f"{generators}/perftest/*"]
            flags += ["--uri", f"{scheme}://{host}", "--time", "10", "--flag", "persistent"]
            output = run(*java, "com.rabbitmq.perf.PerfTest", "--queue", "load", "--auto-delete", "false", *flags)
            manage_queue(host, "DELETE", {})
            return rate(r"receiving rate avg: (\d+)", output)
        case _:
            roles = enumerate(["declare_host", "host", "consume_host"])
            places = [f"{role}={hosts[n % len(hosts)]}" for n, role in roles]
            pids = "pids=" + ",".join(map(pid_of, hosts))
            return json.loads(run(generators / "amqp091", *places, pids, *options))
