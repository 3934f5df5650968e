import numpy as np
import pandas as pd
import patsy
import pytest
from scipy import sparse

import penreg
from penreg import PenregError
from tests.results.test_effects import FORMULAS, data  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize(("formula", "options"), FORMULAS)
def test_terms_sum_to_the_link(data, formula, options):
    model = penreg.fit(formula, data, lambdas=[0.02], **options).at(0.02)
    new = data.head(9).set_axis(list("abcdefghi"))
    new.loc["c", "a"] = np.nan
    terms = model.predict(new, type="terms")
    link = model.predict(new, type="link")
    if isinstance(link, pd.Series):
        pd.testing.assert_series_equal(terms.sum(axis=1, skipna=False), link, check_names=False)
        return
    for output in link:
        np.testing.assert_allclose(terms[output].sum(axis=1, skipna=False), link[output])


def test_matrix_and_terms_are_those_of_patsys_design(data):
    formula = "b + k + g + np.log(a) + g:b"
    theirs = patsy.dmatrix(formula, data, return_type="dataframe")
    path = penreg.fit(f"y ~ {formula} + offset(w)", data, penalty_factor={"k": np.inf})
    model = path.at(0.001)
    coef = model.coef()
    matrix = model.matrix(data.drop(columns="w"))
    terms = model.predict(data, type="terms")

    assert list(terms) == ["Intercept", "b", "k", "g", "np.log(a)", "b:g", "offset"]
    renamed = {"g[T.q]:b": "b:g[T.q]", "g[T.r]:b": "b:g[T.r]"}
    expected = theirs.rename(columns=renamed)[coef.index]
    pd.testing.assert_frame_equal(matrix, expected)
    for name, columns in theirs.design_info.term_name_slices.items():
        own = theirs.iloc[:, columns].rename(columns=renamed)
        np.testing.assert_allclose(terms[name.replace("g:b", "b:g")], own @ coef[own.columns])
    np.testing.assert_array_equal(terms["offset"], data.w)


@pytest.mark.parametrize("formula", ["y ~ b * g + h", "y ~ (s(b) + s(g))^2 + steps(k)"])
def test_new_levels_are_averaged_refused_or_missing(data, formula):
    model = penreg.fit(formula, data, lambdas=[0.002]).at(0.002)
    new = data.head(2).assign(g=["new", "p"])
    shares = data.g.value_counts(normalize=True)
    expected = sum(share * model.matrix(new.assign(g=g)).iloc[0] for g, share in shares.items())
    matrix = model.matrix(new, unseen="average")
    np.testing.assert_allclose(matrix.iloc[0], expected, atol=1e-12)
    terms = model.predict(new, type="terms", unseen="average")
    np.testing.assert_allclose(terms.sum(axis=1), matrix @ model.coef())
    assert model.matrix(new, unseen="nan").isna().all(axis=1).tolist() == [True, False]
    with pytest.raises(PenregError, match="level 'new'"):
        model.matrix(new)


def test_groupings_have_a_column_among_terms_and_none_in_the_matrix(data):
    model = penreg.fit("y ~ b + (1 | site) | g", data).at(0.001)
    new = data.head(5).assign(site=["A", "B", "new", "C", "A"])
    terms = model.predict(new, type="terms")
    np.testing.assert_allclose(terms["site"], new.site.map(model.level_effects("site")).fillna(0))
    np.testing.assert_allclose(terms["g"], new.g.map(model.level_effects("g")))
    assert list(model.matrix(new[["b"]])) == ["Intercept", "b"]


def test_a_path_gives_terms_at_each_lambda(data):
    path = penreg.fit("y ~ b + log(a) + g", data, lambdas=[9, 0.2, 0.001])
    new = data.head(3).assign(b=[np.nan, 1, 2])
    terms = path.predict(new, type="terms")
    for lam in path.lambdas:
        pd.testing.assert_frame_equal(terms[lam], path.at(lam).predict(new, type="terms"))


@pytest.mark.parametrize("storage", ["dense", "sparse", "dask"])
def test_arrays_in_any_storage(data, storage):
    X = data[["b", "k", "male"]].to_numpy(float)
    path = penreg.fit_xy(X, data.y, offset=data.w, penalty_factor=[np.inf, 1, 1])
    model = path.at(0.001)
    new = sparse.csr_array(X) if storage == "sparse" else X
    if storage == "dask":
        new = pytest.importorskip("dask.array").from_array(X, chunks=(200, 3))
    design = np.column_stack([np.ones(len(X)), X])
    np.testing.assert_array_equal(model.matrix(new), design)
    terms = model.predict(new, type="terms", offset=data.w.to_numpy())
    np.testing.assert_allclose(terms, np.column_stack([design * model.coef().to_numpy(), data.w]))
