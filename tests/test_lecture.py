"""What the vignettes teach about regularization, each claim through the public interface."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure

import penreg
from penreg.simulate import bias_variance, linear

TEXTBOOK = {"lambda_scale": "rss", "standardize": False, "intercept": False, "tol": 1e-9}


def test_logistic_regression_gives_probabilities_labels_and_a_straight_boundary():
    data = linear([2, -1], n=200).data
    data["y"] = np.where(data["y"] > 0.5, "yes", "no")
    model = penreg.fit("y ~ x0 + x1", data, family="binomial").at(0)
    intercept, *slopes = model.coef()
    chances = 1 / (1 + np.exp(-intercept - data[["x0", "x1"]] @ slopes))

    assert model.predict(data).to_numpy() == pytest.approx(chances)
    assert (model.predict(data, type="class") == np.where(chances > 0.5, "yes", "no")).all()
    drawn = model.plot_boundary(data, ax=Figure().subplots()).collections
    line = next(each for each in drawn if isinstance(each, ContourSet) and not each.filled)
    assert intercept + line.allsegs[0][0] @ slopes == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("alpha", [0, 1])
def test_on_separable_classes_only_a_penalty_keeps_the_coefficients_finite(alpha):
    data = pd.DataFrame({"x": [-3, -2, -1, 1, 2, 3], "y": [0, 0, 0, 1, 1, 1]})
    lambdas = 10.0 ** -np.arange(1, 7)
    path = penreg.fit("y ~ x", data, family="binomial", alpha=alpha, lambdas=lambdas, tol=1e-8)
    slopes = path.coef().loc["x"].to_numpy()

    assert np.isfinite(slopes).all()
    # Steps that do not shrink have no limit.
    assert np.diff(slopes)[0] > 0 and np.diff(slopes, 2).min() > 0
    with pytest.raises(penreg.PenregError, match="separation"):
        path.at(0)


def test_a_small_change_to_collinear_data_moves_least_squares_far_and_ridge_little():
    data = linear([1, 1], correlation=0.99999).data
    nudges = np.random.default_rng(1).normal(0, 0.1, (20, len(data)))
    paths = [penreg.fit("y ~ .", data.assign(y=data["y"] + nudge), alpha=0) for nudge in nudges]

    assert np.std([path.coef(0)["x0"] for path in paths]) > 1
    assert np.std([path.coef(0.1)["x0"] for path in paths]) < 0.02


def test_with_more_columns_than_rows_only_ridge_has_one_solution():
    data = linear(n=20, p=40).data
    path = penreg.fit("y ~ . + I(x0)", data, alpha=0)

    assert path.coef(1)["x0"] == pytest.approx(path.coef(1)["I(x0)"])
    with pytest.warns(penreg.PenregWarning, match="one of many"):
        path.at(0)


def wave(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    return pd.DataFrame({"x": x, "y": np.sin(3 * x) + rng.normal(0, 0.4, n)})


def test_a_higher_degree_always_lowers_training_error_but_in_the_end_raises_test_error():
    train, test = wave(25, seed=0), wave(2000, seed=1)
    models = [penreg.fit(f"y ~ poly(x, {degree})", train).at(0) for degree in range(1, 15)]
    on_train, on_test = ([m.assess(rows)["mse"] for m in models] for rows in (train, test))

    assert (np.diff(on_train) < 0).all()
    assert on_test[0] > 1.3 * min(on_test) and on_test[-1] > 2 * min(on_test)


def test_a_simple_model_wins_on_few_rows_and_a_complex_one_on_many():
    formulas = {"simple": "y ~ x", "complex": "y ~ poly(x, 8)"}
    curve = penreg.learning_curve(formulas, wave(500, seed=0), lam=0, sizes=[12, 400])
    table = curve.table.set_index(["size", "formula"])

    assert table.loc[12, "held_out"].idxmin() == "simple"
    assert table.loc[400, "held_out"].idxmin() == "complex"
    gap = (table["held_out"] - table["train"]).xs("complex", level="formula")
    assert gap[400] < 0.02 and gap[12] > 0.5


def test_ridge_and_lasso_minimize_rss_plus_lambda_times_their_norm():
    simulation = linear("sparse")
    X, y = simulation.X.to_numpy(), simulation.y.to_numpy()
    ridge, lasso = (penreg.fit_xy(X, y, alpha=alpha, **TEXTBOOK) for alpha in (0, 1))

    for path in (ridge, lasso):
        assert path.coef(0).to_numpy() == pytest.approx(np.linalg.lstsq(X, y, rcond=None)[0])
        assert path.coef(1e12).to_numpy() == pytest.approx(0, abs=1e-9)
    closed_form = np.linalg.solve(X.T @ X + 20 * np.eye(30), X.T @ y)
    assert ridge.coef(20).to_numpy() == pytest.approx(closed_form)
    best = lasso.coef(20).to_numpy()
    trials = np.vstack([best, best + 1e-4 * np.eye(30), best - 1e-4 * np.eye(30)])
    assert (((y - trials @ X.T) ** 2).sum(axis=1) + 20 * np.abs(trials).sum(axis=1)).argmin() == 0


def test_prediction_error_is_noise_plus_squared_bias_plus_variance():
    simulation = linear("mixed")
    result = bias_variance(simulation, lambda_scale="rss")
    least_squares, best = result.table.iloc[-1], result.best

    assert least_squares[["noise", "bias2", "variance"]].tolist() == pytest.approx([1, 0, 31 / 50])
    assert best[["noise", "bias2", "variance"]].tolist() == pytest.approx(
        [1, 0.077, 0.403], abs=0.07
    )
    assert best["error"] < least_squares["error"] - 0.05

    rng, truth, errors = np.random.default_rng(0), simulation.X @ simulation.coef, []
    for _ in range(400):
        y, new_y = (truth + rng.normal(size=50) for _ in range(2))
        path = penreg.fit_xy(simulation.X, y, alpha=0, lambdas=[best["lambda"]], lambda_scale="rss")
        errors.append(np.mean((new_y - path.predict(simulation.X, best["lambda"])) ** 2))
    assert np.mean(errors) == pytest.approx(best["error"], abs=3 * np.std(errors) / 400**0.5)


def test_the_lasso_wins_on_a_sparse_truth_and_ridge_when_every_column_matters():
    lead_of_lasso = {}
    for pattern in ("sparse", "mixed", "moderate"):
        # The same simulated responses for both, so that their noise cancels.
        ridge, lasso = (bias_variance(linear(pattern), alpha=a, repeats=100) for a in (0, 1))
        lead_of_lasso[pattern] = ridge.best["error"] - lasso.best["error"]
        for table in (ridge.table, lasso.table):
            assert table["bias2"].iloc[0] > table["bias2"].iloc[-1]
            assert table["variance"].iloc[0] < table["variance"].iloc[-1]

    assert lead_of_lasso["sparse"] > 0.05
    assert abs(lead_of_lasso["mixed"]) < 0.05
    assert lead_of_lasso["moderate"] < -0.01


def test_at_equal_degrees_of_freedom_ridge_shrinks_and_the_lasso_selects():
    simulation = linear("sparse")
    ridge, lasso = (penreg.fit("y ~ .", simulation.data, alpha=alpha) for alpha in (0, 1))
    models = {"least squares": ridge.at(0), "ridge": ridge.at(df=15), "lasso": lasso.at(df=15)}
    sizes = {name: np.linalg.norm(model.coef()[1:]) for name, model in models.items()}

    assert models["ridge"].df == pytest.approx(models["lasso"].df)
    assert len(models["ridge"].selected) == 30 and sizes["ridge"] < 0.7 * sizes["least squares"]
    assert len(models["lasso"].selected) == 15
    assert set(simulation.nonzero) <= set(models["lasso"].selected)
    left, right = Figure().subplots(1, 2)
    lasso.plot_path(highlight=simulation.nonzero, ax=left)
    assert set(simulation.nonzero) <= {text.get_text() for text in left.texts}
    penreg.plot_coef({"true": simulation.coef} | models, ax=right)
    assert [text.get_text() for text in right.get_legend().get_texts()] == ["true", *models]


@pytest.mark.parametrize(("alpha", "norm"), [(1, 1), (0, 2)], ids=["diamond", "disc"])
def test_rss_contours_touch_the_diamond_at_a_corner_and_the_disc_elsewhere(alpha, norm):
    simulation = linear([2, 0.5], correlation=0.3)
    X, y = simulation.X.to_numpy(), simulation.y.to_numpy()
    coef = penreg.fit_xy(X, y, alpha=alpha, **TEXTBOOK).coef(120).to_numpy()
    angles = np.linspace(0, 2 * np.pi, 4001)
    edge = np.column_stack([np.cos(angles), np.sin(angles)])
    edge *= np.linalg.norm(coef, norm) / np.linalg.norm(edge, norm, axis=1, keepdims=True)

    touching = edge[((y - edge @ X.T) ** 2).sum(axis=1).argmin()]

    assert coef == pytest.approx(touching, abs=2e-3)
    assert np.count_nonzero(coef) == (1 if alpha else 2)


def test_on_an_identity_design_ridge_divides_and_the_lasso_soft_thresholds():
    y, lam = np.array([3, -2, 0.9, -0.4, 1.1]), 2
    ridge, lasso = (penreg.fit_xy(np.eye(5), y, alpha=a, **TEXTBOOK).coef(lam) for a in (0, 1))

    assert ridge.to_numpy() == pytest.approx(y / (1 + lam))
    assert lasso.to_numpy() == pytest.approx(np.sign(y) * np.maximum(np.abs(y) - lam / 2, 0))


@pytest.mark.parametrize("alpha", [0, 1])
def test_shifting_y_moves_only_the_intercept_and_units_change_no_prediction(alpha):
    data = linear().data
    shifted, rescaled = data.assign(y=data["y"] + 100), data.assign(x0=data["x0"] * 1000)
    plain, after_shift, after_scaling = (
        penreg.fit("y ~ .", each, alpha=alpha, tol=1e-9).at(0.2)
        for each in (data, shifted, rescaled)
    )

    assert (after_shift.coef() - plain.coef()).tolist() == pytest.approx([100] + [0] * 30, abs=1e-7)
    assert after_scaling.predict(rescaled).to_numpy() == pytest.approx(plain.predict(data))


def test_the_lasso_picks_the_best_ten_or_hundred_of_many_features():
    rng = np.random.default_rng(0)
    genotypes = rng.binomial(2, 0.3, size=(800, 5000)).astype(np.int8)
    sick = (genotypes[:, :10] - 0.6).sum(axis=1) * 1.5 + rng.logistic(size=800) > 0
    path = penreg.fit_xy(genotypes, sick, family="binomial", max_features=130)
    causes, hundred = [f"x{j}" for j in range(10)], path.at(n_features=100).selected

    assert path.at(n_features=10).selected == causes
    assert len(hundred) == 100 and set(causes) <= set(hundred)


def scaled_prostate():
    data = penreg.datasets.prostate()
    predictors = data.columns.drop(["lpsa", "train"])
    data[predictors] = (data[predictors] - data[predictors].mean()) / data[predictors].std()
    is_train = data.pop("train").astype(bool)
    return data[is_train], data[~is_train]


def test_least_squares_and_the_lasso_give_the_books_prostate_table():
    train, test = scaled_prostate()
    path = penreg.fit("lpsa ~ .", train)
    least_squares, lasso = path.at(0), path.at(0.2091)

    expected = [2.4649, 0.6795, 0.2631, -0.1415, 0.2101, 0.3052, -0.2885, -0.0213, 0.2670]
    assert least_squares.coef().tolist() == pytest.approx(expected, abs=5e-5)
    assert least_squares.assess(test)["mse"] == pytest.approx(0.5213, abs=5e-5)
    expected = [2.4683, 0.5328, 0.1695, 0, 0.0023, 0.0937, 0, 0, 0]
    assert lasso.coef().tolist() == pytest.approx(expected, abs=1e-4)
    assert lasso.selected == ["lcavol", "lweight", "lbph", "svi"]
    assert lasso.assess(test)["mse"] == pytest.approx(0.4785, abs=1e-4)
    assert path.at(fraction=0.375).lam == pytest.approx(0.2091, abs=1e-3)


def test_ridge_with_five_degrees_of_freedom_gives_the_books_prostate_table():
    train, test = scaled_prostate()
    expected = [0.4196, 0.2384, -0.0464, 0.1617, 0.2271, 0.0001, 0.0402, 0.1333]
    ridge = penreg.fit("lpsa ~ .", train, alpha=0, standardize=False).at(df=5)
    assert ridge.coef().tolist() == pytest.approx([2.464, *expected], abs=0.002)

    # The book takes the mean response as the intercept, and does not recentre the training rows.
    mean = train["lpsa"].mean()
    train, test = (rows.assign(lpsa=rows["lpsa"] - mean) for rows in (train, test))
    as_in_book = penreg.fit("lpsa ~ . - 1", train, alpha=0, standardize=False).at(df=5)
    assert [mean, *as_in_book.coef()] == pytest.approx([2.4523, *expected], abs=5e-5)
    assert as_in_book.assess(test)["mse"] == pytest.approx(0.4924, abs=5e-5)
