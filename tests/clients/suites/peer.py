"""Plumbing for the suites: install into a cache, run with a deadline, compare with the baseline.

This file is also loaded into pytest as a plugin (the two hooks at the end).
"""
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

SCRIPT = Path(sys.argv[0]).resolve()
NAME = SCRIPT.name
CACHE = Path(os.environ.get("PEER_SUITES_CACHE", "/var/tmp/peer-suites")).resolve() / NAME
LOG = CACHE / "last.log"
ALL = "--all" in sys.argv[1:]  # every candidate test, to make a new baseline from
DEADLINE = 300  # seconds for all of a suite's tests together
PYTEST = "pytest==8.4.2 pytest-timeout==2.4.0 iniconfig==2.1.0 pluggy==1.6.0 packaging==25.0 pygments==2.19.2"
APT = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]


def baseline():
    return Path(f"{SCRIPT}.baseline").read_text().splitlines()


def sh(*command, cwd=None, **env):
    """Runs an install step and returns its output. If it fails, so does the suite."""
    CACHE.mkdir(parents=True, exist_ok=True)
    done = subprocess.run(command, cwd=cwd or CACHE, env=os.environ | env, text=True, capture_output=True,
                          check=False)
    if done.returncode:
        print(f"install step failed: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
        finish(set())
    return done.stdout


def cached(name, pins, install):
    """Calls install(folder) on an empty folder, unless it has already been done for these pins."""
    folder = CACHE / name
    stamp = folder / ".pins"
    if not (stamp.exists() and stamp.read_text() == pins):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        install(folder)
        stamp.write_text(pins)
    return folder


def venv(pins):
    def install(folder):
        sh(sys.executable, "-m", "venv", folder)
        sh(folder / "bin/pip", "install", *pins.split())

    pins = f"{PYTEST} {pins}"
    cached("venv", pins, install)


def unpack(folder, pattern):
    sh("tar", "xf", next(folder.glob(pattern)), "--strip-components=1", "--no-same-owner", cwd=folder)


def sdist(pin):
    def install(folder):
        sh(CACHE / "venv/bin/pip", "download", "--no-deps", "--no-binary", pin.split("==")[0], pin, cwd=folder)
        unpack(folder, "*.tar.gz")

    return cached("src", pin, install)


def start(*ports):
    """Call between installing and testing. Fails at once if the broker is not there."""
    global ends
    ends = time.monotonic() + DEADLINE
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    LOG.write_text("")
    for port in () if ALL else (5672, *ports):
        try:
            socket.create_connection(("127.0.0.1", port), 5).close()
        except OSError as error:
            print(f"no broker on 127.0.0.1:{port}: {error}")
            finish(set())


def run(*command, cwd, timeout=DEADLINE, **env):
    """Runs tests in a process group of their own. Returns their exit status and output."""
    timeout = min(timeout, ends - time.monotonic())
    if timeout <= 0:
        return None, ""
    with LOG.open("a") as log:
        offset = log.tell()
        child = subprocess.Popen(command, cwd=cwd, env=os.environ | env, stdin=subprocess.DEVNULL,
                                 stdout=log, stderr=log, process_group=0)
    try:
        status = child.wait(timeout)
    except subprocess.TimeoutExpired:
        status = None
        print(f"out of time after {timeout:.0f} s")
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.send_signal(signal.SIGINT)  # lets tests that are cut short stop their workers
            child.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    return status, LOG.read_bytes()[offset:].decode(errors="replace")


def pytest(folder, *args, never="(?!)", timeout=30, **env):
    """Returns the ids that passed. Tests matching `never` are not run, even with --all."""
    results = CACHE / "results"
    results.write_text("")
    run(CACHE / "venv/bin/python", "-m", "pytest", "-p", "peer", "-p", "no:cacheprovider", f"--rootdir={folder}",
        f"--timeout={timeout}", "--tb=short", "--durations=10", "--disable-warnings", "-v", *args, cwd=folder,
        PYTHONPATH=f"{Path(__file__).resolve().parent}:{SCRIPT.parent}", PYTHONDONTWRITEBYTECODE="1",
        PEER_NEVER=never, PEER_ONLY="" if ALL else f"{SCRIPT}.baseline", PEER_RESULTS=str(results), **env)
    phases = {}
    for line in results.read_text().splitlines():
        phase, test = line.split(" ", 1)
        # A test starts afresh at each setup: a few suites mark tests to be tried again.
        phases[test] = ([] if phase.startswith("setup") else phases[test]) + [phase]
    return {test for test, seen in phases.items() if set(seen) == {"setup-passed", "call-passed", "teardown-passed"}}


def finish(passed):
    """Whatever is in the baseline and did not pass has failed, be it skipped, missing or cut short."""
    if ALL:
        print(*sorted(passed), sep="\n")
        sys.exit(not passed)
    expected = baseline()
    failed = [test for test in expected if test not in passed]
    for test in failed:
        print("FAIL", test)
    if failed:
        print("details:", LOG)
    print(f"{NAME}: {len(expected) - len(failed)} passed, {len(failed)} failed")
    sys.exit(1 if failed or not expected else 0)


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not re.search(os.environ["PEER_NEVER"], item.nodeid)]
    if os.environ["PEER_ONLY"]:
        only = set(Path(os.environ["PEER_ONLY"]).read_text().splitlines())
        items[:] = [item for item in items if item.nodeid in only]


def pytest_runtest_logreport(report):
    with open(os.environ["PEER_RESULTS"], "a") as results:
        print(f"{report.when}-{report.outcome} {report.nodeid}", file=results)
