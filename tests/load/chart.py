#!/usr/bin/env python3
"""Draws docs/performance.svg from the tables of docs/performance.md that have targets."""

import math
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
LEFT, WIDTH, TOP, ROW = 170, 560, 46, 20
TICKS = [0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]


def x_of(lead: float) -> float:
    return round(LEFT + WIDTH * math.log(lead / TICKS[0], TICKS[-1] / TICKS[0]), 1)


def workloads() -> list[tuple[str, float, float]]:
    """Each has its name, its lead and its target."""
    rows = [line.strip("| ").split(" | ") for line in (DOCS / "performance.md").read_text().splitlines()]
    rows = [row for row in rows if len(row) == 6 and row[-1].endswith("x")]
    return [(row[0].strip("`"), float(row[-2].strip("*x")), float(row[-1].strip("x"))) for row in rows]


def main() -> None:
    rows = workloads()
    height, parts = TOP + ROW * len(rows) + 8, []
    for tick in TICKS:
        parts.append(f'<path d="M{x_of(tick)} {TOP}V{height - 8}" stroke="{"#555" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x_of(tick)}" y="{TOP - 6}" text-anchor="middle">{tick}x</text>')
    for place, (name, lead, target) in enumerate(rows):
        y, colour = TOP + ROW * place + ROW // 2, "#2a7f62" if lead >= target else "#d98324"
        parts.append(f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<path d="M{x_of(1)} {y}H{x_of(lead)}" stroke="{colour}" stroke-width="12"/>')
        parts.append(f'<path d="M{x_of(target)} {y - 8}v16" stroke="black" stroke-width="2"/>')
    title = "Leveret's lead over RabbitMQ 4.2.5. A black mark is the target; an orange bar misses it."
    (DOCS / "performance.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 30}" height="{height}" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="white"/>\n'
        f'<text x="{LEFT}" y="18">{title}</text>\n' + "\n".join(parts) + "\n</svg>\n"
    )


if __name__ == "__main__":
    main()
