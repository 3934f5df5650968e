"""Clocks, memory, and the description of the machine."""

import os
import platform
import time
import tracemalloc
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from numba.core.registry import cpu_target
from threadpoolctl import threadpool_info

#: As OpenBLAS names them.
AVX512_CORES = ("SkylakeX", "Cooperlake", "SapphireRapids")
CORES = os.cpu_count() or 1
MOST_REPEATS = 20
ENOUGH_SECONDS = 0.15


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_of(timed: Callable[[], float]) -> float:
    """Return the least of the times: a long job runs once, a short one many times."""
    times = [timed()]
    while sum(times) < ENOUGH_SECONDS and len(times) < MOST_REPEATS:
        times.append(timed())
    return min(times)


def warm_seconds(work: Callable[[], object]) -> float:
    work()
    return best_of(lambda: seconds(work))


def peak_bytes(work: Callable[[], object]) -> int:
    """Return the most memory that Python, NumPy and numba held for the work at one time."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def format_seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def has_avx512(part: str) -> bool:
    """Say whether the "kernels", or else "BLAS", use that instruction set."""
    if part == "kernels":
        _, _, features = cpu_target.target_context.codegen().magic_tuple()
        return "+avx512f" in features
    return any(library.get("architecture") in AVX512_CORES for library in threadpool_info())


def describe_machine() -> str:
    processor = platform.processor() or platform.machine()
    if platform.system() == "Linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
        processor = next(names, processor)
    packages = ", ".join(f"{name} {version(name)}" for name in ("penreg", "numpy", "numba"))
    python = platform.python_version()
    processor += " with AVX-512" if has_avx512("kernels") else " without AVX-512"
    return f"{processor}, {CORES} cores, {platform.system()}; Python {python}, {packages}"
