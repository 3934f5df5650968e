"""Conditional logistic regression."""

from itertools import combinations

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle_ranks import conditional_residuals, log_symmetric_sums
from problems import WIDE_OPTIONS, certified, simulated
from reference.ranks import DATA, R
from scipy import sparse, special
from sklearn.model_selection import GroupKFold, KFold
from statsmodels.discrete.conditional_models import ConditionalLogit as TheirLogit

import penreg
from penreg import PenregError
from penreg.families.conditional import ConditionalLogit, MatchedSets
from penreg.matrices import within_sets
from penreg.selection import samples
from penreg.sklearn import PenalizedClassifier

FORMULA = "case ~ a + b + c + strata(set)"
EXACT = {"lambdas": [0.02], "tol": 1e-10}


def matched(n_sets=80):
    """Return shuffled sets of 3 to 6 rows, a few of which have no case or no control."""
    rng = np.random.default_rng(0)
    sets = rng.permutation(np.repeat(np.arange(n_sets), rng.integers(3, 7, n_sets)))
    data = pd.DataFrame(rng.normal(size=(len(sets), 3)), columns=["a", "b", "c"])
    data["age"] = rng.normal(size=n_sets)[sets]
    data["a"] += data.age
    data["case"] = (rng.random(len(sets)) < special.expit(data.a - data.b - data.age)) * 1
    return data.assign(set=sets)


MATCHED = matched()


def fit(data=MATCHED, formula=FORMULA, **options):
    return penreg.fit(formula, data, family="binomial", **options)


def one_set(y):
    n = len(y)
    sets = np.zeros(n, dtype=np.intp)
    return MatchedSets(y[None] * 1.0, np.ones(n), 1.0, ("y",), start=None, stop=y * 0, strata=sets)


def test_lambda_0_is_clogit_with_an_offset_and_sets_of_2_to_70():
    model, expected = fit(DATA, FORMULA + " + offset(o)").at(0), R["conditional"]

    assert_allclose(model.coef(), expected["coef"], atol=1e-8)
    assert model.deviance_explained == pytest.approx(1 - np.divide(*expected["loglik"][::-1]))


@pytest.mark.filterwarnings("ignore:Dropped")
def test_the_errors_of_a_split_are_those_of_statsmodels_on_its_whole_sets():
    result = fit().inference("split")
    table = result.to_frame().dropna()
    half = MATCHED.loc[result.rows]
    expected = TheirLogit(half.case, half[table.index], groups=half.set).fit(method="newton")

    assert MATCHED.set.isin(half.set).sum() == len(half)
    assert_allclose(table["estimate"], expected.params, atol=1e-6)
    assert_allclose(table["se"], expected.bse, rtol=1e-5)


@pytest.mark.parametrize("size, cases", [(2, 1), (9, 1), (3, 2), (4, 2), (90, 3), (400, 170)])
def test_loss_and_gradient_are_those_of_the_recursion_in_logs(size, cases):
    rng = np.random.default_rng(0)
    y = rng.permutation(size) < cases
    spreads = np.array([0, 0.01, 1, 2, 5, 30, 1e3, 1e5, 1])
    eta = rng.normal(size=(size, 9)) * spreads + 40 * np.outer(y, np.arange(9) == 8)
    gradients = eta.T[:, None].copy()
    losses = ConditionalLogit().evaluate(gradients, one_set(y))

    rounding = 1e-14 * size * (1 + np.abs(eta).max(axis=0))
    assert (np.abs(losses - log_symmetric_sums(eta, cases)[-1, -1] + y @ eta) < 10 * rounding).all()
    assert (
        np.abs(gradients[:, 0].T + conditional_residuals(y, np.ones(size), eta)) < rounding
    ).all()


def test_a_set_of_a_hundred_thousand_rows_has_the_exact_likelihood():
    y = np.arange(100_000) % 3 == 0
    gradients = np.zeros((1, 1, len(y)))
    loss = ConditionalLogit().evaluate(gradients, one_set(y))[0]

    log_choices = -special.betaln(y.sum() + 1, (~y).sum() + 1) - np.log(len(y) + 1)
    assert loss == pytest.approx(log_choices, rel=1e-11)
    assert_allclose(gradients[0, 0], y.mean() - y, rtol=1e-9)


