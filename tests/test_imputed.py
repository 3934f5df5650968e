"""A list of imputed frames gives one path, in which a person's copies count as one row."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.model_selection import TimeSeriesSplit

import penreg
from penreg import PenregError
from penreg.selection.score_noise import score_noise

N = 90
EXACT = {"tol": 1e-9, "n_lambdas": 6}
TERMS = " ~ a + b + c + d + kind"


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(N, 4)), columns=list("abcd"), index=np.arange(N) + 100)
    eta = data["a"] - 0.7 * data["b"]
    return data.assign(
        kind=rng.choice(list("pqr"), N),
        y=eta + rng.normal(size=N),
        ill=(eta + rng.logistic(size=N) > 0.5).astype(int),
        visits=rng.poisson(np.exp(eta / 2) * rng.gamma(2, 1, N)),
        grade=np.digitize(eta + rng.logistic(size=N), [-1, 1]),
        time=np.ceil(6 * rng.exponential(np.exp(-eta))),
        end=rng.choice([0, 1, 1, 2], N),
        site=np.arange(N) // 6,
        w=rng.uniform(0.5, 3, N),
    )


@pytest.fixture(scope="module")
def frames(people):
    rng = np.random.default_rng(1)
    is_gap = np.arange(N) % 4 == 0
    return [people.assign(b=people["b"].mask(is_gap, rng.normal(size=N))) for _ in range(3)]


def assert_close(found, expected):
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), rtol=2e-5, atol=2e-6)


def facts_of(result):
    """Return a summary's counts, which are its whole numbers."""
    facts = dict(result.summary().facts)
    facts.pop("Frames", None)
    return {label: re.sub(r"\d*\.\d+", "", text) for label, text in facts.items()}


CASES = {
    "gaussian": ("y" + TERMS, {}),
    "binomial": ("ill" + TERMS, {"family": "binomial"}),
    "poisson": ("visits" + TERMS, {"family": "poisson", "weights": "w"}),
    "negbin": ("visits" + TERMS, {"family": "negbin"}),
    "negbin, wide": ("visits ~ (a + b + c + d + kind)^2", {"family": "negbin"}),
    "tweedie": ("visits" + TERMS, {"family": "tweedie"}),
    "gamma": ("time" + TERMS, {"family": "gamma"}),
    "quantile": ("y" + TERMS, {"family": "quantile", "alpha": 0.5}),
    "huber": ("y" + TERMS, {"family": "huber"}),
    "ordinal": ("grade" + TERMS, {"family": "ordinal"}),
    "multinomial": ("grade" + TERMS, {"family": "multinomial"}),
    "mgaussian": ("cbind(y, time)" + TERMS, {"family": "mgaussian"}),
    "cox": ("Surv(time, end > 0)" + TERMS, {}),
    "cox, strata": ("Surv(time, end > 0) ~ a + b + c + strata(kind)", {"weights": "w"}),
    "finegray": ("Surv(time, end, cause=1)" + TERMS, {}),
    "clogit": ("ill ~ a + b + c + strata(site)", {"family": "binomial"}),
    "mcp": ("y" + TERMS, {"penalty": "mcp"}),
    "group, relaxed": ("y" + TERMS, {"group": True, "relax": True}),
    "sparse group": ("y" + TERMS, {"group": True, "penalty": penreg.SparseGroup(0.5)}),
    "adaptive": ("y" + TERMS, {"adaptive": True, "lambda_scale": "rss"}),
    "hierarchy": ("y ~ (a + b + c)^2", {"hierarchy": True}),
    "more columns than people": ("y ~ bs(a, 35) + bs(b, 35) + bs(c, 35)", {"alpha": 0.5}),
    "smooths": ("y ~ s(a) * s(b) + steps(c, 4)", {}),
    "transforms": (
        "y ~ ns(a, 3) + poly(b, 2) + scale(c) + C(grade, ref=1) + I(d > quantile(d, 0.3))",
        {},
    ),
    "fixed effects": ("y ~ a + b + c + cluster(site) | kind + site", {}),
    "random intercepts": ("y ~ a + b + c + (1 | site)", {}),
}


