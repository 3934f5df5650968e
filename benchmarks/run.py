"""Time penreg beside R glmnet, adelie and scikit-learn, on the same lambdas and folds.

PENREG_RSCRIPT names an Rscript with glmnet, jsonlite and, for parallel folds, doParallel.
PENREG_ADELIE_PYTHON names a Python with adelie.

A fair run gives BLAS the instructions that the kernels have, so OPENBLAS_CORETYPE and
OPENBLAS_L2_SIZE must be unset. For AVX2 on a processor with AVX-512, set OPENBLAS_CORETYPE=Haswell,
NUMBA_CPU_NAME=haswell and NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+bmi,+bmi2,+sse4.2.
"""

import argparse
import json
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from oracle import kkt_violation
from reference.adapter import as_solutions
from scipy import sparse

from benchmarks import verdicts
from benchmarks.measuring import describe_machine, has_avx512, peak_bytes, warm_seconds
from benchmarks.peers import SETUP_LIMIT, OverLimit, Peer, PeerError, all_peers, write_job
from benchmarks.search import draw_workloads, kind_of
from benchmarks.verdicts import TOOLS, Record
from benchmarks.workloads import SUITES, Job, Workload, make_job

# A peer may take this multiple of the fastest peer's time so far, and always SHORTEST_LIMIT.
LIMIT_MULTIPLES = {"path": 4.0, "cv": 1.1}
SHORTEST_LIMIT = 0.3
# A peer whose path takes over this multiple of the fastest one's cannot win the cross-validation.
HOPELESS_MULTIPLE = 3
# The oracle checks every lambda of a small problem, and at least 12 of a large one.
ORACLE_BUDGET = 1e6


def checked_positions(job: Job, count: int) -> np.ndarray:
    affordable = max(12, int(ORACLE_BUDGET / max(job.problem.X.shape) / 2))
    return np.linspace(0, count - 1, min(count, affordable)).round().astype(int)


def worst_violation(job: Job, lambdas: np.ndarray, solutions: np.ndarray) -> float:
    return float(kkt_violation(job.problem, lambdas[: len(solutions)], solutions).max())


def exempt_bytes(job: Job, task: str, path: Any) -> int:
    """Return the size of what the memory target leaves out: the results and a Gram matrix."""
    (n, p), outputs = job.problem.X.shape, job.problem.targets.shape[1]
    coefficients = 16 * int(np.count_nonzero(path.coef()))
    predictions = 8 * n * len(path.lambdas) * outputs if task == "cv" else 0
    return coefficients + predictions + 8 * min(n, p) ** 2


def measure_penreg(job: Job, task: str, lambdas: np.ndarray) -> Record:
    try:
        run: Record = {"seconds": warm_seconds(lambda: job.run(task, lambdas))}
        run["peak_bytes"] = peak_bytes(lambda: job.run(task, lambdas))
        path = job.fit(lambdas)
    except Exception as error:  # one failure is a missed target, not the end of a long run
        return {"error": f"{type(error).__name__}: {error}"}
    run["exempt_bytes"] = exempt_bytes(job, task, path)
    if len(path.lambdas) < len(lambdas):
        run["ending"] = f"{len(path.lambdas)} of {len(lambdas)} lambdas"
    if task == "path":
        positions = checked_positions(job, len(path.lambdas))
        solutions = as_solutions(job.problem, path.coef())[positions]
        run["kkt"] = worst_violation(job, lambdas[positions], solutions)
    return run


