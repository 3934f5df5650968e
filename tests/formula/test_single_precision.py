"""A number that was stored in single precision compares as the number that was typed."""

import numpy as np
import pandas as pd
import pytest

import penreg
from penreg.formula.migration import restated
from penreg.formula.syntax import parse_expression

DOSES = np.resize([0.1, 0.3, 0.7, 1.1], 40)
DATA = pd.DataFrame({"dose": DOSES, "y": np.random.default_rng(0).normal(DOSES)})
SINGLE = DATA.astype({"dose": np.float32})
TERMS = [
    "I(dose == 0.1)",
    "I(0.7 != dose)",
    "I(dose > 0.3)",
    "I(0.7 <= dose)",
    "I(dose %in% c(0.1, 0.7))",
    "cut(dose, c(0, 0.1, 0.7, 2))",
]


def predictions(term, train, new):
    return penreg.fit(f"y ~ {term}", train).predict(new, 0.001)


@pytest.mark.parametrize("term", TERMS)
def test_the_storage_changes_neither_fit_nor_prediction(term):
    expected = predictions(term, DATA, DATA)

    pd.testing.assert_series_equal(predictions(term, SINGLE, DATA), expected)
    pd.testing.assert_series_equal(predictions(term, DATA, SINGLE), expected)


@pytest.mark.parametrize("term", TERMS[2:4] + TERMS[5:])
def test_a_stored_expression_of_the_first_release_still_compares_every_digit(term):
    code = restated(parse_expression(term), ())
    # Single precision moves 0.1 and 0.3 up, and 0.7 down.
    nudged = DATA.assign(dose=DOSES + np.resize([1e-3, 1e-3, -1e-3, 0], len(DOSES)))

    assert np.allclose(predictions(code, DATA, SINGLE), predictions(term, DATA, nudged))
