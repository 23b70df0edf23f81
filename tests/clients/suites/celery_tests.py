"""What a Celery user does, against real prefork workers and the real command line."""
import contextlib
import os
import signal
import subprocess
import sys
import time
import uuid

import celery_app as job
import pytest
from celery import chain, group
from celery.exceptions import TaskRevokedError
from celery_app import add, app

CELERY = [sys.executable, "-m", "celery", "-A", "celery_app"]
WAIT = 15
classic_only = pytest.mark.skipif(job.QUORUM, reason="needs classic queues")
quorum_only = pytest.mark.skipif(not job.QUORUM, reason="needs quorum queues")


def until(condition, seconds=WAIT):
    ends = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < ends, "timed out"
        time.sleep(0.05)
    return value


def cli(*args):
    return subprocess.run([*CELERY, *args], text=True, capture_output=True, timeout=30, check=True).stdout


def depth(name):
    with app.connection_for_read() as connection:
        return connection.default_channel.queue_declare(name, passive=True).message_count


class Worker:
    def __init__(self, folder, queues, *options):
        self.name = f"{uuid.uuid4().hex[:8]}@job"
        self.log = folder / f"{self.name}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*CELERY, "worker", "-l", "info", "-n", self.name, "-Q", ",".join(queues), *options],
                stdout=log, stderr=log, process_group=0)

    def __enter__(self):
        try:
            until(lambda: f"{self.name} ready." in self.log.read_text() or self.process.poll() is not None, 30)
            assert self.process.poll() is None
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log.read_text()[-4000:])

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def control(self, command, *args, **options):
        [reply] = getattr(app.control, command)(*args, destination=[self.name], reply=True, timeout=WAIT, **options)
        return reply[self.name]

    def inspect(self, what):
        return getattr(app.control.inspect([self.name], timeout=WAIT), what)()[self.name]


@pytest.fixture(scope="module", autouse=True)
def worker(tmp_path_factory):
    with app.connection_for_write() as connection:
        for queue in job.DURABLE:
            queue(connection.default_channel).declare()
            queue(connection.default_channel).purge()
    queues = [job.MAIN.name, job.PICKY.name] + ([] if job.QUORUM else ["job-broadcast"])
    with Worker(tmp_path_factory.mktemp("worker"), queues, "-c", "2", "-E") as running:
        yield running


@pytest.fixture
def second_worker(tmp_path):
    """Starts a second worker on the given queue."""
    return lambda queue, *options: Worker(tmp_path, [queue], "-c", "1", "--without-mingle", *options)


def test_result():
    assert add.delay(2, 3).get(WAIT) == 5


def test_exception():
    with pytest.raises(KeyError, match="boom"):
        job.explode.delay().get(WAIT)


def test_progress():
    states = []
    assert job.progress.delay().get(WAIT, on_message=lambda meta: states.append(meta["status"])) == 100
    assert states == ["HALF", "SUCCESS"]


def test_polled_result():
    # A client that has never waited for a result has no consumer, and polls with basic.get.
    client = "import time, celery_app\nresult = celery_app.add.delay(4, 4)\nwhile not result.ready(): time.sleep(0.05)"
    subprocess.run([sys.executable, "-c", client], timeout=WAIT, check=True)


def test_large_argument():
    text = os.urandom(1_500_000).hex()
    assert job.echo.delay(text).get(WAIT) == text


def test_many_tasks():
    results = [add.delay(n, n) for n in range(300)]
    assert [result.get(WAIT) for result in results] == list(range(0, 600, 2))


def test_chain():
    assert chain(add.s(1, 1), add.s(10), add.s(100))().get(WAIT) == 112


def test_group():
    assert group(add.s(n, 1) for n in range(10))().get(WAIT) == list(range(1, 11))


def test_custom_headers():
    headers = {"tenant": {"id": 2**40, "ratio": 0.5, "tags": ["a", None, True, -1]}}
    assert job.describe.apply_async(headers=headers).get(WAIT)["headers"]["tenant"] == headers["tenant"]


def test_countdown():
    sent = time.time()
    assert 2.9 <= job.clock.apply_async(countdown=3).get(WAIT) - sent < 10


def test_retry_with_countdown():
    sent = time.monotonic()
    assert job.flaky.delay(2).get(WAIT) == 2
    assert time.monotonic() - sent >= 1.9


def test_retries_run_out():
    with pytest.raises(ValueError, match="not yet"):
        job.flaky.delay(9).get(WAIT)


def test_waiting_tasks_do_not_block_others():
    # Needs native delayed delivery, or a prefetch that can be raised under a live consumer (global QoS).
    later = [job.clock.apply_async(countdown=4) for _ in range(20)]  # more than the worker's prefetch
    sent = time.time()
    ran = job.clock.delay().get(WAIT)
    for result in later:
        result.get(WAIT)
    assert ran - sent < 2.5