def measure_peer(
    peer: Peer,
    job: Job,
    written: Record,
    task: str,
    lambdas: np.ndarray,
    limit: float,
    on_path: Record,
) -> Record:
    """Return the peer's best time over its thread counts, or the limit that it passed."""
    run: Record = {"limit": limit}
    thread_counts = peer.thread_counts(task)
    if "path" in peer.threaded_tasks and "threads" in on_path:
        # Its folds run in turn, so the count that was best for the path is best for them.
        thread_counts = [on_path["threads"]]
    for threads in thread_counts:
        if task == "cv" and run.get("seconds", 0) > SHORTEST_LIMIT:
            # Folds this long pay for their processes.
            break
        try:
            peer.load(written)
            seconds = peer.time(task, lambdas, threads, limit)
        except OverLimit:
            continue
        except PeerError as error:
            print(f"  {peer.name} failed on {threads} threads: {error}")
            run = run if "seconds" in run else {"error": str(error)}
            continue
        if "seconds" not in run and task == "path":
            run = peer_accuracy(peer, job, lambdas)
        if seconds < run.get("seconds", np.inf):
            run = {key: run[key] for key in run.keys() & {"kkt", "reached"}}
            run |= {"seconds": seconds, "threads": threads}
            limit = min(limit, max(seconds, SHORTEST_LIMIT))
    return run


def peer_accuracy(peer: Peer, job: Job, lambdas: np.ndarray) -> Record:
    positions = checked_positions(job, len(lambdas))
    reached, solutions = peer.solutions(positions)
    run: Record = {"reached": reached} if reached < len(lambdas) else {}
    if reached:
        run["kkt"] = worst_violation(job, lambdas[positions], solutions)
    return run


def is_hopeless(peer: Peer, paths: dict[str, Record]) -> bool:
    seconds = {name: run.get("seconds", np.inf) for name, run in paths.items()}
    return bool(seconds) and seconds[peer.name] > HOPELESS_MULTIPLE * min(seconds.values())


def measure_peers(
    job: Job, peers: list[Peer], tasks: list[str]
) -> tuple[np.ndarray, dict[str, Record]]:
    """Return the lambdas, and each peer's run by task."""
    peers = [peer for peer in peers if peer.can_fit(job)]
    with tempfile.TemporaryDirectory() as folder:
        written = write_job(job, Path(folder))
        if peers and peers[0].name == "glmnet":
            peers[0].load(written)
            lambdas = np.array(peers[0].ask("grid", SETUP_LIMIT, **job.grid)["lambdas"])
        else:
            lambdas = np.array(job.fit(None).lambdas)  # made by glmnet's rules
        runs: dict[str, Record] = {task: {} for task in tasks}
        for task in tasks:
            limit = SETUP_LIMIT
            for peer in peers:
                paths = runs.get("path", {})
                if task == "cv" and is_hopeless(peer, paths):
                    continue
                on_path = paths.get(peer.name, {})
                run = measure_peer(peer, job, written, task, lambdas, limit, on_path)
                runs[task][peer.name] = run
                allowed = LIMIT_MULTIPLES[task] * run.get("seconds", np.inf)
                limit = min(limit, max(allowed, SHORTEST_LIMIT))
            # The winner goes first in the next task, which keeps the others' limits short.
            peers.sort(key=lambda peer: runs[task].get(peer.name, {}).get("seconds", np.inf))
    return lambdas, runs


def measure(
    workload: Workload, peers: list[Peer], earlier: list[Record], options: argparse.Namespace
) -> Iterator[Record]:
    job = make_job(workload, options.seed)
    tasks = [options.task] if options.task else list(verdicts.TASKS)
    known = {record["task"]: record for record in earlier if record["workload"] == workload.name}
    if known.keys() >= set(tasks):
        lambdas = np.array(known[tasks[0]]["lambdas"])
        runs = {task: known[task]["tools"] for task in tasks}
    else:
        lambdas, runs = measure_peers(job, peers, tasks)
    X = job.problem.X
    parts = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,)
    for task in tasks:
        yield {
            "workload": workload.name,
            "task": task,
            "lambdas": lambdas.tolist(),
            "dense": not sparse.issparse(X),
            "x_bytes": sum(part.nbytes for part in parts),
            "tools": runs[task] | {"penreg": measure_penreg(job, task, lambdas)},
        }


