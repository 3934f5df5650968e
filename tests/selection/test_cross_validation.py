"""Cross-validation equals refitting on each fold's training rows by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import MAIN_FAMILIES, columns, on_rows, over_families, simulated, y_of
from reference.adapter import fit_problem
from scipy import sparse
from sklearn import model_selection

import penreg
from penreg.selection import cross_validate

OPTIONS = {"lambdas": [0.2, 0.05, 0.01], "tol": 1e-9}
LABELS = np.arange(120) % 4


def refitted(problem, splits, gamma=1.0, measure=None, **options):
    """Return each split's scores, as (lambdas, splits), and the held-out links at the last."""
    scores, links = [], np.full(problem.targets.shape, np.nan)
    for train, test in splits:
        path, new = fit_problem(on_rows(problem, train), **options), on_rows(problem, test)
        models = [path.at(lam, gamma=gamma) for lam in path.lambdas]
        assessed = [
            m.assess(new.X, y_of(new), weights=new.weights, offset=new.offset) for m in models
        ]
        scores.append([one[measure] if measure else one.measures.iloc[0] for one in assessed])
        link = models[-1].predict(new.X, type="link", offset=new.offset)
        links[test] = link.to_numpy().reshape(len(link), -1)
    return np.transpose(scores), links


def splits_of(labels):
    return [(labels != label, labels == label) for label in np.unique(labels)]


def assert_refits(problem, labels=LABELS, measure=None, rtol=1e-6, **options):
    options = OPTIONS | options
    cv = fit_problem(problem, **options).cv(labels, measure=measure)
    scores, links = refitted(problem, splits_of(labels), measure=measure, **options)
    assert_allclose(cv.scores, scores, rtol=rtol)
    out_of_fold = cv.out_of_fold(options["lambdas"][-1], type="link")
    errors = out_of_fold.to_numpy().reshape(links.shape) - links
    if problem.family in ("cox", "multinomial"):
        # Neither sees a shift of the link.
        errors -= pd.Series(errors[:, 0]).groupby(labels).transform("first").to_numpy()[:, None]
    assert_allclose(errors, 0, atol=1e-6)


@over_families([*MAIN_FAMILIES, "probit", "mgaussian_standardized"])
@pytest.mark.parametrize("adaptive", [False, True])
def test_scores_and_out_of_fold_predictions_are_those_of_refits(family, adaptive):
    problem = simulated(family, alpha=0.6, weights=True, offset=True)

    assert_refits(problem, measure="concordance" if family == "cox" else None, adaptive=adaptive)