def both(people, case):
    formula, options = CASES[case]
    return [penreg.fit(formula, data, **EXACT, **options) for data in ([people] * 3, people)]


@pytest.mark.parametrize("case", CASES)
def test_identical_frames_give_the_answers_of_one(people, case):
    paths = both(people, case)
    runs = [path.cv(3) for path in paths]
    for ask in (
        lambda path: path.table.drop(columns="kkt"),
        lambda path: path.coef().to_numpy(),
        lambda path: path.criteria(),
        lambda path: path.stability(4, n_features=2).table,
    ):
        assert_close(*map(ask, paths))
    for ask in (
        lambda cv: cv.table,
        lambda cv: cv.folds,
        lambda cv: cv.out_of_fold("min"),
        lambda cv: cv.predict(people, "min"),
        lambda cv: cv.effects("a", lam="min"),
    ):
        assert_close(*map(ask, runs))
    assert repr(paths[0]) == repr(paths[1])
    assert facts_of(runs[0]) == facts_of(runs[1])
    assert runs[0].summary().notes == runs[1].summary().notes


@pytest.mark.parametrize("case", ["gaussian", "binomial", "cox", "clogit", "fixed effects"])
def test_identical_frames_are_chosen_from_as_one(people, case):
    paths = both(people, case)
    for how in ({"criterion": "plugin"}, {"fdr": 0.2}):
        found, expected = (path.at(**how) for path in paths)
        assert found.lam == pytest.approx(expected.lam)
        assert found.chosen_by == expected.chosen_by


@pytest.mark.parametrize("method", ["nested", "bootstrap"])
@pytest.mark.parametrize(
    "case", ["binomial", "cox", "clogit", "fixed effects", "more columns than people"]
)
def test_identical_frames_are_validated_as_one(people, case, method):
    times = [3] if case == "cox" else None
    found, expected = (
        path.cv(3).validate(method, lam="min", repeats=1, times=times)
        for path in both(people, case)
    )
    assert_close(found.to_frame(), expected.to_frame())
    assert facts_of(found) == facts_of(expected)
    if method == "nested" and case != "clogit":
        assert_close(found.calibration(bins=3), expected.calibration(bins=3))
    if method == "nested" and case == "binomial":
        assert_close(found.confusion, expected.confusion)


@pytest.mark.parametrize("case", ["cox", "cox, strata", "finegray"])
def test_identical_frames_give_the_survival_curves_of_one(people, case):
    runs = [path.cv(3, measure="brier", times=[3]) for path in both(people, case)]
    kind = "incidence" if case == "finegray" else "survival"
    assert_close(*(cv.table for cv in runs))
    assert_close(*(cv.predict(people, "min", type=kind) for cv in runs))
    assert_close(*(cv.out_of_fold("min", type=kind, times=[2, 5]) for cv in runs))


