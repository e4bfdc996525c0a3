"""Draw the ratios in the speed benchmark's JSON as a bar chart."""

import argparse
import json
import textwrap
from pathlib import Path

from matplotlib.figure import Figure

FASTER, SLOWER = "#2a6f97", "#c8553d"


def closest_peers(rows):
    """For each case the row of its fastest peer, largest ratio first."""
    rated = [row for row in rows if "ratio" in row]
    rated.sort(key=lambda row: -row["ratio"])
    closest = {row["name"]: row for row in rated}
    return sorted(closest.values(), key=lambda row: -row["ratio"])


def draw(rows, machine):
    ratios = [row["ratio"] for row in rows]
    figure = Figure(figsize=(9, 1.3 + 0.32 * len(rows)), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(
        [f"{row['case'].replace('`', '')}  ·  {row['contestant']}" for row in rows],
        [ratio - 1 for ratio in ratios],
        left=1,
        height=0.65,
        color=[FASTER if ratio >= 1 else SLOWER for ratio in ratios],
    )
    ax.bar_label(bars, [f"{r:,.0f}x" if r >= 10 else f"{r:.2g}x" for r in ratios], padding=4)
    ax.set(xscale="log", xlim=(1 if min(ratios) >= 1 else min(ratios) / 4, 4 * max(1, *ratios)))
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel="Times faster than the peer", axisbelow=True)
    ax.xaxis.set_major_formatter("{x:,g}x")
    ax.xaxis.set_minor_formatter("")
    ax.axvline(1, color="0.3", linewidth=0.8)
    ax.grid(axis="x", color="0.9")
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(axis="y", length=0)
    figure.supxlabel(textwrap.fill(machine, 150), fontsize=7, color="0.4")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("png", type=Path)
    args = parser.parse_args()
    results = json.loads(args.json.read_text())
    rows = closest_peers(results["rows"])
    if not rows:
        parser.error(f"{args.json} has no peers; run benchmarks.speed with --peers target")
    draw(rows, results["machine"]).savefig(args.png, dpi=150)


if __name__ == "__main__":
    main()
