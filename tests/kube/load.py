"""Confirmed publishers and consumers that reconnect, as an application's would, and a count of what they saw."""

import itertools
import threading
import time
from collections.abc import Callable

import pika
from pika.adapters.blocking_connection import BlockingChannel

# Each message goes to one queue that is consumed at once, and to one that is read only at the end.
LANES = 6
PERSISTENT = pika.BasicProperties(delivery_mode=2)


class Load:
    def __init__(self, parameters: pika.ConnectionParameters) -> None:
        self.parameters = parameters
        self.confirmed: list[set[int]] = [set() for _ in range(LANES)]
        self.consumed: list[set[int]] = [set() for _ in range(LANES)]
        self.reconnects = 0
        self.longest_gap = 0.0
        self._numbers = itertools.count()
        self._confirmed_at = [time.monotonic()] * LANES
        self._publishing = True
        with pika.BlockingConnection(parameters) as connection:
            channel = connection.channel()
            for kind, lane in itertools.product(["live", "kept"], range(LANES)):
                channel.queue_declare(f"{kind}-{lane}", durable=True)
                channel.queue_bind(f"{kind}-{lane}", "amq.direct", str(lane))
        self._publishers = [self._keep(self._publish, lane) for lane in range(LANES)]
        for lane in range(LANES):
            self._keep(self._consume, lane)

    def _keep(self, work: Callable[[BlockingChannel, int], None], lane: int) -> threading.Thread:
        def run() -> None:
            while True:
                try:
                    with pika.BlockingConnection(self.parameters) as connection:
                        return work(connection.channel(), lane)
                except (
                    pika.exceptions.AMQPError,
                    pika.adapters.utils.connection_workflow.AMQPConnectorException,
                    OSError,
                ):
                    self.reconnects += 1
                    time.sleep(0.3)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _publish(self, channel: BlockingChannel, lane: int) -> None:
        channel.confirm_delivery()
        while self._publishing:
            number = next(self._numbers)
            channel.basic_publish("amq.direct", str(lane), str(number).ljust(256).encode(), PERSISTENT)
            self.confirmed[lane].add(number)
            now = time.monotonic()
            self.longest_gap = max(self.longest_gap, now - self._confirmed_at[lane])
            self._confirmed_at[lane] = now
            time.sleep(0.05)

    def _consume(self, channel: BlockingChannel, lane: int) -> None:
        channel.basic_qos(prefetch_count=50)
        for method, _, body in channel.consume(f"live-{lane}"):
            self.consumed[lane].add(int(body))
            channel.basic_ack(method.delivery_tag)

    def progress(self) -> Callable[[], bool]:
        """A condition: every publisher has got further, and all that is confirmed by now has been consumed."""
        before = [numbers.copy() for numbers in self.confirmed]
        lanes = list(zip(before, self.confirmed, self.consumed))
        return lambda: all(len(now) >= len(then) + 20 and then <= seen.copy() for then, now, seen in lanes)

    def stop_publishing(self) -> None:
        self._publishing = False
        for publisher in self._publishers:
            publisher.join(60)
            assert not publisher.is_alive(), "a publisher is stuck"

    def missing_from_kept(self, lane: int) -> set[int]:
        missing = self.confirmed[lane].copy()
        with pika.BlockingConnection(self.parameters) as connection:
            for method, _, body in connection.channel().consume(f"kept-{lane}", auto_ack=True, inactivity_timeout=30):
                if method is not None:
                    missing.discard(int(body))
                if method is None or not missing:
                    break
        return missing
