#!/usr/bin/env python3
"""Runs mixed load on three nodes with churn and restarts, and fails if memory, files, disk or latency keep growing.

The first node has the clients and is never restarted, so that a leak has the whole run to show.
"""

import argparse
import json
import os
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

HOSTS = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
ROUND_SECONDS = 30
# One after another in each round, beside the steady load.
CHURN = [
    "mode=exclusive seconds=1",
    "mode=connect seconds=1",
    "mode=rpc seconds=1",
    "mode=tx type=quorum size=256 count=10 seconds=1",
    "type=stream size=1024 count=20000",
    "type=quorum size=1024 count=50000 drain_after=1",
    "size=65536 confirm=50 prefetch=50 ack=1 count=500 arguments=x-message-ttl:600000",
    "size=256 exchange=topic queues=10 bindings=100 persistent=0 count=50000",
]
# A figure is flat if the last third of the run exceeds the middle third by less than a quarter, plus this much.
SLACK = {"memory MiB": 32, "open files": 16, "disk MiB": 128, "p99 ms": 10}


class Node:
    def __init__(self, binary: str, home: Path, host: str, secret: str) -> None:
        self.host, self.data, self.log = host, home / host, home / f"{host}.log"
        self.command = [binary, "serve", "--bind", host, "--data-dir", str(self.data), "--peers", ",".join(HOSTS)]
        self.environment = os.environ | {"LEVERET_CLUSTER_SECRET": secret}
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, env=self.environment, stdout=log, stderr=log)

    def end(self, how: signal.Signals) -> None:
        self.process.send_signal(how)
        self.process.wait()

    def await_ready(self) -> None:
        for _ in range(600):
            try:
                urllib.request.urlopen(f"http://{self.host}:15672/readyz", timeout=5).close()
                return
            except OSError:
                time.sleep(0.1)
        sys.exit(f"{self.host} is not ready:\n{self.log.read_text()}")

    def usage(self) -> list[float]:
        process = Path(f"/proc/{self.process.pid}")
        kib = (process / "status").read_text().split("RssAnon:")[1].split()[0]
        # A file may vanish while it is counted, which du reports in its status.
        disk = subprocess.run(["du", "-sm", self.data], capture_output=True, check=False).stdout.split()[0]
        return [int(kib) / 1024, len(list((process / "fd").iterdir())), int(disk)]


def run_round(options: argparse.Namespace, nodes: list[Node], number: int) -> list[float]:
    load = f"perf --json --rate {options.rate} --duration {ROUND_SECONDS} -p 2 -c 2 -q 6"
    with subprocess.Popen([options.binary, *load.split()], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as perf:
        if number % 4 == 3:
            node = nodes[1 + number // 4 % 2]
            node.end(signal.SIGKILL if number // 8 % 2 else signal.SIGTERM)
            node.start()
            node.await_ready()
        elif number % 2 == 0:
            for churn in CHURN:
                subprocess.run([options.generator, *churn.split()], check=True, stdout=subprocess.DEVNULL)
        report = json.loads(perf.communicate()[0])
    if perf.returncode:
        sys.exit(f"the load failed: {report}")
    return [*nodes[0].usage(), report["delivery_latency_ms"]["p99"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("generator", help="built from amqp091/")
    parser.add_argument("--minutes", type=int, default=45)
    parser.add_argument("--rate", type=int, default=2000, help="messages a second of the steady load")
    options, secret = parser.parse_args(), secrets.token_hex(32)
    rounds: list[list[float]] = []
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        nodes = [Node(options.binary, Path(home), host, secret) for host in HOSTS]
        try:
            for node in nodes:
                node.await_ready()
            print("round", *(f"{name:>12}" for name in SLACK))
            for number in range(options.minutes * 60 // ROUND_SECONDS):
                rounds.append(run_round(options, nodes, number))
                print(f"{number:5}", *(f"{figure:12.1f}" for figure in rounds[-1]), flush=True)
        finally:
            for node in nodes:
                node.end(signal.SIGKILL)
    third, growing = len(rounds) // 3, False
    for (name, slack), figures in zip(SLACK.items(), zip(*rounds, strict=True), strict=True):
        first, middle, last = (statistics.median(figures[part * third :][:third]) for part in range(3))
        grows = last > middle * 1.25 + slack
        growing |= grows
        print(f"{name}, by thirds: {first:.1f}, {middle:.1f}, {last:.1f}", "GROWING" if grows else "flat")
    return int(growing)


if __name__ == "__main__":
    sys.exit(main())
