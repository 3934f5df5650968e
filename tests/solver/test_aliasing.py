"""A Cox model compares rows only within risk sets, so it cannot see what is constant in them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from statsmodels.duration.hazard_regression import PHReg

import penreg


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"a": rng.normal(size=240), "b": rng.normal(size=240)})
    d["g"] = rng.choice(list("uvw"), 240)
    d["level"] = d.g.map({"u": 0.3, "v": 2015.7, "w": -4.0})
    d["t"] = rng.exponential(np.exp(-d.a - (d.g == "v")))
    d["s"] = (rng.random(240) < 0.7).astype(int)
    return d


def by_statsmodels(d, columns):
    return PHReg(d.t, d[columns], d.s, strata=d.g.to_numpy(), ties="efron").fit().params


@pytest.mark.parametrize(
    "options",
    [{}, {"group": True}, {"standardize": False}, {"alpha": 0}, {"penalty_factor": {"g": 0}}],
    ids=str,
)
def test_columns_that_are_constant_in_each_stratum_get_zero(data, options):
    path = penreg.fit("Surv(t, s) ~ a + g + level + strata(g)", data, lambdas=[0.01, 0], **options)
    assert not path.coef().drop("a").to_numpy().any()
    assert path.coef(0)["a"] == pytest.approx(by_statsmodels(data, ["a"])[0], rel=1e-6)


def test_a_sparse_column_that_is_constant_in_each_stratum_gets_zero(data):
    X = sparse.csc_array(np.column_stack([data.a, data.g == "v"]))
    y = penreg.Surv(data.t, data.s, strata=data.g)
    coef = penreg.fit_xy(X, y, lambdas=[0]).coef(0)
    assert coef.tolist() == [pytest.approx(by_statsmodels(data, ["a"])[0], rel=1e-6), 0]


def test_a_column_that_is_constant_in_every_risk_set_gets_zero(data):
    late = data[data.t > 0.3].assign(start=0.3, period=1)
    early = data.assign(start=0.0, period=0, t=data.t.clip(upper=0.3), s=data.s * (data.t <= 0.3))
    split = penreg.fit("Surv(start, t, s) ~ period + a", pd.concat([early, late]), lambdas=[0])
    expected = PHReg(data.t, data[["a"]], data.s).fit().params[0]
    assert split.coef(0).tolist() == [0, pytest.approx(expected, rel=1e-6)]


def test_a_column_that_varies_only_before_the_first_event_gets_zero(data):
    data.loc[:2, ["t", "s"]] = 0
    coef = penreg.fit("Surv(t, s) ~ a + left", data.assign(left=1.0 * (data.t == 0)), lambdas=[0])
    assert coef.coef(0)["left"] == 0


@pytest.mark.parametrize("factors, kept", [(None, "a"), ({"c": 0}, "c"), ({"a": 0, "c": 0}, "a")])
def test_of_columns_whose_sum_is_constant_in_each_stratum_one_gets_zero(data, factors, kept):
    data["c"] = data.level / 100 - data.a
    formula = "Surv(t, s) ~ a + c + b + strata(g)"
    coef = penreg.fit(formula, data, lambdas=[0], penalty_factor=factors).coef(0)
    assert coef[[kept, "b"]].to_numpy() == pytest.approx(
        by_statsmodels(data, [kept, "b"]), rel=1e-5
    )
    assert not coef.drop([kept, "b"]).any()


def test_a_fold_gives_zero_to_a_column_that_varies_only_in_its_own_rows(data):
    folds = np.arange(len(data)) % 4
    data["c"] = (data.g == "v") + (folds == 0) * data.b
    grid = {"lambdas": [0.01, 0]}
    cv = penreg.fit("Surv(t, s) ~ a + c + strata(g)", data, **grid).cv(folds)
    without = penreg.fit("Surv(t, s) ~ a + strata(g)", data, **grid).cv(folds)
    held_out = [one.out_of_fold(0, type="link")[folds == 0].to_numpy() for one in (cv, without)]
    assert held_out[0] == pytest.approx(held_out[1], abs=1e-6)


def test_the_summary_names_the_columns_that_the_model_cannot_see(data):
    data["c"] = data.level / 100 - data.a
    path = penreg.fit("Surv(t, s) ~ a + c + level + strata(g)", data, lambdas=[0.1, 0])

    assert "level (constant within each risk set)" in str(path.summary())
    assert "'c', which other columns determine" in str(path.summary(0))
    assert "Aliased" not in str(path.summary(0.1))
    with pytest.raises(penreg.PenregError, match="varies within any risk set"):
        penreg.fit("Surv(t, s) ~ g + strata(g)", data)