def test_identical_frames_take_the_folds_and_measures_of_one(people):
    data = people.assign(w=people["w"].mask(people.index == 101, 0))
    data.loc[105, "a"] = np.nan
    how = {"weights": data["w"], "missing": "drop", **EXACT}
    paths = [penreg.fit("y" + TERMS, given, **how) for given in ([data] * 2, data)]
    assert facts_of(paths[0]) == facts_of(paths[1])
    for options in (
        {"folds": "site"},
        {"folds": np.arange(N) // 2},
        {"folds": TimeSeriesSplit(3)},
        {"folds": 3, "groups": data["site"], "repeats": 2},
        {"folds": 3, "measure": lambda y, fit, sample_weight: sample_weight @ (y - fit) ** 2},
    ):
        runs = [path.cv(**options) for path in paths]
        assert_close(*(cv.table for cv in runs))
        assert_close(*(cv.out_of_fold() for cv in runs))
        assert_close(*(cv.predict(people, interval=0.8) for cv in runs))
    assert_close(*(path.cv(TimeSeriesSplit(3)).validate().to_frame() for path in paths))


def test_the_fit_minimizes_the_mean_of_the_frames_squared_errors(frames):
    stack = pd.concat(frames)
    expected = sm.OLS(stack["y"], sm.add_constant(stack[["a", "b"]])).fit().params
    np.testing.assert_allclose(penreg.fit("y ~ a + b", frames).coef(0), expected)


def test_a_cox_fit_has_risk_sets_and_a_baseline_in_each_frame(frames):
    stack = pd.concat(frames)
    frame_of_row = np.repeat([0, 1, 2], N)
    reference = sm.PHReg(
        stack["time"], stack[["a", "b"]], stack["end"] > 0, strata=frame_of_row, ties="efron"
    )
    model = penreg.fit("Surv(time, end > 0) ~ a + b", frames, tol=1e-9).at(0)
    np.testing.assert_allclose(model.coef(), reference.fit().params, rtol=1e-6)

    model = penreg.fit("Surv(time, end > 0) ~ a + b", frames, ties="breslow").at(0)
    hazard = 0
    for frame in frames:
        risks = model.predict(frame)
        for time in frame.query("end > 0 and time <= 4")["time"]:
            hazard += 1 / risks[frame["time"] >= time].sum() / len(frames)
    curves = model.predict(frames[0], type="survival", times=[4])
    np.testing.assert_allclose(curves[4], np.exp(-hazard * model.predict(frames[0])))


def test_the_noise_of_a_score_has_its_variance_between_frames(frames):
    path = penreg.fit("y ~ b", frames)
    stack = pd.concat(frames)
    z = (stack["b"] - stack["b"].mean()) / stack["b"].std(ddof=0)
    terms = (z * (stack["y"] - stack["y"].mean())).to_numpy().reshape(3, N)
    expected = (terms**2).mean() / N + (1 + 1 / 3) * terms.mean(axis=1).var(ddof=1)
    noise = score_noise(path._posed, path._solutions[0], None, is_robust_only=True)
    assert noise.variances[-1] == pytest.approx(expected)


def test_a_fold_holds_out_every_copy_of_its_rows(frames):
    cv = penreg.fit("y ~ a + b", frames, lambdas=[0.1], tol=1e-9).cv(3)
    is_held_out = cv.folds == 1
    model = penreg.fit("y ~ a + b", [frame[~is_held_out] for frame in frames], tol=1e-9).at(0.1)
    predictions = [model.predict(frame[is_held_out]) for frame in frames]
    np.testing.assert_allclose(cv.out_of_fold()[is_held_out], np.mean(predictions, axis=0))


def test_the_order_of_frames_and_of_their_columns_is_of_no_account(frames):
    formula = "y ~ ns(b, 3) + cut(b, 3) + a"
    others = [frames[2], frames[0].iloc[:, ::-1], frames[1].astype({"site": float})]
    assert_close(*(penreg.fit(formula, given, **EXACT).coef(0.1) for given in (frames, others)))


def test_results_are_pickled_and_saved(frames, tmp_path):
    cv = penreg.fit("Surv(time, end > 0)" + TERMS, frames).cv(3)
    assert dict(cv.summary().facts)["Frames"] == "3 imputed, which differ in b (23)"
    assert_close(pickle.loads(pickle.dumps(cv)).path.cv(3).table, cv.table)
    cv.save(tmp_path / "model.json")
    found = penreg.load(tmp_path / "model.json").predict(frames[0], type="survival")
    assert found.equals(cv.predict(frames[0], type="survival"))


def test_a_list_of_one_frame_is_that_frame(people):
    assert penreg.fit("y ~ a + b", [people]).coef().equals(penreg.fit("y ~ a + b", people).coef())


def test_columns_are_judged_as_in_one_frame(people):
    data = people[["y", "a", "b"]]
    labelled = data.rename_axis("Unnamed: 0").reset_index()
    assert list(penreg.fit("y ~ .", [labelled] * 2).coef().index) == ["Intercept", "a", "b"]
    with pytest.raises(PenregError, match="90 different values in 90 rows, like an identifier"):
        penreg.fit("y ~ .", [data.assign(name=[f"person {k}" for k in range(N)])] * 2)


def with_cell(frame, column, value):
    return frame.assign(**{column: frame[column].mask(frame.index == 107, value)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.iloc[1:], r"data\[2\] has 89 rows, but data\[0\] has 90"),
        (lambda f: f.iloc[::-1], r"index of data\[2\] has 189 at position 0, where .* has 100"),
        (lambda f: f.drop(columns="c"), r"data\[2\] lacks the column 'c'"),
        (lambda f: f.assign(e=1), r"data\[2\] has the column 'e'"),
        (lambda f: f.astype({"a": str}), r"'a' holds text in data\[2\], but numbers in data\[0\]"),
        (lambda f: f.astype({"kind": "category"}), r"'kind' holds categories in data\[2\]"),
        (lambda f: with_cell(f, "kind", "s"), r"data\[2\].* 'kind' has the level 's'"),
        (lambda f: f.replace({"kind": {"r": "q"}}), r"data\[2\].* 'kind' lacks the level 'r'"),
        (lambda f: with_cell(f, "b", np.nan), r"values in 'b', first in row 107 of data\[2\]"),
        (lambda f: f.assign(b=np.nan), r"values in 'b', first in row 100, .* of data\[2\]"),
        (lambda f: with_cell(f, "w", 0), r"Row 107 has a gap or no weight .* data\[2\]"),
        (lambda f: with_cell(f, "site", 9), r"cluster\(site\) differs .* data\[2\] in row 107"),
        (lambda f: with_cell(f, "b", np.inf), r"In data\[2\]: 'b' is infinite in row 107"),
        (lambda f: f.to_numpy(), r"data\[2\] is no frame"),
    ],
)
def test_an_error_says_where_frames_do_not_match(frames, spoil, message):
    with pytest.raises(PenregError, match=message):
        penreg.fit(f"y{TERMS} + cluster(site)", [*frames[:2], spoil(frames[2])], weights="w")


