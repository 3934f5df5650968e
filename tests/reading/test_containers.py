import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import penreg
from penreg import PenregError, Surv
from penreg.sklearn import PenalizedClassifier, PenalizedRegressor

WORDS = ["Tumor", "normal", "Zebra", "apple", "éclair", "B"]
TABLES = {
    "dict": lambda frame: frame.to_dict("list"),
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "Arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "Arrow": pa.Table.from_pandas,
    "Arrow dictionaries": lambda frame: pa.table(
        {name: encoded(pa.array(column)) for name, column in frame.items()}
    ),
    "Polars": pl.from_pandas,
    "Polars Categorical": lambda frame: pl.from_pandas(frame).cast({pl.String: pl.Categorical}),
    "records": lambda frame: frame.to_records(index=False),
}
MATRICES = [
    np.ascontiguousarray,
    np.asfortranarray,
    np.ndarray.tolist,
    pd.DataFrame,
    lambda X: pl.DataFrame(X, orient="row"),
    lambda X: pa.table({f"v{j}": column for j, column in enumerate(X.T)}),
    *(getattr(scipy.sparse, f"{kind}_array") for kind in ("csr", "csc", "coo", "dok", "lil")),
    scipy.sparse.dok_matrix,
]
COLUMNS = [list, np.array, pd.Series, pl.Series, pa.array]


def encoded(column):
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return column.dictionary_encode() if is_text else column


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32 - 1),
    family=st.sampled_from(["gaussian", "poisson", "binomial", "multinomial", "cox"]),
    words=st.permutations(WORDS),
    has_gaps=st.booleans(),
    matrix=st.sampled_from(MATRICES),
    column=st.sampled_from(COLUMNS),
)
def test_the_container_does_not_change_the_fit(seed, family, words, has_gaps, matrix, column):
    rng, n = np.random.default_rng(seed), 48
    classes = words[-2:] if family == "binomial" else words[-3:]
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=n),
            "k": rng.integers(0, 4, n),
            "flag": rng.permutation(np.resize([True, False], n)),
            "g": rng.permutation(np.resize(words[:3], n)),
            "w": rng.uniform(0.5, 2, n),
            "y": rng.permutation(np.resize(classes if "nomial" in family else [1, 2, 5, 9], n)),
        }
    )
    if has_gaps:
        frame.loc[rng.choice(n, 3), "a"] = np.nan
    formula = f"{'Surv(y, k > 0)' if family == 'cox' else 'y'} ~ a + k + flag + g"
    options = {"family": family, "alpha": 0.5, "lambdas": [0.02], "missing": "drop", "tol": 1e-10}
    wanted = penreg.fit(formula, frame, weights="w", **options).at(0.02)

    for name, table in TABLES.items():
        model = penreg.fit(formula, table(frame), weights="w", **options).at(0.02)
        assert model.coef().index.equals(wanted.coef().index), name
        np.testing.assert_allclose(model.coef(), wanted.coef(), atol=1e-7, err_msg=name)
        np.testing.assert_allclose(wanted.predict(table(frame)), wanted.predict(frame), 1e-10)

    dummies = [frame.g == level for level in sorted(words[:3], key=str.casefold)[1:]]
    X = matrix(np.column_stack([frame.a, frame.k, frame.flag, *dummies]).astype(float))
    y = column(frame.y.tolist())
    y = Surv(y, column((frame.k > 0).tolist())) if family == "cox" else y
    model = penreg.fit_xy(X, y, weights=column(frame.w.tolist()), **options).at(0.02)
    np.testing.assert_allclose(model.coef(), wanted.coef(), atol=1e-7)
    np.testing.assert_allclose(model.predict(X), wanted.predict(frame), 1e-6)


@pytest.mark.parametrize("zero", [0, 0.0, Fraction(0)])
def test_decimals_are_numbers_after_their_gaps_are_filled(d, zero):
    prices = pd.Series([None, *(Decimal(f"{a:.2f}") for a in d.a[1:])]).fillna(zero)
    data, floats = d.assign(a=prices), d.assign(a=prices.astype(float))
    wanted = penreg.fit("y ~ a + b", floats).at(0.1)
    for path in (penreg.fit("y ~ a + b", data), penreg.fit_xy(data[["a", "b"]], d.y)):
        np.testing.assert_allclose(path.coef(0.1), wanted.coef())
        np.testing.assert_allclose(path.predict(data, 0.1), wanted.predict(floats))
    np.testing.assert_allclose(
        penreg.fit("a ~ b", data, weights=abs(prices)).coef(0.01),
        penreg.fit_xy(d[["b"]], prices, weights=abs(prices)).coef(0.01),
    )


