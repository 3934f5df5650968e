import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from penreg.formula import Encoder, encode, matrix

FOLDER = Path(__file__).parent / "reference"
TRAIN, NEW = (pd.read_csv(FOLDER / name) for name in ("train.csv", "new.csv"))
CASES = [json.loads(line) for line in (FOLDER / "model_matrices.jsonl").read_text().splitlines()]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["formula"])


@each_case
def test_design_equals_model_matrix_on_training_and_new_rows(case):
    encoder, design, _ = encode(case["formula"], TRAIN)

    assert_allclose(design.X, case["train"], rtol=1e-10, atol=1e-11)
    assert_allclose(encoder.transform(NEW).X, case["new"], rtol=1e-10, atol=1e-11)
    assert encoder.layout.intercept == case["intercept"]
    assert encoder.layout.term_of_column.tolist() == case["term_of_column"]
    if not re.search(r"\w\(", case["formula"].split("~")[1]):
        r_style = [re.sub(r"\[T\.|[][]", "", name).lower() for name in encoder.layout.columns]
        assert r_style == [name.replace("`", "").lower() for name in case["columns"]]


@each_case
def test_sparse_design_equals_model_matrix(case, monkeypatch):
    monkeypatch.setattr(matrix, "_SPARSE_FROM_ENTRIES", 0)
    monkeypatch.setattr(matrix, "_SPARSE_BELOW_DENSITY", 2)

    X = encode(case["formula"], TRAIN)[1].X

    assert_allclose(X if isinstance(X, np.ndarray) else X.toarray(), case["train"], 1e-10, 1e-11)


@each_case
def test_restored_encoder_gives_a_lone_row_the_same_bits(case):
    encoder = encode(case["formula"], TRAIN)[0]
    whole = encoder.transform(NEW).X
    saved = json.dumps(encoder.to_dict(), allow_nan=False)

    for restored in (Encoder.from_dict(json.loads(saved), {}), pickle.loads(pickle.dumps(encoder))):
        assert restored.layout.columns == encoder.layout.columns
        assert_array_equal(restored.transform(NEW).X, whole)
        assert_array_equal(restored.transform(NEW.iloc[[3]]).X, whole[[3]])