def test_revoke(worker):
    task_id = str(uuid.uuid4())
    worker.control("revoke", task_id)
    with pytest.raises(TaskRevokedError):
        add.apply_async((1, 1), task_id=task_id).get(WAIT)


def test_expired_task_leaves_the_queue():
    add.apply_async((1, 1), queue=job.IDLE.name, expires=2)
    until(lambda: depth(job.IDLE.name) == 1)
    until(lambda: depth(job.IDLE.name) == 0)


def test_reject_requeues():
    assert job.refuse.delay(True).get(WAIT) == "redelivered"


def test_reject_dead_letters():
    task_id = job.refuse.apply_async((False,), queue=job.PICKY.name).id
    with app.connection_for_read() as connection:
        headers = until(lambda: connection.default_channel.basic_get(job.DEAD.name, no_ack=True)).headers
    [death] = headers["x-death"]
    assert (headers["id"], death["reason"], death["queue"], death["count"]) == (task_id, "rejected", job.PICKY.name, 1)


def test_cli_inspect_ping(worker):
    assert "pong" in cli("inspect", "ping", "-d", worker.name, "-t", "10")


def test_cli_status(worker):
    assert f"{worker.name}: OK" in cli("status", "-t", "2")


def test_cli_purge():
    for _ in range(3):
        add.apply_async((1, 1), queue=job.IDLE.name)
    until(lambda: depth(job.IDLE.name) == 3)
    assert "Purged 3 messages" in cli("purge", "-f", "-Q", job.IDLE.name)


def test_inspect(worker):
    assert add.name in worker.inspect("registered")
    assert job.MAIN.name in [queue["name"] for queue in worker.inspect("active_queues")]


def test_add_and_cancel_consumer(worker):
    result = add.apply_async((3, 4), queue=job.SPARE.name)
    assert "ok" in worker.control("add_consumer", job.SPARE.name)
    assert result.get(WAIT) == 7
    assert "ok" in worker.control("cancel_consumer", job.SPARE.name)
    with app.connection_for_read() as connection:
        until(lambda: connection.default_channel.queue_declare(job.SPARE.name, passive=True).consumer_count == 0)


def test_events():
    task_id, seen = str(uuid.uuid4()), set()
    with app.connection_for_read() as connection:
        def note(event):
            if event.get("uuid", task_id) == task_id:
                seen.add(event["type"])
            receiver.should_stop = seen >= {"task-received", "task-started", "task-succeeded", "worker-heartbeat"}

        receiver = app.events.Receiver(connection, handlers={"*": note})
        receiver.on_consume_ready = lambda *_, **__: add.apply_async((1, 1), task_id=task_id)
        receiver.capture(timeout=WAIT)
    assert receiver.should_stop


def test_mingle_and_remote_shutdown(worker, tmp_path):
    with Worker(tmp_path, [job.SPARE.name], "-c", "1") as second:
        assert "mingle: sync with 1 nodes" in second.log.read_text()
        app.control.shutdown(destination=[second.name])
        assert second.process.wait(WAIT) == 0


def test_killed_worker_loses_nothing(second_worker, tmp_path):
    marker = tmp_path / "started"
    with second_worker(job.SPARE.name):
        running = job.hang_once.apply_async((str(marker),), queue=job.SPARE.name)
        until(marker.exists)
        prefetched = add.apply_async((5, 5), queue=job.SPARE.name)
    until(lambda: depth(job.SPARE.name) == 2)
    with second_worker(job.SPARE.name):
        assert running.get(WAIT) is True
        assert prefetched.get(WAIT) == 10


def test_priority(second_worker):
    low, high = [job.clock.apply_async(queue=job.RANKED.name, priority=priority) for priority in (1, 9)]
    until(lambda: depth(job.RANKED.name) == 2)
    with second_worker(job.RANKED.name, "--prefetch-multiplier", "1"):
        assert high.get(WAIT) < low.get(WAIT)


@classic_only
def test_broadcast(worker, second_worker, tmp_path):
    with second_worker("job-broadcast") as second:
        job.sign.apply_async((str(tmp_path),), queue="job-broadcast")
        until(lambda: (tmp_path / worker.name).exists() and (tmp_path / second.name).exists())


@quorum_only
def test_delay_is_held_by_the_broker(worker):
    result = job.describe.apply_async(countdown=5)  # binary 101: four seconds at level 2, then one at level 0
    until(lambda: depth("celery_delayed_2") == 1, 3)
    assert worker.inspect("scheduled") == []
    deaths = result.get(WAIT)["headers"]["x-death"]
    assert [(death["queue"], death["reason"]) for death in deaths] == [
        ("celery_delayed_0", "expired"), ("celery_delayed_2", "expired")]


def test_worker_never_lost_its_connection(worker):
    assert add.delay(1, 1).get(WAIT) == 2
    assert "Connection to broker lost" not in worker.log.read_text()
