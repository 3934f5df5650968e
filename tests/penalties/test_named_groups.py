"""The sparse group lasso, and groups that have names and may overlap."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import columns, over_families, response

import penreg

X = columns(150, 6)
Y = response("gaussian", X)
DATA = pd.DataFrame(X, columns=list("abcdef")).assign(y=Y, site=np.resize(list("pqr"), len(X)))
LABELS = [0, 0, 0, 1, 1, 1]
PATHWAYS = {"P1": ["a", "b", "c"], "P2": ["c", "d", "site"]}


def test_within_runs_from_the_group_lasso_to_the_lasso():
    orthonormal = np.linalg.qr(X - X.mean(axis=0))[0]
    options = {"lambdas": [1, 0.3, 0.05], "tol": 1e-9}

    for within, group in ((0, LABELS), (1, None)):
        penalty = penreg.SparseGroup(within)
        path = penreg.fit_xy(orthonormal, Y, penalty=penalty, group=LABELS, **options)
        expected = penreg.fit_xy(orthonormal, Y, group=group, **options)
        assert_allclose(path.coef(), expected.coef(), atol=1e-6)


def test_orthonormal_columns_are_thresholded_and_then_their_groups():
    orthonormal = np.linalg.qr(X - X.mean(axis=0))[0] * np.sqrt(len(X))
    unshrunk = np.array([2, -1, 0.1, 0.4, -0.3, 0.3])
    options = {"penalty": penreg.SparseGroup(0.4), "group": LABELS, "tol": 1e-9}
    slopes = penreg.fit_xy(orthonormal, orthonormal @ unshrunk, **options).coef(0.5)[1:]
    soft = np.array([1.8, -0.8, 0])
    kept = soft * (1 - 0.3 * np.sqrt(3) / np.linalg.norm(soft))

    assert_allclose(slopes, [*kept, 0, 0, 0], atol=1e-7)


@over_families(["gaussian", "binomial", "multinomial", "mgaussian", "cox"])
@pytest.mark.parametrize("penalty", [None, penreg.SparseGroup(0.2), penreg.MCP(30)], ids=str)
def test_overlap_is_the_sum_over_repeated_columns(family, penalty):
    y = response(family, X)
    y = penreg.Surv(*y.T) if family == "cox" else y
    options = {"family": family, "penalty": penalty, "tol": 1e-9, "lambdas": [0.2, 0.05, 0.02]}
    repeated = X[:, [0, 1, 2, 2, 3, 1, 4, 5]]
    by_hand = penreg.fit_xy(repeated, y, group=[0, 0, 0, 1, 1, 1, 2, 3], **options)
    path = penreg.fit_xy(X, y, group={"P1": [0, 1, 2], "P2": ["x2", "x3", "x1"]}, **options)

    for lam in options["lambdas"]:
        expected = by_hand.predict(repeated, lam, type="link")
        assert_allclose(path.predict(X, lam, type="link"), expected, atol=1e-5)


def test_results_use_the_names_and_a_column_in_no_group_stands_alone():
    path = penreg.fit("y ~ .", DATA, group=PATHWAYS)
    model = path.at(0.5)

    assert list(model.selected) == ["P1"]
    assert list(model.coef().loc[lambda coef: coef != 0].index) == ["Intercept", "a", "b", "c"]
    assert "P2" in str(path.summary()).partition("entering")[2]
    assert set(path.stability(10, n_features=1).table.index) == {"P1", "P2", "e", "f"}
    assert "c (P1, P2)" in [
        text.get_text() for text in path.plot_path(ax=Figure().subplots()).texts
    ]


def test_a_group_takes_a_penalty_factor_by_its_name():
    groups = {"P1": ["a", "b"], "P2": ["d", "site"]}
    path = penreg.fit("y ~ .", DATA, group=groups, penalty_factor={"P2": 0})
    first = path.at(path.lambdas[0])

    assert list(first.selected) == ["P2"]


@pytest.mark.parametrize("factors", [(2, 1), (0, 3), (1, np.inf)])
def test_groups_that_share_a_column_have_their_own_penalty_factors(factors):
    options = {"penalty_factor": dict(zip(("P1", "P2"), factors, strict=True)), "tol": 1e-9}
    groups = {"P1": ["a", "b", "c"], "P2": ["c", "d"]}
    shared = penreg.fit("y ~ a + b + c + d + site", DATA, group=groups, **options)
    groups = {"P1": ["a", "b", "c"], "P2": ["again", "d"]}
    data = DATA.assign(again=DATA["c"])
    repeated = penreg.fit("y ~ a + b + c + d + site + again", data, group=groups, **options)

    assert_allclose(shared.predict(DATA), repeated.predict(data), atol=1e-6)
    assert shared.stability(4, n_features=1).table.equals(repeated.stability(4, n_features=1).table)
    # A formula with levels is learned again in each fold of a validation.
    assert_allclose(shared.cv(3).validate().measures, repeated.cv(3).validate().measures, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": {}}, "one or more groups"),
        ({"group": {"P1": []}}, r"group\['P1'\] is empty"),
        ({"group": {"P1": ["a", "stie"]}}, "'site'"),
        ({"group": {"a": 1, "b": 1}}, "label"),
        ({"group": {"e": ["a", "b"]}}, "Rename the group"),
        ({"group": PATHWAYS, "lower": {"c": 0}}, "shared column"),
        ({"group": PATHWAYS, "penalty_factor": {"a": 2}}, "equal within a group"),
        ({"penalty": penreg.SparseGroup()}, "needs groups"),
        ({"penalty": penreg.SparseGroup(), "group": True, "standardize": False}, "one scale"),
    ],
)
def test_bad_groups_are_named(options, message):
    with pytest.raises(penreg.PenregError, match=message):
        penreg.fit("y ~ .", DATA, **options)


@pytest.mark.parametrize("within", [-0.1, 1.5, "half", np.nan])
def test_within_is_a_share(within):
    with pytest.raises(penreg.PenregError, match="within"):
        penreg.SparseGroup(within)


@pytest.mark.parametrize("formula", ["y ~ 0 + site * b", "y ~ 0 + site + a"])
def test_without_an_intercept_a_factors_group_keeps_the_constant(formula):
    grouped = penreg.fit(formula, DATA, group=True, tol=1e-9)
    least_squares = smf.ols(formula, DATA).fit().fittedvalues

    assert_allclose(grouped.predict(DATA, 0.0), least_squares, atol=1e-6)
    assert_allclose(grouped.predict(DATA, 1e-5), least_squares, atol=1e-3)
