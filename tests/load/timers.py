#!/usr/bin/env python3
"""Measures a local broker's timers at scale, in a scratch queue. It needs only the standard library."""

import argparse
import random
import re
import socket
import struct
import threading
import time
import uuid
from pathlib import Path

BODY_BYTES = 256
BATCH = 1000


def short(text):
    return bytes([len(text)]) + text.encode()


def long(data):
    return struct.pack(">I", len(data)) + data


def frame(kind, payload, channel=1):
    return struct.pack(">BH", kind, channel) + long(payload) + b"\xce"


def method(class_id, method_id, arguments=b"", channel=1):
    return frame(1, struct.pack(">HH", class_id, method_id) + arguments, channel)


def table(entries):
    encode = lambda value: b"S" + long(value.encode()) if isinstance(value, str) else b"l" + struct.pack(">q", value)
    return long(b"".join(short(name) + encode(value) for name, value in entries.items()))


def message(queue, due=0.0, properties=b"\x10\x00\x02"):
    """The body begins with the time at which the message is due."""
    header = frame(2, struct.pack(">HHQ", 60, 0, BODY_BYTES) + properties)
    body = frame(3, struct.pack(">d", due) + random.randbytes(BODY_BYTES - 8))
    return method(60, 40, b"\0\0\0" + short(queue) + b"\0") + header + body


class Connection:
    def __init__(self, host):
        self.socket = socket.create_connection((host, 5672))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.call(b"AMQP\0\0\x09\x01")
        self.call(method(10, 11, table({}) + short("PLAIN") + long(b"\0guest\0guest") + short("en_US"), 0))
        self.call(method(10, 31, struct.pack(">HIH", 1, 131072, 0), 0) + method(10, 40, short("/") + b"\0\0", 0))
        self.call(method(20, 10, b"\0"))

    def read(self):
        _, _, size = struct.unpack(">BHI", self.input.read(7))
        return self.input.read(size + 1)

    def call(self, frames):
        self.socket.sendall(frames)
        return self.read()

    def declare(self, name, arguments=None):
        """Returns the number of ready messages. The queue expires, so that a run leaves nothing behind for long."""
        reply = self.call(method(50, 10, b"\0\0" + short(name) + b"\x02" + table({"x-expires": 600_000, **(arguments or {})})))
        return struct.unpack_from(">I", reply, 5 + len(name))[0]

    def consume(self, queue):
        self.call(method(60, 20, b"\0\0" + short(queue) + b"\0\x02" + table({})))

    def lateness(self):
        """Of the next delivery, in milliseconds."""
        *_, body = self.read(), self.read(), self.read()
        return (time.time() - struct.unpack_from(">d", body)[0]) * 1000

    def fill(self, count, make):
        """Publishes with confirms, and few enough at a time that none is stamped long after it was made."""
        began, confirmed = time.time(), 0
        self.call(method(85, 10, b"\0"))
        for sent in range(BATCH, count + 1, BATCH):
            self.socket.sendall(b"".join(make() for _ in range(BATCH)))
            while confirmed < (sent - BATCH if sent < count else count):
                kind, confirmed = struct.unpack_from(">2xHQ", self.read())
                assert kind == 80, "a message was refused"
        print(f"published {count:,} in {time.time() - began:.1f} s", flush=True)


def report(what, millis):
    millis = sorted(millis)
    p50, p99 = (millis[int(len(millis) * share)] for share in (0.5, 0.99))
    print(f"{what}: {len(millis):,}; min {millis[0]:.1f}, p50 {p50:.1f}, p99 {p99:.1f}, max {millis[-1]:.1f} ms")


def delays(options, queue):
    """Messages fall due at 10,000 a second, in a random order."""
    publisher, consumer = Connection(options.host), Connection(options.host)
    consumer.declare(queue)
    consumer.consume(queue)
    start = time.time() + options.lead

    def make():
        now = time.time()
        delay = int((start + random.random() * options.count / 10_000 - now) * 1000)
        return message(queue, now + delay / 1000, b"\x30\x00" + table({"x-delay": delay}) + b"\x02")

    publisher.fill(options.count, make)
    assert time.time() < start, "the first messages were due before the last were published: raise --lead"
    report("late by", (consumer.lateness() for _ in range(min(options.count, options.seconds * 10_000))))


def expiry(options, queue):
    """All messages expire at one moment and are dead-lettered, while other queues pass one message at a time."""
    publisher, prober = Connection(options.host), Connection(options.host)
    others = [f"{queue}-{number}" for number in range(12)]
    for other in others:
        prober.declare(other)
        prober.consume(other)
    publisher.declare(f"{queue}-dead")
    publisher.declare(queue, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"{queue}-dead"})
    due = time.time() + options.lead
    expiring = lambda: b"\x11\x00\x02" + short(str(int((due - time.time()) * 1000)))
    publisher.fill(options.count, lambda: message(queue, due, expiring()))
    assert time.time() < due - 2, "the messages expired too soon after they were published: raise --lead"

    def probe(ended):
        while not ended():
            prober.socket.sendall(message(random.choice(others), time.time()))
            yield prober.lateness()

    def watch():
        while publisher.declare(f"{queue}-dead") < options.count:
            time.sleep(0.05)

    time.sleep(due - 2 - time.time())
    report("round trips before", probe(lambda: time.time() > due - 0.05))
    watcher = threading.Thread(target=watch)
    watcher.start()
    report("round trips meanwhile", probe(lambda: not watcher.is_alive()))
    print(f"all dead-lettered after {time.time() - due:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["delays", "expiry"])
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--pid", type=int, help="the broker's, to report its peak memory")
    parser.add_argument("--count", type=lambda text: int(text) // BATCH * BATCH, default=1_000_000)
    parser.add_argument("--lead", type=float, default=30, help="seconds until the first message is due")
    parser.add_argument("--seconds", type=int, default=20, help="how long to watch delayed messages arrive")
    options = parser.parse_args()
    {"delays": delays, "expiry": expiry}[options.mode](options, f"timers-{uuid.uuid4().hex[:8]}")
    if options.pid:
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{options.pid}/status").read_text())[1]
        print(f"peak memory: {int(peak) // 1024} MiB")
