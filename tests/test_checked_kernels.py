"""In the checked mode, compiled code stays within its arrays, and calls match their routines."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FAULTY = """
import numpy as np
from numba import types

from penreg.simd.compiled import OUT_VECTOR, call, kernel, routine
from penreg.simd.panels import add_product, get
from penreg.simd.vectors import filled, load_some, store, store_some, total

@routine(OUT_VECTOR, types.intp)
def set_entry(values, at):
    values[at] = 1.0

@kernel
def run(address, arguments):
    call(address, arguments)

@kernel
def read_row(panel, row):
    return total(get(panel, row))

@kernel
def write(values, start):
    store(values, start, filled(1))

@kernel
def move_some(values, n_read, n_written):
    store_some(values, 0, load_some(values, 0, 0, n_read), n_written)

@kernel
def multiply(matrix, panel, out):
    add_product(matrix, panel, out, 0)

def zeros(*shape):
    # The memory around it is ours, should a check fail to fire.
    return np.zeros(1000)[100 : 100 + np.prod(shape)].reshape(shape)

read_only = zeros(3)
read_only.flags.writeable = False
for case in {cases!r}:
    try:
        eval(case)
        print("outcome: fine")
    except Exception as error:
        print("outcome:", type(error).__name__)
"""
OUTCOMES = {
    "run(set_entry(), (zeros(3), 2))": "fine",
    "run(set_entry(), (zeros(3), 3))": "IndexError",
    "run(set_entry(), (zeros(3),))": "TypeError",
    "run(set_entry(), (zeros(3), 2.0))": "TypeError",
    "run(set_entry(), (zeros(3, 1), 2))": "TypeError",
    "run(set_entry(), (zeros(6)[::2], 2))": "TypeError",
    "run(set_entry(), (read_only, 2))": "TypeError",
    "run(0, (zeros(3), 2))": "TypeError",
    "read_row(zeros(2, 8), 1)": "fine",
    "read_row(zeros(2, 8), 2)": "IndexError",
    "read_row(zeros(2, 8), -1)": "IndexError",
    "read_row(zeros(0, 8), 0)": "IndexError",
    "write(zeros(9), 1)": "fine",
    "write(zeros(9), 2)": "IndexError",
    "move_some(zeros(3), 3, 3)": "fine",
    "move_some(zeros(3), 4, 3)": "IndexError",
    "move_some(zeros(3), 3, 4)": "IndexError",
    "multiply(zeros(3, 2), zeros(2, 8), zeros(8, 8))": "fine",
    "multiply(zeros(3, 2), zeros(1, 8), zeros(8, 8))": "IndexError",
    "multiply(zeros(3, 2), zeros(2, 8), zeros(7, 8))": "IndexError",
}


def run_checked(script, **environment):
    # Less optimized code compiles sooner. With none at all, numba could not cache it.
    environment |= {"PENREG_CHECK_KERNELS": "1", "NUMBA_OPT": "1"}
    done = subprocess.run(
        [sys.executable, script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    script = tmp_path_factory.mktemp("faulty") / "faulty.py"
    script.write_text(FAULTY.format(cases=list(OUTCOMES)))
    return run_checked(script)


def test_each_kind_of_fault_is_caught_and_its_sound_neighbour_is_not(printed):
    outcomes = [piece.split()[0] for piece in printed.split("outcome: ")[1:]]

    assert dict(zip(OUTCOMES, outcomes, strict=True)) == OUTCOMES


def test_a_fault_names_the_compiled_function_that_it_is_in(printed):
    assert "in set_entry" in printed
    assert "in add_product" in printed


def test_every_kernel_and_routine_runs_without_a_fault():
    """A new kernel or routine needs a fit in kernel_tour.py that reaches it."""
    printed = run_checked(Path(__file__).with_name("kernel_tour.py"))

    assert printed.splitlines()[-1] == "never run: []"
