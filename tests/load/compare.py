#!/usr/bin/env python3
"""Runs workloads against running brokers in turn, and prints each broker's lead over the last one named."""

import argparse
import fnmatch
import resource
import statistics
import subprocess
import sys
from pathlib import Path

from generators import measure

HERE = Path(__file__).resolve().parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("brokers", nargs="+", help="a loopback address each, or a cluster's addresses joined by commas")
    parser.add_argument("--generators", type=Path, required=True, help="the folder where `bench` builds them")
    parser.add_argument("--only", default="*", help="patterns for workload names, joined by commas")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workloads", type=Path, default=HERE / "workloads.txt")
    parser.add_argument("--list", action="store_true", help="only print a line of names for each start of the brokers")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    clustered = "," in args.brokers[0]
    lines = [line.split() for line in args.workloads.read_text().splitlines() if line and not line.startswith("#")]
    lines = [line for line in lines if line[0].startswith("cluster-") == clustered]
    lines = [line for line in lines if any(fnmatch.fnmatch(line[0], pattern) for pattern in args.only.split(","))]
    if args.list:
        of_memory = [name for name, figure, *_ in lines if figure == "kib_each"]
        print(*of_memory, ",".join(name for name, *_ in lines if name not in of_memory), sep="\n")
        return 0
    met: list[str] = []
    missed: list[str] = []
    for name, figure, target, *options in lines:
        # A broker reuses freed memory, so a memory workload counts only as the first thing that it does.
        runs = 1 if figure == "kib_each" else args.runs
        if figure == "kib_each" and (met or missed):
            print(f"{name:22} not run: it needs fresh brokers and --only {name}", flush=True)
            continue
        try:
            rounds = [[measure(args.generators, each, options)[figure] for each in args.brokers] for _ in range(runs)]
            if min(map(min, rounds)) <= 0:
                raise RuntimeError("a figure of zero or less; are the brokers fresh?")
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            print(f"{name:22} FAILED {error}", flush=True)
            missed.append(name)
            continue
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        leads = [(m / medians[-1]) ** (1 if figure.endswith("rate") else -1) for m in medians]
        cells = "".join(f"{median:>13,.1f} ({lead:5.1f}x)" for median, lead in zip(medians, leads, strict=True))
        print(f"{name:22} {figure:12}{cells}  target {target}x", flush=True)
        (met if leads[0] >= float(target) else missed).append(name)
    print(f"{len(met)} of {len(met) + len(missed)} targets met" + (f"; missed: {' '.join(missed)}" if missed else ""))
    return 1 if missed or not met else 0


if __name__ == "__main__":
    sys.exit(main())