def test_bytes_are_text(d):
    data = d.assign(g=d.g.str.encode("ascii"))
    wanted = penreg.fit("y ~ a + g", d).at(0.01)
    assert penreg.fit("y ~ a + g", data).coef(0.01).equals(wanted.coef())
    assert wanted.predict(data).equals(wanted.predict(d))
    predicted = PenalizedClassifier(lam=0.01).fit(d[["a"]], data.g).predict(d[["a"]])
    by_text = PenalizedClassifier(lam=0.01).fit(d[["a"]], d.g).predict(d[["a"]])
    assert [label.decode() for label in predicted] == by_text.tolist()


def test_the_structured_response_of_scikit_survival_is_a_survival_response(d):
    X, time, event = d[["a", "b"]], np.exp(d.y).to_numpy(), (d.c > -1).to_numpy()
    y = np.array(list(zip(event, time, strict=True)), dtype=[("dead", bool), ("days", float)])
    model, wanted = (penreg.fit_xy(X, given).at(0.05) for given in (y, Surv(time, event)))
    assert model.coef().equals(wanted.coef())
    assert model.assess(X, y).measures.equals(model.assess(X, Surv(time, event)).measures)
    with pytest.raises(PenregError, match="survival response.*fit_xy"):
        PenalizedRegressor().fit(X, y)


WITHOUT_PYARROW = """
import datetime, sys
sys.modules["pyarrow"] = None
import numpy as np, pandas as pd, polars as pl, penreg
from penreg.sklearn import PenalizedRegressor

columns = {
    "y": np.cos(np.arange(30.0) ** 2).tolist(),
    "a": [None, *range(29)],
    "g": ["u", "V", None, "w", "u"] * 6,
    "e": ["low", "high"] * 15,
    "flag": [True, False, False] * 10,
    "day": [datetime.date(2021, 2, 1 + k // 10) for k in range(30)],
    "unused": [[1]] * 30,
}
polars = pl.DataFrame(columns).cast({"e": pl.Enum(["low", "high"])})
pandas = pd.DataFrame(columns).astype({"e": pd.CategoricalDtype(["low", "high"])})
formula = "y ~ a + g + e + flag + C(day)"
one, other = (penreg.fit(formula, data, missing="mean").at(0.01) for data in (polars, pandas))
pd.testing.assert_series_equal(one.coef(), other.coef())
pd.testing.assert_series_equal(one.predict(polars), other.predict(pandas))
penreg.fit_xy(polars[["y", "flag"]], polars["e"], family="binomial").cv(polars["day"])
PenalizedRegressor(formula="~ e + flag", lam=0.01).fit(polars, polars["y"]).predict(polars)
"""


def test_polars_needs_no_pyarrow():
    run = subprocess.run([sys.executable, "-c", WITHOUT_PYARROW], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("container", [pl.DataFrame, pa.table])
def test_long_identifiers_stay_apart_beside_a_gap(container):
    first = 202401010000000000
    data = container({"id": [None, *[first, first + 1, first + 2] * 2], "y": [0, *[1, 2, 4] * 2]})
    model = penreg.fit("y ~ C(id)", data, missing="drop").at(0)
    np.testing.assert_allclose(model.coef(), [1, 1, 3], atol=1e-6)


def test_an_arrow_nan_is_a_gap_and_no_level():
    table = pa.table({"k": [np.nan, 1, 2, 1, 2], "y": [9, 1, 3, 1, 3]})
    data = table.to_pandas(types_mapper=pd.ArrowDtype)
    model = penreg.fit("y ~ C(k)", data, missing="drop").at(0)
    assert model.coef().to_dict() == pytest.approx({"Intercept": 1, "C(k)[T.2]": 2})


def test_a_frame_of_sparse_columns_stays_sparse_and_keeps_its_names():
    levels = pd.Series(np.random.default_rng(0).choice(list("abcd"), 200))
    X = pd.get_dummies(levels, sparse=True, dtype=float)
    mixed = X.astype({"a": pd.SparseDtype(bool)})
    y = 3.0 * (levels == "b") + np.sin(np.arange(200))
    path = penreg.fit_xy(mixed, y)
    assert path._posed.matrix.is_sparse
    expected = penreg.fit_xy(X.sparse.to_dense(), y).at(0.1)
    for model in path.at(0.1), PenalizedRegressor(lam=0.1).fit(X, y).model_:
        assert model.selected == ["b"]
        np.testing.assert_allclose(model.predict(X.iloc[:, ::-1]), expected.predict(X), atol=1e-4)
