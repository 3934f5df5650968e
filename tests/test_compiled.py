"""A cache of compiled code that is damaged or full costs time, and nothing else."""

import errno
import gc
import importlib.util
import os
import sys

import numba
import numpy as np
import pytest

from penreg.simd import compiled

SOURCE = """
from penreg.simd.compiled import OUT_VECTOR, call, kernel, routine

@routine(OUT_VECTOR)
def double(values):
    values[0] *= 2

@kernel
def run(address, values):
    call(address, (values,))
    return values[0] + {added}
"""


@pytest.fixture
def run_anew(tmp_path, monkeypatch):
    """Return a function that loads the source as a new process would: (result, cache hits)."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    file = tmp_path / "cached_code.py"

    def run(added=1):
        if not file.exists() or file.read_text() != SOURCE.format(added=added):
            file.write_text(SOURCE.format(added=added))
        specification = importlib.util.spec_from_file_location(file.stem, file)
        module = importlib.util.module_from_spec(specification)
        monkeypatch.setitem(sys.modules, file.stem, module)
        specification.loader.exec_module(module)
        result = module.run(module.double(), np.array([3.0]))
        return result, sum(module.run.stats.cache_hits.values())

    return run


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeroed in part": lambda content: content[:200] + bytes(100) + content[300:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_compiled_again_and_mended(damage, pattern, run_anew, tmp_path):
    assert run_anew() == (7, 0)
    files = list(tmp_path.rglob(pattern))
    assert len(files) == 2
    for file in files:
        file.write_bytes(DAMAGE[damage](file.read_bytes()))

    assert run_anew() == (7, 0)
    assert run_anew() == (7, 1)


@pytest.mark.parametrize("refused", [(".nbc",), (".nbc", ".nbi")])
def test_a_full_disk_stops_nothing_and_brings_back_no_older_code(refused, run_anew, monkeypatch):
    def replace(source, target, real=os.replace):
        if target.endswith(refused):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    assert run_anew(added=1) == (7, 0)
    monkeypatch.setattr(os, "replace", replace)

    assert run_anew(added=100) == (106, 0)
    assert run_anew(added=100) == (106, 0)


def test_compiling_is_announced_once_and_loading_is_not(run_anew, caplog):
    compiled._announce_compiling.cache_clear()
    run_anew()
    assert [record.name for record in caplog.records] == ["penreg"]
    compiled._announce_compiling.cache_clear()
    run_anew()
    assert len(caplog.records) == 1


@pytest.mark.parametrize("was_collecting", [True, False])
def test_compiling_leaves_garbage_collection_as_it_was(was_collecting, run_anew):
    if not was_collecting:
        gc.disable()
    try:
        run_anew()
        assert gc.isenabled() == was_collecting
    finally:
        gc.enable()
