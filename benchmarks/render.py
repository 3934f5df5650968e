"""Write the tables and the plot of a benchmark run into the docs."""

import argparse
import json
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import verdicts
from benchmarks.verdicts import TASKS, TOOLS, Record

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
FIGURE = "figures/benchmark.png"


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


def report(results: Record) -> str:
    records = results["records"]
    command = shlex.join(["python", "-m", "benchmarks.run", *results["arguments"]])
    peers = "; ".join(f"{name} {version}" for name, version in results["peers"].items())
    parts = [f"Measured by `{command}` on {results['machine']}. Peers: {peers}."]
    if results["peers_reused"]:
        parts.append("**For tuning only: the peers were timed in another run.**")
    parts += [
        "\n".join(f"- {line}" for line in verdicts.mean_lines(records)),
        f"![penreg's lead over the fastest peer on each workload]({FIGURE})",
        "The lead is the fastest peer's time over penreg's, in bold where it misses its target. "
        "In brackets is the worst KKT violation, as a share of lambda, at 12 or more lambdas "
        'spread along the path. A peer marked ">" was stopped at that time, and one marked "-" is '
        "absent or has no path solver for the model. Memory is penreg's peak beyond the data. "
        "Where penreg is given a formula and a frame, the peers are given the finished matrix.",
    ]
    for task, title in TASKS.items():
        if chosen := [record for record in records if record["task"] == task]:
            parts += [f"### {title}", task_table(chosen)]
    missed = "\n".join(f"- {line}" for line in verdicts.miss_lines(records))
    return "\n\n".join([*parts, "### Missed targets", missed or "None."])


def plot_leads(records: list[Record], file: Path) -> None:
    from matplotlib.figure import Figure

    records = [record for record in records if verdicts.ratio(record)]
    rows = {name: k for k, name in enumerate(dict.fromkeys(r["workload"] for r in records))}
    figure = Figure(figsize=(9, 1.3 + 0.19 * len(rows)), layout="constrained")
    ax = figure.subplots()
    for (task, title), marker in zip(TASKS.items(), "oD", strict=True):
        chosen = [record for record in records if record["task"] == task]
        leads = np.array([verdicts.ratio(record) for record in chosen])
        ax.plot(leads, [rows[r["workload"]] for r in chosen], marker, markersize=5, label=title)
    ax.axvline(1, color="black", linewidth=1)
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_yticks(range(len(rows)), list(rows), fontsize=8)
    ax.set(xlabel="Fastest peer's time over penreg's", ylim=(len(rows) - 0.4, -0.6))
    ax.grid(color="0.9")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    figure.savefig(file, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.render", description=__doc__)
    parser.add_argument("file", type=Path, help="written by benchmarks.run --out")
    parser.add_argument("--page", type=Path, default=PAGE, help="default: docs/performance.md")
    options = parser.parse_args()
    results = json.loads(options.file.read_text())
    figure = options.page.parent / FIGURE
    figure.parent.mkdir(parents=True, exist_ok=True)
    plot_leads(results["records"], figure)
    write_section(options.page, "benchmark", report(results))
    print(f"Wrote {options.page} and {figure}")


if __name__ == "__main__":
    main()