@pytest.mark.parametrize("size, cases, error", [(6, 1, 1e-9), (4, 2, 0.1), (12, 5, 0.02)])
def test_the_curvature_is_close_to_the_covariance_of_the_responses(size, cases, error):
    eta = np.random.default_rng(0).normal(size=size)
    subsets = np.array([np.isin(range(size), one) for one in combinations(range(size), cases)])
    covariance = np.cov(subsets.T, aweights=np.exp(subsets @ eta), ddof=0)
    ((weights, _),) = ConditionalLogit().curvature(eta[None], one_set(subsets[0]), 1).terms

    curvature = np.diag(weights) - np.outer(weights, weights) / weights.sum()
    assert np.linalg.norm(curvature - covariance) < error * np.linalg.norm(covariance)


@pytest.mark.parametrize("options", WIDE_OPTIONS)
def test_a_path_on_wide_data_is_optimal(options):
    certified(simulated("clogit", 60, 300, **options), n_lambdas=8)


@pytest.mark.parametrize("store", [np.asfortranarray, np.array, sparse.csr_array])
def test_the_degrees_of_a_ridge_are_the_trace_within_sets(store, monkeypatch):
    monkeypatch.setattr(within_sets, "_BLOCK_ENTRIES", 50)
    sets = np.tile(np.arange(40), 3)
    X = MATCHED[["a", "b", "c"]].to_numpy()[:120] + sets[:, None]
    path = penreg.fit_xy(store(X), np.arange(120) < 40, strata=sets, family="binomial", alpha=0)
    model = path.at(1e-3)

    chances = special.softmax((X @ model.coef()).reshape(3, 40), axis=0).reshape(3, 40, 1)
    Z = (X / X.std(axis=0)).reshape(3, 40, 3)
    Z = (np.sqrt(chances) * (Z - (chances * Z).sum(axis=0))).reshape(120, 3)
    amounts = np.linalg.eigvalsh(Z.T @ Z / 120)
    assert model.df == pytest.approx(np.sum(amounts / (amounts + 1e-3)), rel=1e-6)


def test_fit_xy_takes_the_sets_as_labels_or_by_name():
    expected, X = fit(**EXACT).at(0.02), MATCHED[["a", "b", "c"]]
    labels = MATCHED.case.map({0: "healthy", 1: "ill"})
    given = penreg.fit_xy(X, labels, strata=MATCHED.set.astype(str), family="binomial", **EXACT)
    named = penreg.fit_xy(
        X.assign(set=MATCHED.set), labels, strata="set", family="binomial", **EXACT
    )

    assert_allclose(given.coef(0.02), expected.coef())
    assert_allclose(named.coef(0.02), expected.coef())
    assessment = given.at(0.02).assess(X, labels, strata=MATCHED.set)
    assert_allclose(assessment.measures, expected.assess(MATCHED).measures)
    assert "case = ill, against healthy" in str(given.summary())


def test_a_weight_repeats_its_set():
    twice = MATCHED[MATCHED.set % 2 == 0]
    repeated = pd.concat([MATCHED, twice.assign(set=twice.set + 1000)], ignore_index=True)
    drawn = fit(**EXACT)._refitted(counts=2 - MATCHED.set.to_numpy() % 2)

    assert_allclose(fit(weights=2 - MATCHED.set % 2, **EXACT).coef(), fit(repeated, **EXACT).coef())
    assert_allclose(drawn.coef(), fit(repeated, **EXACT).coef())


def test_a_column_that_the_sets_are_matched_on_gets_0_and_is_named():
    model = fit(formula=FORMULA + " + age + a:age").at(0)

    assert model.coef()["age"] == 0 and model.coef()["a:age"] != 0
    assert "constant within each set" in " ".join(str(model.summary()).split())


def test_probabilities_are_within_each_set_of_the_new_rows():
    model = fit().at(0.02)
    new = MATCHED[:30].assign(set=np.r_[np.nan, np.arange(29) % 4 + 500])
    new.loc[1, "a"] = np.nan
    odds = model.predict(new)

    assert_allclose(odds, np.exp((new - MATCHED.mean())[["a", "b", "c"]].dot(model.coef())))
    expected = odds / odds.groupby(new.set).transform("sum")
    assert_allclose(model.predict(new, type="probability"), expected)


def test_concordance_compares_each_case_with_the_controls_of_its_set():
    model = fit().at(0.02)
    rows = MATCHED.assign(odds=model.predict(MATCHED))
    pairs = rows[rows.case == 1].merge(rows[rows.case == 0], on="set")

    expected = (pairs.odds_x > pairs.odds_y).mean()
    assert model.assess(MATCHED)["concordance"] == pytest.approx(expected)