@over_families(["gaussian", "binomial"])
@pytest.mark.parametrize("p", [8, 150])
@pytest.mark.parametrize(
    "change",
    ["sparse", "ridge", "no intercept", "unstandardized", "groups", "bounds", "rss", "adaptive"],
)
def test_every_option_holds_in_each_fold(family, p, change):
    problem = simulated(family, X=columns(120, p) + 1, alpha=0.6)
    changes = {
        "sparse": {"X": sparse.csr_array(problem.X * (problem.X > 1))},
        "ridge": {"alpha": 0},
        "no intercept": {"intercept": False},
        "unstandardized": {"standardize": False},
        "groups": {"group": np.arange(p) // 3},
        "bounds": {"lower": 0, "penalty_factor": np.r_[0, np.inf, np.ones(p - 2)]},
    }
    options = {
        "rss": {"lambda_scale": "rss", "lambdas": [30, 3]},
        "adaptive": {"adaptive": True, "rtol": 1e-5},
    }
    assert_refits(replace(problem, **changes.get(change, {})), **options.get(change, {}))


@pytest.mark.parametrize("p", [6, 150])
@pytest.mark.parametrize("oddity", ["x outlier", "y outlier", "rare 1", "rare 0", "heavy row"])
def test_one_odd_row_leaves_the_other_folds_exact(oddity, p):
    problem = simulated("gaussian", p=p, alpha=0.6, weights=np.ones(120))
    if oddity == "x outlier":
        problem.X[5, 0] = 1e9
    elif oddity == "y outlier":
        problem.y[5] = 1e8 if p == 6 else 1e3
    elif oddity == "heavy row":
        problem.weights[5] = 1e9
    else:
        problem.X[:, 3] = (np.arange(120) == 0) ^ (oddity == "rare 0")
    cv = fit_problem(problem, **OPTIONS).cv(LABELS)

    odd_fold = 0 if oddity.startswith("rare") else 1
    scores, links = refitted(problem, splits_of(LABELS)[odd_fold : odd_fold + 1], **OPTIONS)
    assert_allclose(cv.scores[odd_fold], scores[:, 0], rtol=1e-6)
    ours = cv.out_of_fold(0.01)[odd_fold == LABELS]
    assert_allclose(ours, links[odd_fold == LABELS, 0], rtol=1e-6, atol=1e-6)


def test_a_nearly_perfect_fit_keeps_its_tiny_held_out_error():
    problem = simulated("gaussian")
    problem = replace(problem, y=problem.X @ np.arange(6) + 1e-4 * problem.y[::-1])

    assert_refits(problem, lambdas=[1.0, 0.0], rtol=1e-4)


@over_families(["gaussian", "binomial", "multinomial", "cox"])
def test_relaxed_curves_are_those_of_relaxed_refits(family):
    problem, measure = simulated(family), "concordance" if family == "cox" else None
    cv = fit_problem(problem, relax=True, **OPTIONS).cv(LABELS, measure=measure)

    for gamma in (0, 0.5):
        expected = refitted(problem, splits_of(LABELS), gamma, measure, **OPTIONS)[0]
        assert_allclose(cv.scores[cv.table["gamma"] == gamma], expected, rtol=1e-6)
    assert_allclose(cv.coef("min"), cv.path.coef(cv.lambda_min, gamma=cv.gamma_min))


@over_families(["cox", "cox_breslow"])
def test_cox_deviance_is_what_a_fold_adds_to_the_training_rows(family):
    problem = simulated(family, weights=True, strata=np.arange(120) % 3)
    cv = fit_problem(problem, **OPTIONS).cv(LABELS)

    for label, (train, test) in enumerate(splits_of(LABELS)):
        model = fit_problem(on_rows(problem, train), **OPTIONS).at(0.01)
        whole, rest = (
            model.assess(part.X, y_of(part), weights=part.weights)["deviance"] * part.weights.sum()
            for part in (problem, on_rows(problem, train))
        )
        assert cv.scores[label].iloc[-1] == pytest.approx(
            (whole - rest) / problem.weights[test].sum()
        )


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(3, shuffle=True, random_state=0),
        model_selection.TimeSeriesSplit(3),
        model_selection.ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
@over_families(["gaussian", "poisson"])
def test_splitters_train_on_their_own_rows(splitter, family):
    problem = simulated(family)
    cv = fit_problem(problem, **OPTIONS).cv(splitter)

    scores, links = refitted(problem, list(splitter.split(problem.X)), **OPTIONS)
    assert_allclose(cv.scores, scores, rtol=1e-6)
    assert_allclose(cv.out_of_fold(0.01, type="link"), links[:, 0], atol=1e-6)


def test_a_list_of_splits_is_taken_like_a_splitter():
    path, splitter = fit_problem(simulated("gaussian")), model_selection.TimeSeriesSplit(3)

    for splits in (splitter.split(LABELS), list(splitter.split(LABELS))):
        assert_array_equal(path.cv(splits).scores, path.cv(splitter).scores)


@over_families(["binomial", "multinomial", "cox"])
def test_random_folds_are_seeded_and_share_out_each_class(family):
    problem = simulated(family)
    path = fit_problem(problem, **OPTIONS)
    folds = path.cv(7).folds

    counts = pd.crosstab(folds, problem.y.reshape(120, -1)[:, -1])
    assert (counts.max() - counts.min() <= 1).all() and np.ptp(counts.sum(axis=1)) <= 1
    assert folds.equals(path.cv(7).folds) and not folds.equals(path.cv(7, seed=1).folds)


@pytest.mark.parametrize("folds", [5, "loo", model_selection.GroupKFold(4)], ids=str)
def test_groups_stay_together(folds):
    groups = np.random.default_rng(0).choice(list("abcdefghijkl"), 120)
    cv = fit_problem(simulated("binomial"), **OPTIONS).cv(folds, groups=groups)

    assert (cv.folds.groupby(groups).nunique() == 1).all()


def test_repeats_average_the_curves_of_their_folds():
    path = fit_problem(simulated("poisson"), **OPTIONS)
    cv = path.cv(4, repeats=3)

    alone = [path.cv(cv.folds[repeat]) for repeat in (1, 2, 3)]
    assert_allclose(cv.table, np.mean([one.table for one in alone], axis=0))
    assert_allclose(cv.out_of_fold(0.05)[2], alone[1].out_of_fold(0.05))
    assert not cv.folds[1].equals(cv.folds[2])


@over_families(["gaussian", "binomial"])
def test_alphas_are_compared_on_the_same_folds(family):
    problem, options = simulated(family, p=30), {"n_lambdas": 12, "tol": 1e-8}
    cv = fit_problem(problem, **options).cv(4, alphas=[0, 0.5, 1])

    alone = {a: fit_problem(replace(problem, alpha=a), **options).cv(4) for a in (0, 0.5, 1)}
    for alpha, one in alone.items():
        assert_allclose(cv.table[cv.table["alpha"] == alpha].iloc[:, 1:], one.table, rtol=1e-6)
    assert cv.alpha == min(alone, key=lambda alpha: alone[alpha].table["mean"].min())
    assert_allclose(cv.coef(), alone[cv.alpha].coef(), atol=1e-7)


@over_families(["gaussian", "binomial"])
def test_n_jobs_changes_nothing(family):
    path = fit_problem(simulated(family, p=200), n_lambdas=10, tol=1e-9)

    assert_allclose(path.cv(4, n_jobs=1).scores, path.cv(4, n_jobs=3).scores, rtol=1e-7)


@pytest.mark.parametrize("p", [5, 45, 130])
@pytest.mark.parametrize("intercept", [True, False])
def test_exact_leave_one_out_is_brute_force(p, intercept):
    problem = simulated("gaussian", 40, p, alpha=0, weights=True, offset=True, intercept=intercept)
    problem.weights[3] = 0
    # The row of weight 0 is predicted by the path itself, which is only as exact as tol.
    cv = fit_problem(problem, lambdas=[50, 0.5], lambda_scale="rss", tol=1e-9).cv("loo")

    Z = np.column_stack([np.ones(40), problem.X])[:, 1 - intercept :]
    ridge = np.diag(np.r_[0, 0.5 * problem.sds**2][1 - intercept :])
    y, expected = problem.y - problem.offset, problem.offset.copy()
    for row in range(40):
        weighted = Z.T * problem.weights * (np.arange(40) != row)
        expected[row] += Z[row] @ np.linalg.solve(weighted @ Z + ridge, weighted @ y)
    assert_allclose(cv.out_of_fold(0.5), expected, atol=1e-7)
    # The row of weight 0 is predicted, but is no fold.
    assert_allclose(cv.scores.iloc[1], np.delete(problem.y - expected, 3) ** 2, atol=1e-6)
    assert cv.table["mean"][1] == pytest.approx(problem.shares @ (problem.y - expected) ** 2)
    assert "exact leave-one-out" in str(cv.summary())


def test_leave_one_out_of_a_lasso_refits_without_each_row():
    problem = simulated("gaussian", 20)
    cv = fit_problem(problem, **OPTIONS).cv("loo")

    errors = refitted(problem, splits_of(np.arange(20)), **OPTIONS)[0]
    assert_allclose(cv.table["mean"], errors.mean(axis=1))
    assert_allclose(cv.table["se"], errors.std(axis=1, ddof=1) / np.sqrt(20))
    assert cv.folds.tolist() == list(range(1, 21))


def test_lambdas_that_a_fold_cannot_solve_are_never_chosen():
    x = np.arange(20.0)
    y = np.r_[np.zeros(9), 1, 0, np.ones(9)]
    cv = penreg.fit_xy(x[:, None], y, family="binomial", lambdas=[0.1, 0.01, 0]).cv(4)

    assert cv.table["mean"].isna().tolist() == [False, False, True]
    assert cv.lambda_min > 0 and "no solution" in str(cv.summary())


def test_a_best_model_at_which_a_fold_fails_gets_a_warning(monkeypatch):
    problem = simulated("gaussian")
    path = fit_problem(problem)
    solve = cross_validate.solve
    monkeypatch.setattr(cross_validate, "solve", lambda *given, **named: solve(*given, **named)[:3])

    with pytest.warns(penreg.PenregWarning, match="Some fold has no solution below lambda"):
        cv = path.cv()

    assert cv.lambda_min == path.lambdas[2]


def with_rare_levels(n_levels):
    """The reference, and as many other levels, have one row each."""
    rng = np.random.default_rng(0)
    common = np.repeat([f"m{k:03}" for k in range(n_levels)], 4)
    g = rng.permutation([*common, "a", *(f"z{k:03}" for k in range(n_levels))])
    x = rng.normal(size=len(g))
    effects = rng.normal(size=len(g))[pd.factorize(g)[0]]
    eta = effects * (1 + x) + x
    data = pd.DataFrame({"g": g, "x": x, "y": eta + rng.normal(size=len(g))})
    return data.assign(event=eta + rng.logistic(size=len(g)) > 0)


@pytest.mark.parametrize(
    ("formula", "options", "n_levels"),
    [
        ("y ~ x + g", {"group": True}, 10),
        ("y ~ x + g", {"group": True}, 80),
        ("y ~ x + s(g)", {}, 10),
        ("y ~ x + g", {"group": {"one": ["g"], "both": ["x", "g"]}}, 10),
        ("event ~ x + g", {"group": True, "family": "binomial"}, 10),
        ("y ~ x * g", {"hierarchy": True}, 10),
        ("y ~ g * x", {"hierarchy": True}, 10),
    ],
)
def test_under_groups_a_level_that_a_fold_lacks_gets_the_average(formula, options, n_levels):
    data = with_rare_levels(n_levels)
    folds = np.arange(len(data)) % 3
    path = penreg.fit(formula, data, n_lambdas=5, lambda_min_ratio=0.1, tol=1e-9, **options)
    lam = path.lambdas[-1]
    out_of_fold = path.cv(folds).out_of_fold(lam)

    for fold in range(3):
        model = penreg.fit(formula, data[folds != fold], lambdas=[lam], tol=1e-9, **options).at(lam)
        expected = model.predict(data[folds == fold], unseen="average")
        assert_allclose(out_of_fold[folds == fold], expected, atol=1e-5)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + g + (1 | site)"])
def test_folds_that_lack_levels_can_be_relaxed(formula):
    data = with_rare_levels(10).assign(site=lambda rows: rows.index % 4)
    folds = np.arange(len(data)) % 3
    options = {"group": True, "relax": True, "n_lambdas": 5, "lambda_min_ratio": 0.1, "tol": 1e-9}
    reordered = data.assign(g=pd.Categorical(data["g"], data["g"].unique()))

    means = [penreg.fit(formula, rows, **options).cv(folds).table for rows in (data, reordered)]

    assert_allclose(means[0]["mean"], means[1]["mean"], rtol=1e-4)
