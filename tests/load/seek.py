#!/usr/bin/env python3
"""Fills a scratch stream on a local broker, and measures how long a seek by time takes to its first delivery."""

import argparse
import random
import struct
import time
import uuid

from timers import BATCH, Connection, message, method, report, short, table


def seek(host: str, stream: str, millis: int) -> tuple[float, int]:
    """Returns the milliseconds from basic.consume to the first message, and that message's offset."""
    reader = Connection(host)
    reader.call(method(60, 10, struct.pack(">IHB", 0, 1, 0)))
    began = time.perf_counter()
    reader.call(method(60, 20, b"\0\0" + short(stream) + b"\0\0" + table({"x-stream-offset": f"timestamp={millis}"})))
    _, header, _ = reader.read(), reader.read(), reader.read()
    took = (time.perf_counter() - began) * 1000
    reader.call(method(20, 40, b"\0\xc8\0\0\0\0\0"))
    name = b"x-stream-offsetl"
    return took, struct.unpack_from(">q", header, header.index(name) + len(name))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--count", type=int, default=10_000_000)
    parser.add_argument("--batch", type=int, default=BATCH, help="messages to each confirmed write")
    args = parser.parse_args()
    stream, writer = f"seek-{uuid.uuid4()}", Connection(args.host)
    writer.call(method(50, 10, b"\0\0" + short(stream) + b"\x02" + table({"x-queue-type": "stream"})))
    writer.call(method(85, 10, b"\0"))
    batch, times = b"".join(message(stream) for _ in range(args.batch)), []
    for sent in range(args.batch, args.count + 1, args.batch):
        times.append(time.time_ns() // 1_000_000)
        writer.socket.sendall(batch)
        while struct.unpack_from(">4xQ", writer.read())[0] < sent:
            pass
    took = []
    for place in random.choices(range(len(times)), k=200):
        millis, offset = seek(args.host, stream, times[place])
        # Earlier batches that were sent in the same millisecond, or just before it, may be stored within it.
        assert (times.index(times[place]) - 1) * args.batch <= offset <= place * args.batch, (place, offset)
        took.append(millis)
    report(f"a seek in {len(times) * args.batch:,} messages", took)
    writer.call(method(50, 40, b"\0\0" + short(stream) + b"\0"))


if __name__ == "__main__":
    main()
