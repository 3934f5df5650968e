import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import penreg

FAMILIES = sm.families


def sample(n=300, p=10, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return 3 * X + 200, 0.6 * (X[:, 0] - X[:, 1]), rng


def refitted(result):
    frame = result.to_frame()
    return frame.dropna(), result.rows.to_numpy(), np.flatnonzero(frame["estimate"].notna())


@pytest.mark.parametrize(
    ("family", "model"),
    [
        ("gaussian", FAMILIES.Gaussian()),
        ("binomial", FAMILIES.Binomial()),
        (None, FAMILIES.Binomial(FAMILIES.links.Probit())),
        ("poisson", FAMILIES.Poisson()),
        ("gamma", FAMILIES.Gamma(FAMILIES.links.Log())),
        (None, FAMILIES.NegativeBinomial(alpha=0.5)),
        (None, FAMILIES.Tweedie(var_power=1.5)),
    ],
)
def test_the_table_is_the_unpenalized_fit_on_the_second_half(family, model):
    X, eta, rng = sample()
    offset, y = rng.normal(size=300) / 5, rng.poisson(np.exp(eta)) + 0.5 * (family == "gamma")
    y = (y > 0).astype(float) if isinstance(model, FAMILIES.Binomial) else y
    path = penreg.fit_xy(X, y, family=family or model, offset=offset, n_lambdas=2)
    frame, rows, columns = refitted(path.inference("split"))
    design = sm.add_constant(X[np.ix_(rows, columns)] - 200)
    fitted = sm.GLM(y[rows], design, model, offset=offset[rows]).fit(tol=1e-12)
    assert len(rows) == 150 and {0, 1} <= set(columns)
    np.testing.assert_allclose(frame["estimate"], fitted.params[1:], atol=1e-6)
    errors = fitted.bse
    if not isinstance(model, FAMILIES.Binomial):
        left_out = fitted.model.score_factor(fitted.params, 1.0)
        left_out /= 1 - fitted.get_hat_matrix_diag(observed=False)
        influences = left_out[:, None] * design @ fitted.normalized_cov_params
        errors = np.maximum(errors, np.linalg.norm(influences, axis=0))
    np.testing.assert_allclose(frame["se"], errors[1:], rtol=1e-4)


def test_weights_get_the_larger_of_the_classical_and_the_hc3_error():
    X, eta, rng = sample()
    y, weights = eta + rng.normal(size=300), rng.exponential(size=300) * (np.arange(300) > 9)
    frame, rows, columns = refitted(penreg.fit_xy(X, y, weights=weights).inference("split"))
    wls = sm.WLS(y[rows], sm.add_constant(X[np.ix_(rows, columns)]), weights[rows]).fit()
    assert rows.min() > 9
    np.testing.assert_allclose(frame["se"], np.maximum(wls.bse, wls.HC3_se)[1:], rtol=1e-6)


def partial_likelihood(beta, X, offset, start, stop, status, strata, ties):
    eta, total = X @ beta + offset, 0.0
    for stratum, time in set(zip(strata[status], stop[status], strict=True)):
        at_risk = (strata == stratum) & (start < time) & (time <= stop)
        tied = at_risk & status & (stop == time)
        gone = np.arange(tied.sum()) / tied.sum() * (ties == "efron")
        risks = np.exp(eta[at_risk]).sum() - gone * np.exp(eta[tied]).sum()
        total += eta[tied].sum() - np.log(risks).sum()
    return total


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_maximizes_the_partial_likelihood_with_strata_entry_times_and_ties(ties):
    from statsmodels.tools.numdiff import approx_fprime, approx_hess

    X, eta, rng = sample(p=4)
    start, strata = rng.integers(0, 4, 300), rng.integers(0, 4, 300)
    stop, offset = start + np.ceil(rng.exponential(4 * np.exp(-eta))), rng.normal(size=300) / 5
    status = (rng.random(300) < 0.8) & (strata != 1)
    y = penreg.Surv(start, stop, status, strata=strata)
    result = penreg.fit_xy(X, y, offset=offset, ties=ties).inference("split")
    frame, rows, columns = refitted(result)
    others = (values[rows] for values in (offset, start, stop, status, strata))
    data, beta = (X[np.ix_(rows, columns)] - 200, *others, ties), frame["estimate"].to_numpy()
    assert np.abs(approx_fprime(beta, partial_likelihood, args=data, centered=True)).max() < 1e-4
    covariance = np.linalg.inv(-approx_hess(beta, partial_likelihood, args=data))
    np.testing.assert_allclose(frame["se"], np.sqrt(covariance.diagonal()), rtol=1e-3)


def test_the_selection_does_not_see_the_second_half():
    X, eta, rng = sample()
    y = eta + rng.normal(size=300)
    _, rows, columns = refitted(penreg.fit_xy(X, y).inference("split"))
    y[rows] = 5 * X[rows, 9] + rng.normal(size=150)
    assert refitted(penreg.fit_xy(X, y).inference("split"))[2].tolist() == columns.tolist()


def test_intervals_cover_on_wide_data():
    covers = []
    for seed in range(25):
        X, eta, rng = sample(120, 150, seed)
        path = penreg.fit_xy(X, 2 * eta + rng.normal(size=120), n_lambdas=2)
        frame, _, columns = refitted(path.inference("split"))
        beta = np.append([0.4, -0.4], np.zeros(148))[columns]
        covers += ((frame["lower"] <= beta) & (beta <= frame["upper"])).tolist()
    assert 0.9 <= np.mean(covers) < 0.99


def test_a_group_is_refitted_whole_and_a_forced_column_always():
    X, eta, rng = sample()
    data = pd.DataFrame(X).add_prefix("x").assign(site=rng.choice(list("abc"), 300))
    data = data.assign(y=eta + 2 * (data["site"] == "c") + rng.normal(size=300))
    path = penreg.fit(
        "y ~ .", data.set_axis(data.index + 1000), group=True, penalty_factor={"x9": 0}
    )
    result = path.inference("split")
    assert {"site[T.b]", "site[T.c]", "x9"} <= set(result.to_frame().dropna().index)
    assert result.rows.min() >= 1000


def test_a_selection_of_nothing_gives_an_empty_table():
    X, _, rng = sample()
    result = penreg.fit_xy(X, rng.normal(size=300), max_features=0).inference(
        "split", adjust="holm"
    )
    assert result.to_frame().isna().all(axis=None)
    assert "selected 0 of 10" in str(result)


def test_separation_in_the_refit_is_named_and_not_significant():
    X, eta, rng = sample()
    X[:, 2] = np.arange(300) < 60
    y = (eta + rng.logistic(size=300) > 0) | (X[:, 2] > 0)
    result = penreg.fit_xy(X, y, family="binomial", n_lambdas=2).inference("split")
    assert "no finite optimum" in " ".join(result.notes)
    assert result.to_frame().loc["x2", "p_value"] > 0.9
