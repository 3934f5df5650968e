"""Separation is reported exactly where a linear program finds a direction without an end."""

import numpy as np
import pytest
from scipy import optimize, sparse
from statsmodels.genmod import families

import penreg

LINKS = ["Probit", "CLogLog", "LogLog", "Cauchy"]
KINDS = ["binomial", *LINKS, "counts", "multinomial", "poisson", "tweedie", "cox", "cox_intervals"]


def draw(kind, seed, n=60):
    """Return a skewed column, a normal one and two rare dummies, with a response."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [rng.lognormal(sigma=1.5, size=n), rng.normal(size=n), np.zeros(n), np.zeros(n)]
    )
    for j in (2, 3):
        X[rng.choice(n, rng.integers(2, 7), replace=False), j] = 1
    eta = rng.choice([0.5, 3]) * X[:, 1] + 0.3 * np.minimum(X[:, 0], 9) - 0.5
    if kind == "multinomial":
        X[rng.choice(n, 8), 2] = X[rng.choice(n, 8), 3] = 1
        return X, np.digitize(eta + rng.logistic(size=n), [-0.8, 0.8]), kind
    if kind in ("poisson", "tweedie"):
        family = families.Tweedie(var_power=1.5) if kind == "tweedie" else kind
        return X, rng.poisson(np.exp(eta / 3 - 0.7)), family
    if kind.startswith("cox"):
        stop = np.ceil(rng.exponential(np.exp(-eta / 2)) * 10)
        status = rng.random(n) < 0.45
        if kind == "cox":
            return X, penreg.Surv(stop, status), "cox"
        start = rng.integers(0, 6, n)
        return X, penreg.Surv(start, start + stop, status, strata=rng.integers(0, 2, n)), "cox"
    if kind == "counts":
        successes = rng.binomial(2, 1 / (1 + np.exp(-eta - 2)))
        return X, np.column_stack([successes, 2 - successes]), "binomial"
    family = families.Binomial(getattr(families.links, kind)()) if kind in LINKS else kind
    return X, (eta + rng.logistic(size=n) > 0).astype(int), family


def inequalities(kind, X, y, rows):
    """Return A, such that the loss never rises along a direction d with `A @ d >= 0`."""
    Z = np.column_stack([np.ones(len(X)), X])
    if kind.startswith("cox"):
        start = np.full(len(X), -1) if y.start is None else y.start
        strata = np.zeros(len(X)) if y.strata is None else y.strata
        return np.array(
            [
                Z[i] - Z[j]
                for i in rows[y.status[rows]]
                for j in rows
                if strata[i] == strata[j] and start[j] < y.stop[i] <= y.stop[j]
            ]
        )
    Z, y = Z[rows], y[rows]
    if kind == "multinomial":
        unit = np.eye(3)
        return np.array(
            [np.kron(z, unit[c] - other) for z, c in zip(Z, y, strict=True) for other in unit]
        )
    if kind in ("poisson", "tweedie"):
        return np.vstack([-Z, Z[y > 0]])
    counts = y if kind == "counts" else np.column_stack([y, 1 - y])
    return np.vstack([Z[counts[:, 0] > 0], -Z[counts[:, 1] > 0]])


def has_direction(A, lowest=-1.0):
    outputs = A.shape[1] // np.size(lowest) if np.ndim(lowest) else A.shape[1]
    bounds = [(low, 1) for low in np.repeat(lowest, outputs)]
    best = optimize.linprog(-A.sum(axis=0), A_ub=-A, b_ub=np.zeros(len(A)), bounds=bounds)
    return -best.fun > 1e-6


def is_refused(X, y, **options):
    try:
        penreg.fit_xy(X, y, **options)
    except penreg.PenregError as error:
        assert "separation" in str(error)
        return True
    return False


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["plain", "sparse", "bounded", "forced", "weighted"])
def test_separation_is_reported_where_a_linear_program_finds_it(kind, way):
    verdicts = []
    for seed in range(16):
        X, y, family = draw(kind, seed)
        rows, lowest, options = np.arange(len(X)), -1.0, {"lambdas": [0]}
        if way == "bounded":
            options["lower"] = [-np.inf, -np.inf, 0, -2]
            lowest = np.array([-1, -1, -1, 0, 0])
        elif way == "weighted":
            options["weights"] = np.random.default_rng(seed).choice([0, 1, 1, 1, 1, 0.1, 9], len(X))
            options["standardize"] = False
            rows = np.flatnonzero(options["weights"])
        expected = has_direction(inequalities(kind, X, y, rows), lowest)
        if way == "forced":
            X = np.column_stack([X, np.random.default_rng(seed + 99).normal(size=len(X))])
            options = {"penalty_factor": [0, 0, 0, 0, 1], "n_lambdas": 1}
        given = sparse.csc_array(X) if way == "sparse" else X
        assert is_refused(given, y, family=family, **options) == expected, seed
        verdicts.append(expected)
    assert not all(verdicts)
    assert any(verdicts) or way == "bounded"


@pytest.mark.parametrize("kind", ["binomial", "multinomial", "poisson", "cox"])
def test_a_relaxed_model_is_missing_where_its_columns_separate(kind):
    verdicts = []
    for seed in range(8):
        X, y, family = draw(kind, seed)
        path = penreg.fit_xy(X, y, family=family, n_lambdas=8, lambda_min_ratio=0.01)
        outputs = 3 if kind == "multinomial" else 1
        is_used = path.coef().to_numpy()[-4:].reshape(4, -1, outputs).any(axis=2)
        is_missing = path.coef(gamma=0).isna().any().to_numpy()[::outputs]
        for used, missing in zip(is_used.T, is_missing, strict=True):
            assert missing == has_direction(inequalities(kind, X[:, used], y, np.arange(len(X))))
            verdicts.append(missing)
    assert any(verdicts) and not all(verdicts)


@pytest.mark.parametrize("carriers_with_event", [5, 4])
def test_a_skewed_column_does_not_hide_a_dummy_of_events(carriers_with_event):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(sigma=1.5, size=1000)
        y = x - 2 + rng.logistic(size=1000) > 0
        y[:5] = np.arange(5) < carriers_with_event
        X = np.column_stack([x, np.arange(1000) < 5])
        assert is_refused(X, y, family="binomial", lambdas=[0]) == (carriers_with_event == 5)


def test_one_row_on_the_wrong_side_gives_a_finite_fit():
    x = np.append(np.linspace(-1, 1, 200), [-1e-4, 1e-4])
    y = np.append(x[:200] > 0, [True, False])
    assert not is_refused(x[:, None], y, family="binomial", lambdas=[0])
    assert is_refused(x[:200, None], y[:200], family="binomial", lambdas=[0])


@pytest.mark.parametrize("empty_level", [None, 0, 7])
def test_a_cell_of_zeros_is_found_among_many_levels(empty_level):
    level = np.arange(4400) % 1100
    X = sparse.csc_array((np.ones(4400), (np.arange(4400), level)))[:, 1:]
    y = (1 + np.random.default_rng(0).poisson(1, 4400)) * (level != empty_level)
    assert is_refused(X, y, family="poisson", lambdas=[0]) == (empty_level is not None)


@pytest.mark.parametrize("kind", ["binomial", "poisson"])
def test_groups_and_dask_data_get_the_same_verdict(kind):
    dask_array = pytest.importorskip("dask.array")
    verdicts = []
    for seed in range(6):
        X, y, family = draw(kind, seed)
        expected = has_direction(inequalities(kind, X, y, np.arange(len(X))))
        options = {"family": family, "lambdas": [0]}
        assert is_refused(X, y, group=[0, 1, 1, 1], **options) == expected
        assert is_refused(dask_array.from_array(X, chunks=(25, 4)), y, **options) == expected
        verdicts.append(expected)
    assert any(verdicts) and not all(verdicts)


@pytest.mark.parametrize("empty_level", [None, 0, 7])
def test_a_cox_level_without_events_is_found_with_few_margins_a_variable(empty_level, monkeypatch):
    sizes, nnls = [], optimize.nnls

    def counted(margins, *arguments, **options):
        sizes.append(margins.shape[1])
        return nnls(margins, *arguments, **options)

    monkeypatch.setattr(optimize, "nnls", counted)
    rng = np.random.default_rng(0)
    level = np.arange(4000) % 60
    X = np.column_stack([rng.normal(size=4000), level[:, None] == np.arange(1, 60)])
    y = penreg.Surv(rng.exponential(np.exp(-2 * X[:, 0])), level != empty_level)
    assert is_refused(X, y, family="cox", lambdas=[0]) == (empty_level is not None)
    assert max(sizes, default=0) <= 4 * 61


def skewed_levels(seed, n, levels, spread):
    """Return sparse dummies of uneven levels, their codes, and a mean that varies widely."""
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.full(levels, 2))
    codes = np.unique(rng.choice(levels, n, p=chances), return_inverse=True)[1]
    X = sparse.eye_array(codes.max() + 1, format="csr")[codes][:, 1:]
    return X, codes, np.exp(spread * rng.normal(size=levels)[codes])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("family", ["gamma", "negbin"])
@pytest.mark.parametrize("options", [{"lambdas": [0]}, {"lambdas": [1e-9], "alpha": 0}])
def test_rare_levels_of_a_skewed_response_are_fitted_by_their_means(seed, family, options):
    X, codes, means = skewed_levels(seed, 4000, 300, spread=4)
    y = 1e-9 + means * np.random.default_rng([seed, 1]).gamma(0.3, 1 / 0.3, len(codes))
    y = y if family == "gamma" else np.ceil(y)
    path = penreg.fit_xy(X, y, family=family, **options)
    expected = (np.bincount(codes, y) / np.bincount(codes))[codes]
    fitted = path.predict(X, path.lambdas[0], type="response")
    np.testing.assert_allclose(fitted, expected, rtol=0.02)


def test_counts_of_very_different_sizes_on_many_levels_show_no_separation():
    X, codes, means = skewed_levels(0, 15_000, 1200, spread=4)
    y = np.random.default_rng(0).poisson(means)
    y[np.unique(codes, return_index=True)[1]] += 1
    fitted = penreg.fit_xy(X, y, family="poisson", lambdas=[0]).predict(X, 0, type="response")
    np.testing.assert_allclose(fitted, (np.bincount(codes, y) / np.bincount(codes))[codes], 1e-3)


@pytest.mark.parametrize("family", ["cox", "ordinal", "multinomial"])
def test_a_finite_fit_on_many_levels_needs_no_projection(monkeypatch, family):
    monkeypatch.setattr(optimize, "nnls", lambda *_, **__: pytest.fail("It projected."))
    rng = np.random.default_rng(0)
    n = 6000
    x = rng.normal(size=n)
    X = sparse.csc_array(np.column_stack([x, np.eye(100)[np.arange(n) % 100, 1:]]))
    y = np.digitize(4 * x + rng.logistic(size=n), [-2, 2])
    if family == "cox":
        y = penreg.Surv(rng.exponential(np.exp(-4 * x)), rng.random(n) < 0.8)
    slopes = penreg.fit_xy(X, y, family=family, lambdas=[0]).coef(0).loc["x0"]
    assert np.ptp(np.append(slopes, 0)) > 3.5


def test_an_outlier_is_no_separation_among_over_a_thousand_levels():
    rng = np.random.default_rng(0)
    codes = np.arange(12_600) % 1050
    x = rng.normal(size=len(codes))
    y = x + rng.logistic(size=len(x)) > 0
    # Every level has both classes at one x.
    x[:2100] = 0
    y[:2100] = np.arange(2100) < 1050
    x[-1], y[-1] = 9_999_999, True
    X = sparse.hstack([sparse.csr_array(x[:, None]), sparse.eye_array(1050).tocsr()[codes][:, 1:]])
    assert 0.8 < penreg.fit_xy(X, y, family="binomial", lambdas=[0]).coef(0)["x0"] < 1.4


def test_a_reference_level_without_events_is_found_among_over_a_thousand(monkeypatch):
    monkeypatch.setattr(optimize, "nnls", lambda *_, **__: pytest.fail("It projected."))
    rng = np.random.default_rng(0)
    codes = np.append(np.arange(6600) % 1100, rng.integers(1, 20, 8000))
    X = sparse.eye_array(1100, format="csr")[codes][:, 1:]
    risks = rng.lognormal(0, 0.6, 1100)[codes]
    y = penreg.Surv(rng.exponential(1 / risks), codes > 0)
    assert is_refused(X, y, family="cox", lambdas=[0])
