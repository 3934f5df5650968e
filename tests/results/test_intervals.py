import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit

import penreg
from penreg import PenregError


def rows(n, seed=0, noise="normal"):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"a": rng.uniform(0, 3, n), "b": rng.normal(size=n)})
    mean = np.exp(0.8 * data.a)
    data["y"] = {
        "normal": 100 + 2 * data.a + rng.normal(size=n),
        "skewed": 100 + 2 * data.a + rng.lognormal(size=n),
        "growing": 5 * data.a + (0.2 + data.a) * rng.normal(size=n),
        "gamma": mean * rng.gamma(3, 1 / 3, n),
        "claims": rng.gamma(2 * rng.poisson(0.2 * mean) + 1e-300),
    }[noise]
    return data


def is_covered(bounds, y):
    return (bounds["lower"] <= y) & (y <= bounds["upper"])


def test_bounds_are_order_statistics_of_residuals_from_separate_least_squares_fits():
    data, new = rows(99), rows(5, seed=1)
    folds = np.arange(99) % 3
    residuals = np.empty(99)
    for fold in range(3):
        train, test = data[folds != fold], data[folds == fold]
        line = LinearRegression().fit(train[["a", "b"]], train.y)
        residuals[folds == fold] = test.y - line.predict(test[["a", "b"]])
    fit = LinearRegression().fit(data[["a", "b"]], data.y).predict(new[["a", "b"]])

    bounds = penreg.fit("y ~ a + b", data, lambdas=[0]).cv(folds).predict(new, interval=0.9)

    assert list(bounds) == ["fit", "lower", "upper"]
    expected = fit[:, None] + [0, np.sort(residuals)[4], np.sort(residuals)[94]]
    np.testing.assert_allclose(bounds, expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("family", "noise"),
    [
        ("gaussian", "skewed"),
        ("huber", "skewed"),
        ("quantile", "skewed"),
        (penreg.Quantile(0.9), "normal"),
        ("gamma", "gamma"),
        ("tweedie", "gamma"),
    ],
)
def test_each_tail_holds_its_share_of_new_rows(family, noise):
    new = rows(20_000, 1, noise)
    cv = penreg.fit("y ~ a + b", rows(3000, 0, noise), family=family, n_lambdas=10).cv(3)
    bounds = cv.predict(new, interval=0.8)
    assert (new.y < bounds["lower"]).mean() == pytest.approx(0.1, abs=0.02)
    assert (new.y > bounds["upper"]).mean() == pytest.approx(0.1, abs=0.02)
    pd.testing.assert_series_equal(bounds["fit"], cv.predict(new), check_names=False)


