import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from penreg import PenregError
from penreg.formula import Encoder, encode


def test_new_columns_are_found_by_name(d):
    encoder, design, _ = encode("y ~ .", d)

    new = d[["g", "c", "a", "b"]].assign(extra=pd.Timestamp("2020-01-01"))

    assert_array_equal(encoder.transform(new).X, design.X)


@pytest.mark.parametrize(
    "term",
    ["g", "C(g, ref='w')", "scale(a)", "center(a)", "I((a - mean(a)) / sd(a))", "poly(a, 3)",
     "bs(a, df=4)", "ns(scale(a), 3)", "I(a > quantile(a, 0.3))"],
)  # fmt: skip
def test_a_lone_row_is_encoded_as_within_the_whole_frame(d, term):
    encoder, design, _ = encode(f"y ~ {term}", d)

    for row in (d.iloc[[4]].astype({"g": "category"}), d.iloc[4].to_dict()):
        assert_array_equal(encoder.transform(row).X, design.X[[4]])


@pytest.mark.parametrize("name", ["a", "b", "c", "g"])
def test_incomplete_new_row_is_marked_and_the_index_kept(d, name):
    encoder, design, _ = encode("y ~ a + bs(b) + ns(c, 2) + g", d)
    d.loc[1, name] = np.nan

    new = encoder.transform(d.iloc[:3].set_axis([5, 5, 2]))

    assert (new.index.tolist(), new.kept.tolist()) == ([5, 5, 2], [True, False, True])
    assert_array_equal(new.X, design.X[[0, 2]])


def test_no_rows_and_all_none_rows_give_an_empty_design(d):
    encoder = encode("y ~ a + poly(b, 2) + g + up(c)", d, functions={"up": lambda x: x > 0})[0]

    assert encoder.transform(d.iloc[:0]).X.shape == (0, 6)
    assert encoder.transform(dict.fromkeys("abcg")).kept.tolist() == [False]


def test_unseen_level_is_an_error_unless_nan_is_asked_for(d):
    encoder = encode("y ~ g", d, missing="mean")[0]
    new = pd.DataFrame({"g": ["u", "x"]})

    with pytest.raises(PenregError, match=r"'g' has the level 'x' \(row 1\)"):
        encoder.transform(new)
    assert encoder.transform(new, unseen="nan").kept.tolist() == [True, False]


def test_new_values_are_read_as_the_training_column_was(d):
    data = d.assign(k=[1, 2] * 30, flag=[True, False] * 30)
    encoder = encode("y ~ a + C(k) + flag", data)[0]

    new = {"a": ["1.5", "2"], "k": ["2", 1.0], "flag": [1, "FALSE"]}

    assert encoder.transform(new).X.tolist() == [[1.5, 1, 1], [2, 0, 0]]


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ({"a": 1}, "needs the column 'e'"),
        ({"A": 1, "e": 1}, "Did you mean 'A'"),
        ({"a": "high", "e": 1}, "'a' held numbers .* 'high'"),
        ({"a": np.inf, "e": 1}, "'a' is infinite"),
        ({"a": 1, "e": 0}, r"'log\(e\)' is infinite"),
    ],
)
def test_bad_new_rows_are_refused(d, new, words):
    encoder = encode("y ~ a + offset(log(e))", d.assign(e=2))[0]

    with pytest.raises(PenregError, match=words):
        encoder.transform(new)


def test_offset_strata_response_and_weights_come_from_the_new_rows(d):
    encoder = encode("y ~ a + offset(2 * b) + strata(g)", d, weights="c")[0]
    new = pd.DataFrame({"a": [0, 0], "b": [3, 4], "c": [5, 6], "g": ["x", "u"], "y": [7, None]})

    scored, assessed = encoder.transform(new), encoder.transform(new, response=True)
    bare = encoder.transform(new[["a", "b", "y"]], response=True)

    assert (scored.offset.tolist(), list(scored.strata)) == ([6, 8], ["x", "u"])
    assert scored.response is None and scored.weights is None
    assert (assessed.response.y.tolist(), assessed.weights.tolist()) == ([7], [5])
    assert bare.strata is None and bare.weights is None


def test_learning_then_transforming_parts_equals_encoding(d):
    formula = "y ~ a * g + ns(b, 3)"

    encoder = encode(formula, d)[0]

    parts = [encoder.transform(d.iloc[top : top + 7]).X for top in range(0, 60, 7)]
    assert_array_equal(np.vstack(parts), encode(formula, d)[1].X)


def test_encoder_holds_no_training_rows(d):
    encoder = encode("y ~ . + bs(a, 5)", pd.concat([d] * 200), missing="mean")[0]

    assert len(pickle.dumps(encoder)) < 5_000


def test_own_function_is_taken_again_by_name(d):
    encoder, design, _ = encode("y ~ root(a)", d, functions={"root": np.cbrt, "other": print})
    saved = encoder.to_dict()

    assert saved["functions"] == ["root"]
    assert_array_equal(Encoder.from_dict(saved, {"root": np.cbrt}).transform(d).X, design.X)


@pytest.mark.parametrize(
    "code", ["np.load('f')", "__import__('os')", "a.__class__", "open(a)", "a[0]", "record(a)"]
)
def test_saved_expression_must_pass_the_allow_list(d, code):
    saved, calls = encode("y ~ exp(a)", d)[0].to_dict(), []
    saved["variables"][0]["code"] = code

    with pytest.raises(PenregError):
        Encoder.from_dict(saved, {"record": calls.append})
    assert calls == []


def places(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from places(data[key], (*path, key))


def test_damage_anywhere_gives_a_penreg_error_or_a_working_encoder(d):
    formula = "cbind(y, a) ~ c + g:scale(b) + bs(a, 4) + offset(b) + strata(g)"
    saved = json.loads(json.dumps(encode(formula, d, missing="mean", weights="c")[0].to_dict()))
    refused = 0

    for *path, last in list(places({"saved": saved}))[1:]:
        for junk in (..., None, -1, 3, 10**400, float("nan"), True, "a", [], [[]], {}):
            damaged = holder = {"saved": copy.deepcopy(saved)}
            for key in path:
                holder = holder[key]
            holder[last] = junk
            if junk is ...:
                del holder[last]
            try:
                encoder = Encoder.from_dict(damaged.get("saved"), {})
                X = encoder.transform(d.iloc[:3], response=True).X
            except PenregError:
                refused += 1
            else:
                assert X.shape[1] == len(encoder.layout.columns) and np.isfinite(X).all()

    assert refused > 500
