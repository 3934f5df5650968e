"""The default table of every family, against R's fits and sandwiches (make_inference.R)."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import penreg
from penreg.inference.expansion import Expansion, Variables

STORED = json.loads((Path(__file__).parents[1] / "reference" / "inference.json").read_text())
DATA = pd.DataFrame(STORED["data"])
R = STORED["fits"]
PROBIT = sm.families.Binomial(sm.families.links.Probit())
FITS = {
    "gaussian": ("y ~ a + b + g", {}),
    "binomial": ("case ~ a + b + g", {"family": "binomial"}),
    "probit": ("case ~ a + b + g", {"family": PROBIT}),
    "gamma": ("cost ~ a + b + g", {"family": "gamma"}),
    "negbin": ("count ~ a + b + g", {"family": "negbin"}),
    "ordinal": ("grade ~ a + b + g", {"family": "ordinal"}),
    "clogit": ("case ~ a + b + g + strata(set)", {"family": "binomial"}),
    "fine_gray": ("Surv(time, cause, cause=1) ~ a + b + g", {}),
    "cox": ("Surv(time, status) ~ a + b + g", {"weights": "w"}),
    "late_entry": ("Surv(entry, time, status) ~ a + b + strata(g)", {"weights": "w"}),
}


def fit(name, **more):
    formula, options = FITS[name]
    return penreg.fit(formula, DATA, **{"lambdas": [0.0], "tol": 1e-8} | options | more)


@pytest.mark.parametrize("name", FITS)
def test_the_table_is_the_maximum_likelihood_fit_for_any_seed(name):
    path = fit(name, lambdas=[0.05], tol=1e-4)
    frame = path.inference(cov="model").to_frame()

    assert_allclose(frame["estimate"], R[name]["coef"], atol=2e-5)
    assert_allclose(frame["se"], R[name]["model"], rtol=1e-4)
    assert path.inference(cov="model", seed=1).to_frame().equals(frame)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "probit", "gamma", "negbin"])
@pytest.mark.parametrize(("groups", "kind"), [(None, "robust"), ("site", "clustered")])
def test_sandwiches_are_hc3_and_the_default_is_the_larger_error(name, groups, kind):
    path = fit(name)
    robust = path.inference(groups=groups, cov="robust").to_frame()["se"]
    default = path.inference(groups=groups).to_frame()["se"]

    assert_allclose(robust, R[name][kind], rtol=1e-4)
    is_yes_or_no = name in ("binomial", "probit") and groups is None
    larger = np.maximum(R[name]["model"], 0 if is_yes_or_no else R[name][kind])
    assert_allclose(default, larger, rtol=1e-4)


def influences(path):
    """Return each row's uncorrected part in each estimate's error, as R's dfbeta."""
    problem = path._problem()
    expansion = Expansion(problem, problem.predictors(path._solutions))
    variables = Variables(expansion)
    contrasts = np.linalg.inv(variables.information()) * problem.scaling.inverse_scale[:, None]
    return pd.DataFrame(expansion.scores(next(variables.lines(contrasts))).T)


@pytest.mark.parametrize("name", ["cox", "late_entry", "fine_gray"])
def test_before_its_correction_a_survival_sandwich_is_that_of_coxph(name):
    path = fit(name)
    parts = influences(path)
    plain = np.array(R[name]["plain_robust"])

    assert_allclose(np.linalg.norm(parts, axis=0), plain, rtol=1e-5)
    ratios = path.inference(cov="robust").to_frame()["se"] / plain
    assert ratios.between(1, 1.1).all()
    assert "sandwich" in str(path.inference())


@pytest.mark.parametrize("name", ["cox", "late_entry"])
def test_clustered_cox_errors_correct_those_of_coxph_towards_the_jackknife(name):
    path = fit(name)
    sums = influences(path).groupby(DATA["site"]).sum()
    errors = path.inference(groups="site", cov="robust").to_frame()["se"]

    assert_allclose(np.linalg.norm(sums, axis=0), R[name]["plain_clustered"], rtol=1e-5)
    assert_allclose(errors, R[name]["jackknife"], rtol=0.08)


@pytest.mark.parametrize(("name", "unit"), [("ordinal", "site"), ("clogit", "set")])
def test_a_clusters_scores_are_the_estimates_change_with_its_weight(name, unit):
    is_member = DATA[unit] == 3
    ends = [fit(name, weights=1 + change * is_member).coef(0) for change in (-0.01, 0.01)]
    scores = influences(fit(name))[is_member].sum()

    assert_allclose((ends[0] - ends[1]) / 0.02, scores, atol=2e-5)