def test_categories_must_come_in_one_order(people):
    given = [people.assign(kind=pd.Categorical(people["kind"], list(k))) for k in ("pqr", "rqp")]
    with pytest.raises(PenregError, match=r"data\[1\].* 'kind' has its levels in another order"):
        penreg.fit("y" + TERMS, given)


def test_rows_are_dropped_from_all_frames_or_none(people):
    with pytest.raises(PenregError, match=r"Row 107 has a gap .* data\[1\]"):
        penreg.fit("y ~ a + b", [people, with_cell(people, "y", np.nan)], missing="drop")


def test_a_column_of_groups_must_be_alike_in_all_frames(people):
    path = penreg.fit("y ~ a + b", [people, with_cell(people, "site", 9)])
    with pytest.raises(PenregError, match=r"groups differs .* data\[1\] in row 107"):
        path.cv(groups="site")


def test_other_lists_are_refused(people):
    with pytest.raises(PenregError, match="empty list"):
        penreg.fit("y ~ a", [])
    with pytest.raises(PenregError, match=r"pandas.DataFrame\(data\)"):
        penreg.fit("y ~ a", people.to_dict("records"))
    with pytest.raises(PenregError, match="one at a time"):
        penreg.fit("y ~ a", people).predict([people, people], 0.1)
    dd = pytest.importorskip("dask.dataframe")
    with pytest.raises(PenregError, match="not supported as Dask data"):
        penreg.fit("y ~ a", [dd.from_pandas(people, 2)] * 2)
