"""Terms, families and penalties in one fit, through every method of its results."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import penreg

N_ROWS = 150
RESPONSES = {
    "gaussian": ("y", "gaussian"),
    "binomial": ("case", "binomial"),
    "poisson": ("count", "poisson"),
    "gamma": ("size", "gamma"),
    "cox": ("Surv(time, dead)", "cox"),
    "quantile": ("y", penreg.Quantile(0.7)),
    "huber": ("y", "huber"),
    "negbin": ("count", "negbin"),
    "tweedie": ("amount", "tweedie"),
    "ordinal": ("grade", "ordinal"),
    "fine_gray": ("Surv(time, status, cause=1)", "cox"),
    "matched": ("case", "binomial"),
}
PENALTIES = {
    "lasso": {},
    "mcp": {"penalty": "mcp"},
    "sparse_group": {"group": True, "penalty": penreg.SparseGroup(0.5)},
    "scad": {"penalty": "scad", "alpha": 0.8},
    "named": {"group": {"first": ["c"], "second": ["c", "f"]}},
    "adaptive": {"adaptive": True},
}
SHAPES = "s(a) + steps(band, monotone='up') + b*c + f"
PAIRS = "(s(a) + s(b) + f)^2 + steps(band) + c"
FIXED = " | h"
RANDOM = " + (1 | g)"
#: Family, penalty, terms, levels and hierarchy. Each penalty meets both kinds of terms and levels.
CASES = [
    ("gaussian", "named", PAIRS, RANDOM + FIXED, False),
    ("gaussian", "adaptive", PAIRS, RANDOM + FIXED, True),
    ("binomial", "mcp", SHAPES, RANDOM + FIXED, True),
    ("poisson", "sparse_group", PAIRS, RANDOM + FIXED, False),
    ("gamma", "adaptive", SHAPES, FIXED, True),
    ("cox", "lasso", PAIRS, FIXED, True),
    ("quantile", "mcp", PAIRS, "", True),
    ("huber", "scad", SHAPES, FIXED, False),
    ("negbin", "sparse_group", SHAPES, FIXED, False),
    ("tweedie", "lasso", SHAPES, RANDOM, True),
    ("ordinal", "scad", PAIRS, RANDOM + FIXED, True),
    ("fine_gray", "named", SHAPES, FIXED, False),
    ("matched", "adaptive", SHAPES, FIXED, False),
]


def make_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(N_ROWS, 3)), columns=["a", "b", "c"])
    band = rng.integers(4, size=N_ROWS)
    rows["band"] = pd.Categorical.from_codes(band, ["low", "fair", "good", "top"], ordered=True)
    rows["f"] = rng.choice(list("uvw"), N_ROWS)
    rows["g"] = rng.integers(8, size=N_ROWS)
    rows["h"] = rng.integers(3, size=N_ROWS)
    rows["matched"] = np.arange(N_ROWS) // 6
    rows["w"] = 1.0 + rows.matched % 3
    rows["o"] = rng.normal(size=N_ROWS) / 4
    eta = np.sin(1.5 * rows.a) + 0.7 * rows.b + 0.4 * rows.b * rows.c + (band > 1) - 0.5
    eta += 0.8 * np.cos(rows.g) + 0.3 * rows.h + rows.o
    rows["y"] = eta + rng.normal(size=N_ROWS) / 2
    rows["case"] = (eta + rng.logistic(size=N_ROWS) > 0.3).astype(int)
    rows["size"] = rng.gamma(3, np.exp(eta / 2) / 3)
    rows["count"] = rng.poisson(2 * rows["size"])
    rows["amount"] = rng.gamma(rows["count"])
    rows["grade"] = np.digitize(eta + rng.logistic(size=N_ROWS), [-1, 0.5, 2])
    rows["time"] = rng.exponential(np.exp(-eta))
    rows["status"] = rng.choice([0, 1, 1, 1, 2], N_ROWS)
    rows["dead"] = rows.status > 0
    rows.loc[[3, 40], "a"] = np.nan
    rows.loc[[7, 90], "b"] = np.nan
    return rows


ROWS = make_rows()


def fit(family, terms, levels="", rows=ROWS, **options):
    response, given = RESPONSES[family]
    if family == "matched":
        terms += " + strata(matched)"
    options.setdefault("missing", "mean")
    if "lambdas" not in options:
        options.update(n_lambdas=6, lambda_min_ratio=0.05)
    formula = f"{response} ~ {terms} + offset(o){levels}"
    return penreg.fit(formula, rows, family=given, weights="w", **options)


def unpenalized(family, terms, levels, rows):
    return fit(family, terms, levels, rows, lambdas=[0], tol=1e-8).at(0)


def assert_finite(values):
    assert np.isfinite(np.asarray(values, dtype=float)).all()


@pytest.mark.parametrize(("family", "penalty", "terms", "levels", "hierarchy"), CASES)
def test_every_method_serves_a_mixed_formula(family, penalty, terms, levels, hierarchy, tmp_path):
    path = fit(family, terms, levels, hierarchy=hierarchy, **PENALTIES[penalty])
    assert path.table.kkt.max() <= 1e-4
    assert_finite(path.table)
    assert_finite(path.criteria())
    assert path.plot_path(ax=Figure().subplots()).lines

    cv = path.cv(3, n_jobs=1)
    assert_finite(cv.table)
    assert "lambda_min" in str(cv.summary())
    stability = path.stability(fits=2, n_features=2, n_jobs=1)
    assert "s(a)" in stability.table.index

    model = path.at(path.lambdas[-1])
    assert "s(a)" in model.selected
    assert "s(a)" in str(model.summary())
    if hierarchy:
        parents = {parent for term in model.selected for parent in term.split(":")}
        assert parents <= set(model.selected)
    parts = model.predict(ROWS, type="terms")
    np.testing.assert_allclose(parts["offset"], ROWS.o)
    np.testing.assert_allclose(parts.sum(axis=1), model.predict(ROWS, type="link"), atol=1e-9)
    for factor in set(levels) & {"g", "h"}:
        assert model.level_effects(factor).std() > 0

    predicted = model.predict(ROWS)
    assert_finite(predicted)
    model.save(tmp_path / "model.json")
    unpickled = pickle.loads(pickle.dumps(path)).at(model.lam)
    for copy in (penreg.load(tmp_path / "model.json"), unpickled):
        np.testing.assert_allclose(copy.predict(ROWS), predicted, rtol=1e-12)
        pd.testing.assert_frame_equal(copy.effects(), model.effects())


@pytest.mark.parametrize("family", RESPONSES)
def test_fixed_effects_equal_dummies_beside_shaped_terms(family):
    absorbed = unpenalized(family, "s(a) + steps(band) + b", FIXED, ROWS)
    dummies = unpenalized(family, "s(a) + steps(band) + b + C(h)", "", ROWS)
    assert absorbed.coef()["b"] == pytest.approx(dummies.coef()["b"], abs=1e-6)


@pytest.mark.parametrize("case", [0, 1])
def test_a_level_of_only_cases_or_controls_drops_out_of_matched_sets(case):
    rows = ROWS.dropna().copy()
    perfect = rows.index[rows.case == case][::9]
    rows.loc[perfect, "h"] = 7
    model = unpenalized("matched", "a + b", FIXED, rows)
    without = unpenalized("matched", "a + b + C(h)", "", rows.drop(perfect))
    np.testing.assert_allclose(model.coef(), without.coef()[["a", "b"]], atol=1e-6)
    assert f"1 level of h, with {len(perfect)} rows" in str(model.summary())


def test_a_level_without_the_cause_still_bears_on_censoring():
    rows = ROWS.dropna().copy()
    spared = rows.index[rows.status != 1][::4]
    rows.loc[spared, "h"] = 7
    model = unpenalized("fine_gray", "a + b", FIXED, rows)
    assert f"1 level of h, with {len(spared)} rows" in str(model.summary())

    at_the_limit = rows.assign(h=rows.h % 7, o=rows.o - 30 * (rows.h == 7))
    expected = unpenalized("fine_gray", "a + b + C(h)", "", at_the_limit)
    np.testing.assert_allclose(model.coef(), expected.coef()[["a", "b"]], atol=1e-6)
    incidence = {"type": "incidence", "times": [0.5, 2]}
    np.testing.assert_allclose(
        model.predict(rows, **incidence), expected.predict(at_the_limit, **incidence), atol=1e-6
    )


def test_named_groups_leave_a_pair_of_smooths_whole():
    named = fit("gaussian", "s(a)*s(b) + f", group={"kind": ["f"]})
    by_term = fit("gaussian", "s(a)*s(b) + f", group=True)
    np.testing.assert_allclose(named.coef(), by_term.coef(), atol=1e-3)
    assert set(named.at(1e-4).selected) == {"kind", "s(a)", "s(b)", "s(a):s(b)"}


def test_a_smooth_keeps_the_name_of_its_group():
    path = fit("gaussian", "s(a) + steps(band) + b", group={"curve": ["a"]})
    assert set(path.at(0.01).selected) == {"curve", "steps(band)", "b"}


@pytest.mark.parametrize(
    ("options", "label", "size"),
    [({}, "features", 3), ({"group": True}, "groups", 2), ({"hierarchy": True}, "terms", 2)],
)
def test_plots_say_what_a_size_counts(options, label, size):
    path = fit("gaussian", "s(a) + f", lambdas=[0.1, 1e-5], **options)
    assert path.table.nonzero.iloc[-1] == size
    sizes_axis = path.plot_path(ax=Figure().subplots()).child_axes[0]
    assert sizes_axis.get_xlabel() == f"Nonzero {label}"


@pytest.mark.parametrize(
    ("family", "levels", "options", "message"),
    [
        ("matched", RANDOM, {}, "random intercept for 'g' is not supported beside matched sets"),
        ("ordinal", "", {"hierarchy": True, **PENALTIES["named"]}, "groups of your own"),
        ("negbin", "", {"hierarchy": True, **PENALTIES["sparse_group"]}, "SparseGroup"),
    ],
)
def test_what_cannot_mix_is_refused(family, levels, options, message):
    with pytest.raises(penreg.PenregError, match=message):
        fit(family, SHAPES, levels, **options)