@pytest.mark.parametrize("arguments", [
    {"folds": 4},
    {"folds": GroupKFold(3)},
    {"folds": MATCHED.set % 3},
    {"folds": 3, "groups": MATCHED.set // 2},
])  # fmt: skip
def test_a_fold_is_scored_by_the_likelihood_of_its_whole_sets(arguments):
    cv = fit(**EXACT).cv(**arguments)

    assert cv.folds.groupby(MATCHED.set).nunique().max() == 1
    for fold, held_out in MATCHED.groupby(cv.folds):
        model = fit(MATCHED.drop(held_out.index), **EXACT).at(0.02)
        assert cv.scores[fold][0] == pytest.approx(model.assess(held_out)["deviance"])


@pytest.mark.parametrize("resample", [
    lambda: fit(MATCHED[MATCHED.set < 12], **EXACT).cv("loo"),
    lambda: fit(**EXACT).cv(3, repeats=2),
    lambda: fit().stability(4, n_features=1),
    lambda: fit().inference("split"),
    lambda: penreg.learning_curve(FORMULA, MATCHED, family="binomial", lam=0.02, folds=2),
    lambda: penreg.learning_curve(FORMULA, MATCHED, family="binomial", sizes=[37], folds=2),
])  # fmt: skip
def test_every_sample_has_whole_sets(resample, monkeypatch):
    sizes, outcomes, pose = MATCHED.set.value_counts(), [], samples.pose
    monkeypatch.setattr(samples, "pose", lambda *given: outcomes.append(given[1]) or pose(*given))
    resample()

    assert len(outcomes) >= 4
    for outcome in outcomes:
        found = pd.Series(outcome.strata[outcome.weights > 0]).value_counts()
        assert found.equals(sizes[found.index])


def test_separation_is_judged_within_sets():
    is_rare_case = (MATCHED.case == 1) & (MATCHED.set % 10 == 0)
    # This splits the cases from the controls only in the sets that lack one or the other.
    shares = MATCHED.case.groupby(MATCHED.set).transform("mean")

    with pytest.raises(PenregError, match="separation"):
        fit(MATCHED.assign(c=is_rare_case + 5 * MATCHED.age)).at(0)
    assert fit(MATCHED.assign(c=(shares == 1))).coef(0).iloc[-1] == 0


@pytest.mark.parametrize("call, message", [
    (lambda: fit().cv(MATCHED.index % 3), "part the rows of a matched set"),
    (lambda: fit().cv(3, groups=MATCHED.index % 7), "part the rows of a matched set"),
    (lambda: fit().cv(KFold(3)), "GroupKFold"),
    (lambda: fit().stability(4, groups=MATCHED.index % 7), "part the rows of a matched set"),
    (lambda: fit(weights=1.0 + (MATCHED.index != 3)), "rest of its set in row 3"),
    (lambda: fit(MATCHED.assign(case=np.r_[2, MATCHED.case[1:]])), "third value in row 0"),
    (lambda: fit(MATCHED.assign(g=MATCHED.index % 9), FORMULA + " + (1 | g)"), "random intercept"),
    (lambda: fit(MATCHED.assign(set=MATCHED.index)), "No set has both"),
    (lambda: fit(formula="cbind(case, 1 - case) ~ a + strata(set)"), "a row for each case"),
    (lambda: penreg.fit(FORMULA, MATCHED), "family='binomial'"),
    (lambda: penreg.fit("case ~ a", MATCHED, family="clogit"), r"Add strata\(set\)"),
    (lambda: fit().at(0.1).assess(MATCHED.drop(columns="set")), "need theirs"),
    (lambda: fit().at(0.1).predict(MATCHED, type="class"), "'probability'"),
    (lambda: fit().inference(groups=np.arange(len(MATCHED)) % 7), "parts the rows of a matched"),
    (lambda: fit().at(fdr=0.1, groups=np.arange(len(MATCHED)) % 7), "parts the rows of a matched"),
    (lambda: fit(dd.from_pandas(MATCHED, npartitions=2)), "not supported on tall Dask"),
    (lambda: PenalizedClassifier(formula=FORMULA).fit(MATCHED, MATCHED.case), "no strata"),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_what_cannot_work_is_refused_with_a_remedy(call, message):
    with pytest.raises(PenregError, match=message):
        call()


def test_wide_dask_data_gives_the_same_fit():
    problem = simulated("clogit", 40, 200)
    options = {"strata": problem.strata, "family": "binomial", "lambdas": [0.05], "tol": 1e-8}
    lazy = penreg.fit_xy(da.from_array(problem.X, chunks=(40, 50)), problem.y, **options)

    assert_allclose(lazy.coef(), penreg.fit_xy(problem.X, problem.y, **options).coef(), atol=1e-6)
