import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.linalg import matrix_rank
from numpy.testing import assert_allclose, assert_array_equal

from penreg import PenregError
from penreg.formula import Encoder, encode

FOLDER = Path(__file__).parent / "reference"
AS_TEXT = pd.read_csv(FOLDER / "generated.csv", dtype={"word": str})
ORDER = pd.CategoricalDtype(["top", "mid", "low"], ordered=True)
DATA = AS_TEXT.astype({"g": "category", "h": "category", "o": ORDER, "day": "datetime64[s]"})
CASES = [json.loads(line) for line in (FOLDER / "generated.jsonl").read_text().splitlines()]
EXPRESSIONS = [case for case in CASES if re.search(r"\w\(", case["formula"])]
SUMS = [case for case in CASES if case not in EXPRESSIONS]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["formula"])


@each(EXPRESSIONS)
def test_an_expression_has_the_values_of_r_also_on_a_lone_row_of_text(case):
    encoder, design, _ = encode(case["formula"], DATA)
    restored = Encoder.from_dict(json.loads(json.dumps(encoder.to_dict())), {})

    assert_allclose(design.X.T, case["columns"], rtol=1e-10, atol=1e-11)
    assert_array_equal(restored.transform(AS_TEXT.iloc[[3]]).X, design.X[[3]])


@each(SUMS)
def test_terms_have_the_columns_of_r_unless_those_are_redundant_or_too_few(case):
    try:
        encoder, design, _ = encode(case["formula"], DATA)
    except PenregError as error:
        assert " - " in case["formula"]
        assert re.search("not among the terms|has no terms", str(error))
        return

    assert encoder.layout.intercept == case["intercept"]
    in_r = np.transpose(case["columns"])
    if encoder.layout.term_of_column.tolist() == case["term_of_column"]:
        assert_allclose(design.X, in_r, rtol=1e-10, atol=1e-11)
    else:
        ones = np.ones((len(DATA), int(case["intercept"])))
        cells = encode(case["formula"], DATA, contrasts="onehot")[1].X
        rank = matrix_rank(np.hstack([ones, design.X]))
        assert matrix_rank(np.hstack([ones, design.X, in_r, cells])) == rank
        rank_in_r = matrix_rank(np.hstack([ones, in_r]))
        assert rank_in_r < max(rank, ones.shape[1] + in_r.shape[1])