def test_intervals_widen_where_the_errors_grow():
    new = rows(20_000, 1, "growing")
    bounds = penreg.fit("y ~ a", rows(3000, 0, "growing")).cv(3).predict(new, "min", interval=0.9)
    by_third = is_covered(bounds, new.y).groupby(new.a // 1).mean()
    np.testing.assert_allclose(by_third, 0.9, atol=0.03)


def test_an_interval_for_claims_starts_at_zero():
    new = rows(20_000, 1, "claims")
    cv = penreg.fit("y ~ a", rows(3000, 0, "claims"), family="tweedie", n_lambdas=10).cv(3)
    bounds = cv.predict(new, interval=0.9)
    assert (bounds["lower"] == 0).all()
    assert is_covered(bounds, new.y).mean() == pytest.approx(0.9, abs=0.02)


def test_coverage_is_of_the_weight():
    def weighted(n, seed):
        data = rows(n, seed)
        is_heavy = np.arange(n) % 2 == 0
        noise = (data.y - 100 - 2 * data.a) * np.where(is_heavy, 3, 1)
        return data.assign(y=2 * data.a + noise, w=np.where(is_heavy, 9.0, 1.0))

    new = weighted(20_000, 1)
    bounds = penreg.fit("y ~ a", weighted(4000, 0), weights="w").cv(3).predict(new, interval=0.8)
    assert np.average(is_covered(bounds, new.y), weights=new.w) == pytest.approx(0.8, abs=0.02)


def test_each_response_has_its_own_interval_with_repeats_and_an_offset():
    def several(n, seed):
        data = rows(n, seed)
        return data.assign(z=1000 * rows(n, seed + 9).b + 50 * data.b, y=data.y + 50 * data.b)

    new = several(10_000, 1)
    family = penreg.MultiGaussian(standardize_response=True)
    path = penreg.fit("cbind(y, z) ~ a + offset(50 * b)", several(2000, 0), family=family)
    bounds = path.cv(3, repeats=2).predict(new, interval=0.9)
    for name in ("y", "z"):
        assert is_covered(bounds[name], new[name]).mean() == pytest.approx(0.9, abs=0.02)


def test_rows_that_were_never_held_out_or_used_take_no_part():
    data = rows(300).assign(w=1.0)
    extra = pd.DataFrame({"a": [np.nan, 1], "b": 0.0, "y": 1e6, "w": [1.0, 0.0]})
    new = pd.DataFrame({"a": [1, np.nan]}, index=["p", "q"])

    def bounds(frame):
        path = penreg.fit("y ~ a", frame, weights="w", missing="drop")
        return path.cv(list(TimeSeriesSplit(3).split(data))).predict(new, interval=0.9)

    plain = bounds(data)
    pd.testing.assert_frame_equal(bounds(pd.concat([data, extra], ignore_index=True)), plain)
    assert plain.loc["q"].isna().all()
    assert plain.loc["p", "upper"] - plain.loc["p", "lower"] == pytest.approx(3.29, rel=0.2)


def test_arrays_and_lists_of_lambdas():
    data = rows(200)
    X = data[["a", "b"]].to_numpy()
    both = penreg.fit_xy(X, data.y.to_numpy()).cv(3).predict(X, ["min", "1se"], interval=0.5)
    one = penreg.fit("y ~ a + b", data).cv(3).predict(data, "min", interval=0.5)
    np.testing.assert_allclose(both["min"], one)


def test_what_has_no_interval_is_refused():
    data = rows(30)
    cv = penreg.fit("y ~ a", data).cv(3)
    for level in (0, 1, 90, True, "prediction"):
        with pytest.raises(PenregError, match=r"give 0\.9"):
            cv.predict(data, interval=level)
    with pytest.raises(PenregError, match="at least 39 held-out rows, and there are 30"):
        cv.predict(data, interval=0.95)
    with pytest.raises(PenregError, match="type='link'"):
        cv.predict(data, interval=0.9, type="link")
    for result in (cv.path, cv.at()):
        with pytest.raises(PenregError, match=r"cv\(\)\.predict\(new, interval"):
            result.predict(data, interval=0.9)
    for family in ("binomial", "poisson"):
        counts = penreg.fit("k ~ a", data.assign(k=np.arange(30) % 2), family=family).cv(3)
        with pytest.raises(PenregError, match="continuous response"):
            counts.predict(data, interval=0.9)


def test_an_empty_model_covers_a_skewed_response():
    new = np.exp(np.random.default_rng(99).normal(scale=2**0.5, size=20_000))
    shares = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(600, 6))
        path = penreg.fit_xy(X, np.exp(X[:, 0] + rng.normal(size=600)))
        bounds = path.cv().predict(X[:1], lam=path.lambdas[0], interval=0.9).iloc[0]
        shares.append(is_covered(bounds, new).mean())
    assert min(shares) > 0.85
    assert np.mean(shares) == pytest.approx(0.9, abs=0.01)


def schools(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=1200), "school": np.arange(1200) // 40})
    return data.assign(y=3 * rng.normal(size=30)[data["school"]] + rng.normal(size=1200))


def test_new_clusters_are_covered_where_predictions_differ_only_by_fold():
    chances = []
    for seed in range(20):
        cv = penreg.fit("y ~ x + cluster(school) | school", schools(seed), n_lambdas=3).cv()
        bounds = cv.predict({"x": 0, "school": -1}, interval=0.9, unseen="average")
        chances.append(np.diff(stats.norm.cdf(bounds[["lower", "upper"]], scale=10**0.5)))

    assert np.mean(chances) == pytest.approx(0.9, abs=0.03)


def test_new_levels_get_a_warning_unless_the_folds_held_levels_out():
    data = schools(0)
    path = penreg.fit("y ~ x + (1 | school)", data, n_lambdas=3)
    new = {"x": 0, "school": [3, 100, 101]}

    with pytest.warns(penreg.PenregWarning, match="2 rows with a new level of 'school'"):
        narrow = path.cv().predict(new, interval=0.9)
    wide = path.cv(groups="school").predict(new, interval=0.9)
    path.cv().predict(data, interval=0.9)

    assert (wide["upper"] - wide["lower"] > 2 * (narrow["upper"] - narrow["lower"])).all()


def test_widths_follow_the_noise_where_every_cluster_has_all_predictions():
    data = rows(4000, noise="growing").assign(school=np.arange(4000) // 80)

    cv = penreg.fit("y ~ a + cluster(school)", data).cv()
    bounds = cv.predict({"a": [0.3, 2.7]}, "min", interval=0.9)

    expected = 2 * stats.norm.ppf(0.95) * np.array([0.5, 2.9])
    np.testing.assert_allclose(bounds["upper"] - bounds["lower"], expected, rtol=0.15)
