"""Ratios, targets and the text of each figure, from the records that `run` writes."""

from statistics import geometric_mean
from typing import Any

from benchmarks.measuring import format_seconds

Record = dict[str, Any]

TOOLS = ("penreg", "glmnet", "adelie", "scikit-learn")
TASKS = {"path": "Paths", "cv": "10-fold CV"}
MEAN_TARGETS = {"path": 7, "cv": 10}
#: Multiples of the size of X, beside `SPARE_BYTES`.
MEMORY_TARGETS = {"path": 1, "cv": 1.5}
SPARSE_MEMORY_TARGETS = {"path": 5, "cv": 10}
SPARE_BYTES = 16e6
LEAD_TARGETS = {"path": 2, "cv": 3}
#: Where the peer takes less than this, it is enough to keep up.
SMALL_SECONDS = 0.01
N_WORST = 10
TOLERANCE = 1e-4


def peer_times(record: Record) -> dict[str, float]:
    tools = record["tools"].items()
    return {name: run["seconds"] for name, run in tools if name != "penreg" and "seconds" in run}


def ratio(record: Record) -> float | None:
    """Return the fastest peer's time over ours, if both are known."""
    peers, ours = peer_times(record), record["tools"]["penreg"]
    return min(peers.values()) / ours["seconds"] if peers and "seconds" in ours else None


def ratio_target(record: Record) -> float:
    return LEAD_TARGETS[record["task"]] if min(peer_times(record).values()) > SMALL_SECONDS else 1


def is_too_slow(record: Record) -> bool:
    lead = ratio(record)
    return lead is not None and lead < ratio_target(record)


def misses(record: Record, but_for_leads: bool) -> list[str]:
    ours, lead = record["tools"]["penreg"], ratio(record)
    if "error" in ours:
        return [f"failed: {ours['error']}"]
    found = []
    if is_too_slow(record) and not but_for_leads:
        found.append(f"{lead:.2f}x the speed of the fastest peer, target {ratio_target(record)}x")
    if not ours.get("kkt", 0) <= TOLERANCE:
        found.append(f"KKT violation {ours['kkt']:.2e}, target {TOLERANCE:.0e}")
    if "ending" in ours:
        found.append(f"ended early: {ours['ending']}")
    multiple = (MEMORY_TARGETS if record["dense"] else SPARSE_MEMORY_TARGETS)[record["task"]]
    allowed = multiple * record["x_bytes"] + ours["exempt_bytes"] + SPARE_BYTES
    if (peak := ours["peak_bytes"]) > allowed:
        found.append(f"peak memory {peak / 1e6:.3g} MB, target {allowed / 1e6:.3g} MB")
    return found


def mean_lines(records: list[Record]) -> list[str]:
    """Return the geometric mean of the ratios for each task, over all and by suite."""
    lines = []
    for task, title in TASKS.items():
        by_suite: dict[str, list[float]] = {}
        for record in records:
            if record["task"] == task and (lead := ratio(record)):
                by_suite.setdefault(record["suite"], []).append(lead)
        if leads := sum(by_suite.values(), []):
            mean, target = geometric_mean(leads), MEAN_TARGETS[task]
            suites = ", ".join(f"{name} {geometric_mean(v):.1f}x" for name, v in by_suite.items())
            lines.append(
                f"{title}: geometric mean {mean:.2f}x over {len(leads)} workloads, "
                f"target {target}x {'met' if mean >= target else 'MISSED'} ({suites})"
            )
    return lines


def miss_lines(records: list[Record], but_for_leads: bool = False) -> list[str]:
    return [
        f"{record['workload']} ({record['task']}): {miss}"
        for record in records
        for miss in misses(record, but_for_leads)
    ]


def worst_lines(records: list[Record]) -> list[str]:
    worst = sorted(filter(ratio, records), key=lambda record: ratio(record) or 0)[:N_WORST]
    return [f"{ratio_text(r)} {r['workload']} ({r['task']})" for r in worst]


def tool_text(run: Record | None) -> str:
    """Return a tool's time, with its worst KKT violation in brackets."""
    if run is None:
        return "-"
    if "error" in run:
        return "failed"
    if "limit" in run:
        return f"> {format_seconds(run['limit'])}"
    notes = [f"{run['kkt']:.0e}"] if "kkt" in run else []
    if "reached" in run:
        notes.append(f"gave up after {run['reached']} lambdas")
    return format_seconds(run["seconds"]) + (f" ({', '.join(notes)})" if notes else "")


def ratio_text(record: Record) -> str:
    lead = ratio(record)
    return "-" if lead is None else f"{lead:.2f}x" if lead < 10 else f"{lead:.0f}x"


def memory_text(record: Record) -> str:
    peak = record["tools"]["penreg"].get("peak_bytes")
    return "-" if peak is None else f"{peak / record['x_bytes']:.2f}"