def print_row(task: str, cells: list[str], lead: str, memory: str) -> None:
    print(f"  {task:5}{''.join(f'{cell:18} ' for cell in cells)}{lead:>7}{memory:>10}", flush=True)


def chosen_workloads(options: argparse.Namespace) -> list[tuple[str, Workload]]:
    if options.draws:
        drawn = draw_workloads(options.draws, options.seed, options.scale)
        return [(kind_of(one), one) for one in drawn if options.only in one.name]
    return [
        (suite, workload.reshaped(options.seed) if options.reshape else workload)
        for suite, workloads in SUITES.items()
        for workload in workloads
        if options.suite in (suite, "all") and options.only in workload.name
    ]


def start_peers(stack: ExitStack) -> tuple[list[Peer], dict[str, str]]:
    """Return the peers that are installed, and the version of each, or "absent"."""
    present, versions = [], {}
    for peer in all_peers():
        stack.callback(peer.stop)
        try:
            peer.start()
        except (OSError, PeerError):
            versions[peer.name] = "absent"
        else:
            versions[peer.name] = peer.version
            present.append(peer)
    return present, versions


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    parser.add_argument("--suite", choices=[*SUITES, "all"], default="core")
    parser.add_argument("--draws", type=int, help="search for losses in so many random workloads")
    parser.add_argument("--scale", type=float, default=1, help="draw so many times the cells")
    parser.add_argument("--only", default="", metavar="TEXT", help="workloads whose name has TEXT")
    parser.add_argument("--task", choices=verdicts.TASKS, help="default: both")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reshape", action="store_true", help="draw new shapes from the seed")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the results as JSON")
    parser.add_argument(
        "--peers-from", type=Path, metavar="FILE", help="reuse its peers' times, for tuning only"
    )
    options = parser.parse_args()
    if has_avx512("kernels") != has_avx512("BLAS"):
        parser.error("BLAS and penreg's kernels use different instruction sets: see --help")
    if not chosen_workloads(options):
        parser.error(f"no workload of the suite {options.suite!r} has {options.only!r} in its name")
    options.earlier = options.peers_from and json.loads(options.peers_from.read_text())
    if options.earlier and options.earlier["seed"] != options.seed:
        parser.error(f"{options.peers_from} was made with --seed {options.earlier['seed']}")
    return options


def main() -> None:
    options, start = parse_options(), time.perf_counter()
    records: list[Record] = []
    with ExitStack() as stack:
        peers, versions = start_peers(stack)
        results = {
            # They are printed in the docs, where this machine's folders mean nothing.
            "arguments": [Path(argument).name for argument in sys.argv[1:]],
            "seed": options.seed,
            "machine": describe_machine(),
            "peers": versions,
            "peers_reused": bool(options.earlier),
            "records": records,
        }
        print(shlex.join(["python", "-m", "benchmarks.run", *sys.argv[1:]]), results["machine"])
        print("; ".join(f"{name} {version}" for name, version in versions.items()))
        if options.earlier:
            print(f"FOR TUNING ONLY: peers' times come from {options.peers_from} where it has them")
        print("Each time has the worst KKT violation, as a share of lambda, in brackets.\n")
        print_row("", list(TOOLS), "lead", "memory/X")
        earlier = options.earlier["records"] if options.earlier else []
        for suite, workload in chosen_workloads(options):
            print(workload.name, flush=True)
            for record in measure(workload, peers, earlier, options):
                records.append({"suite": suite, **record})
                cells = [verdicts.tool_text(record["tools"].get(tool)) for tool in TOOLS]
                lead, memory = verdicts.ratio_text(record), verdicts.memory_text(record)
                print_row(record["task"], cells, lead, memory)
            if options.out:
                options.out.write_text(json.dumps(results))
    missed = verdicts.miss_lines(records)
    print("", *verdicts.mean_lines(records), sep="\n")
    print(f"Workload targets missed: {len(missed)}", *missed, sep="\n  ")
    print("The worst leads:", *verdicts.worst_lines(records), sep="\n  ")
    print(f"The run took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
