#!/usr/bin/env python3
"""Times the management API of an empty local broker with many queues. It needs only the standard library."""

import argparse
import base64
import json
import statistics
import time
import urllib.request

READS = [
    "/api/queues?page=1&page_size=100",
    "/api/queues?page=900&page_size=100&sort=messages&sort_reverse=true",
    "/api/queues?page=1&page_size=100&name=queue-7.*3&use_regex=true",
    "/api/queues/%2F/queue-7",
    "/api/overview",
    "/api/attention",
    "/metrics",
    "/metrics/per-object",
    "/api/queues",
    "/api/definitions",
]


def seconds_for(url: str, body: bytes | None = None) -> float:
    login = base64.b64encode(b"guest:guest").decode()
    request = urllib.request.Request(url, body, {"authorization": f"Basic {login}"})
    start = time.monotonic()
    with urllib.request.urlopen(request) as answer:
        answer.read()
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:15672")
    parser.add_argument("--queues", type=int, default=100_000)
    options = parser.parse_args()
    names = [f"queue-{number}" for number in range(options.queues)]
    binding = {"vhost": "/", "source": "amq.fanout", "destination_type": "queue"}
    definitions = {
        "queues": [{"vhost": "/", "name": name, "durable": True} for name in names],
        "bindings": [binding | {"destination": name, "routing_key": name} for name in names],
    }
    print(f"{seconds_for(options.url + '/api/definitions', json.dumps(definitions).encode()):8.3f} s  import")
    # A queue that has never had a message would cost nothing to count.
    message = json.dumps({"routing_key": "", "payload": "x"}).encode()
    print(f"{seconds_for(options.url + '/api/exchanges/%2F/amq.fanout/publish', message):8.3f} s  a message to each")
    for path in READS:
        print(f"{statistics.median(seconds_for(options.url + path) for _ in range(5)):8.3f} s  {path}")


if __name__ == "__main__":
    main()
