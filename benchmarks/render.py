"""Write benchmark runs as a figure and a short table in the docs, and in full in results.md."""

import argparse
import json
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import verdicts
from benchmarks.verdicts import TASKS, TOOLS, Record

#: The page with the full tables.
PAGE = Path(__file__).parent / "results.md"
SUMMARY = Path(__file__).parents[1] / "docs" / "performance.md"
FIGURE = SUMMARY.parent / "figures" / "benchmark.png"
RUNS = ("chosen", "random")
KINDS = {
    "core": "Tall and wide",
    "families": "Other families",
    "designs": "Other dense columns",
    "options": "Ridge, groups, bounds",
    "sparse": "Sparse",
    "formula": "Formulas",
    "real": "Real data",
    "cliffs": "Many levels, words, square",
}


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def write_section(page: Path, name: str, text: str) -> None:
    """Put the text between the page's two marker comments, which are added if it has none."""
    start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    old = page.read_text() if page.exists() else "# Performance\n"
    section = f"{start}\n{text}\n{end}"
    new, found = re.subn(f"{start}.*?{end}", lambda _: section, old, flags=re.DOTALL)
    page.write_text(new if found else f"{old}\n{section}\n")


def task_table(records: list[Record]) -> str:
    rows = []
    for record in records:
        lead = verdicts.ratio_text(record)
        rows.append(
            [
                record["workload"],
                *(verdicts.tool_text(record["tools"].get(tool)) for tool in TOOLS),
                f"**{lead}**" if verdicts.is_too_slow(record) else lead,
                verdicts.memory_text(record),
            ]
        )
    return markdown_table(["Workload", *TOOLS, "Lead", "Memory / X"], rows)


def short_report(results: Record) -> str:
    command = shlex.join(["python", "-m", "benchmarks.run", *results["arguments"]])
    peers = "; ".join(f"{name} {version}" for name, version in results["peers"].items())
    parts = [f"Measured by `{command}` on {results['machine']}. Peers: {peers}."]
    if results["peers_reused"]:
        parts.append("**For tuning only: the peers were timed in another run.**")
    parts.append("\n".join(f"- {line}" for line in verdicts.mean_lines(results["records"])))
    return "\n\n".join(parts)


def full_report(results: Record) -> str:
    records = results["records"]
    parts = [short_report(results)]
    for task, title in TASKS.items():
        if chosen := [record for record in records if record["task"] == task]:
            parts += [f"### {title}", task_table(chosen)]
    missed = "\n".join(f"- {line}" for line in verdicts.miss_lines(records, but_for_leads=True))
    return "\n\n".join([*parts, "### Other missed targets", missed or "None."])


def by_kind(records: list[Record], label: str) -> dict[str, list[Record]]:
    """Return the records that have a lead under each kind's name, and last all of them."""
    timed = [record for record in records if verdicts.ratio(record)]
    kinds: dict[str, list[Record]] = {}
    for record in timed:
        name = KINDS[record["suite"]] if label == "chosen" else f"Random: {record['suite']}"
        kinds.setdefault(name, []).append(record)
    return kinds | {f"All {label}": timed}


def leads(records: list[Record], task: str) -> list[float]:
    return [verdicts.ratio(record) or 0 for record in records if record["task"] == task]


def summary_table(kinds: dict[str, list[Record]]) -> str:
    rows = []
    for name, records in kinds.items():
        row = [name, str(len(leads(records, "path")))]
        for task in TASKS:
            row += [f"{summary(leads(records, task)):.2g}x" for summary in (geometric_mean, min)]
        rows.append([f"**{cell}**" for cell in row] if name.startswith("All") else row)
    return markdown_table(["Kind", "Workloads", "Paths", "Worst", "10-fold CV", "Worst"], rows)


def plot_leads(kinds: dict[str, list[Record]], file: Path) -> None:
    from matplotlib.figure import Figure

    kinds = {name: records for name, records in kinds.items() if not name.startswith("All")}
    figure = Figure(figsize=(8, 1.2 + 0.32 * len(kinds)), layout="constrained")
    ax = figure.subplots()
    for (task, title), marker, shift in zip(TASKS.items(), "oD", (-0.16, 0.16), strict=True):
        by_row = [leads(records, task) for records in kinds.values()]
        heights = np.repeat(np.arange(len(kinds)) + shift, list(map(len, by_row)))
        ax.plot(np.concatenate(by_row), heights, marker, markersize=4, alpha=0.7, label=title)
    ax.axvline(1, color="black", linewidth=1)
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_yticks(range(len(kinds)), list(kinds))
    ax.set(xlabel="Fastest peer's time over penreg's", ylim=(len(kinds) - 0.4, -0.6))
    ax.grid(color="0.9")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    figure.savefig(file, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.render", description=__doc__)
    parser.add_argument("chosen", type=Path, help="written by benchmarks.run --suite all --out")
    parser.add_argument("random", type=Path, help="written by benchmarks.run --draws N --out")
    parser.add_argument(
        "--avx512", nargs=2, type=Path, default=[], metavar="FILE", help="the same, with AVX-512"
    )
    options = parser.parse_args()
    kinds: dict[str, list[Record]] = {}
    for label in RUNS:
        results = json.loads(getattr(options, label).read_text())
        write_section(PAGE, label, full_report(results))
        kinds |= by_kind(results["records"], label)
    plot_leads(kinds, FIGURE)
    write_section(SUMMARY, "leads", summary_table(kinds))
    for label, file in zip(RUNS, options.avx512, strict=False):
        write_section(PAGE, f"{label}-avx512", short_report(json.loads(file.read_text())))


if __name__ == "__main__":
    main()
