import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import penreg
from penreg import PenregError


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200))
    y = a + rng.normal(size=200)
    g = rng.choice(list("pqrstu"), 200, p=[0.5, 0.2, 0.2, 0.05, 0.03, 0.02])
    columns = {"a": a, "b": b, "g": g, "y": y, "rare": y > 2, "w": rng.uniform(1, 3, 200)}
    return pd.DataFrame(columns | {"time": np.exp(-y), "status": b > -0.5})


@pytest.mark.parametrize("scale", ["glmnet", "rss"])
def test_the_largest_size_equals_separate_fits_to_each_folds_rows(data, scale):
    formula, options = "y ~ a + b", {"weights": "w", "alpha": 0.5, "lambda_scale": scale}
    folds = penreg.fit(formula, data, **options).cv(5).folds
    errors = []
    for fold in range(1, 6):
        train, test = data[folds != fold], data[folds == fold]
        model = penreg.fit(formula, train, **options).at(0.3)
        errors.append([model.assess(train)["mse"], model.assess(test)["mse"]])

    last = penreg.learning_curve(formula, data, lam=0.3, **options).table.iloc[-1]

    assert last["size"] == 160
    assert [last["train"], last["held_out"]] == pytest.approx(np.mean(errors, axis=0), rel=1e-4)
    assert last["se"] == pytest.approx(np.std(errors, axis=0, ddof=1)[1] / 5**0.5, rel=1e-3)


def test_least_squares_has_the_errors_that_theory_gives():
    simulation = penreg.simulate.linear(n=2000, p=5)
    noise = (simulation.y - simulation.X @ simulation.coef).var()
    curve = penreg.learning_curve("y ~ .", simulation.data, lam=0, sizes=[20], repeats=40)
    row = curve.table.iloc[0]
    assert row["train"] == pytest.approx(noise * (20 - 6) / 20, rel=0.08)
    assert row["held_out"] == pytest.approx(noise * (1 + 1 / 20) * (20 - 2) / (20 - 7), rel=0.05)


@pytest.mark.parametrize(("formula", "options"), [
    ("y ~ a + g", {}),
    ("rare ~ a + g", {"family": "binomial", "measure": "auc", "lam": 0.05}),
    ("rare ~ a + g", {"family": "binomial", "alpha": 0}),
    ("Surv(time, status) ~ a + g", {"measure": "concordance", "lam": 0.05}),
])  # fmt: skip
def test_small_samples_survive_rare_levels_and_classes(data, formula, options):
    table = penreg.learning_curve(formula, data, sizes=[12, 150], folds=4, **options).table
    gain = table["held_out"].diff().iloc[1]
    assert gain >= 0 if "measure" in options else gain < 0


def test_formulas_are_compared_on_the_rows_that_all_can_use(data):
    def double(x):
        return 2 * x

    data["c"] = data["a"].mask(data.index < 50)
    formulas = {"whole": "y ~ a", "gappy": "y ~ double(c)"}
    curve = penreg.learning_curve(formulas, data, lam=0, missing="drop")
    errors = curve.table.pivot(index="size", columns="formula", values="held_out")
    assert errors.index.max() == 120
    assert errors["whole"].to_numpy() == pytest.approx(errors["gappy"])
    assert curve.summary().to_frame().equals(curve.table)


def test_the_plot_has_a_solid_and_a_dashed_line_of_one_colour_per_formula(data):
    curve = penreg.learning_curve(["y ~ a", "y ~ a + b"], data, lam=0)
    lines = curve.plot(ax=Figure().subplots()).lines
    assert [line.get_linestyle() for line in lines] == ["-", "--"] * 2
    assert lines[0].get_color() == lines[1].get_color() != lines[2].get_color()
    assert lines[2].get_ydata().tolist() == curve.table["held_out"][8:].tolist()


@pytest.mark.parametrize(("formulas", "options", "message"), [
    ([], {}, "formulas is empty"),
    (["y ~ a", "w ~ a"], {}, "one response"),
    ("y ~ a", {"sizes": [190]}, "up to 160"),
    ("y ~ a", {"sizes": [0.5]}, "whole number"),
    ("y ~ a", {"alpah": 1}, "Did you mean 'alpha'"),
    ("rare ~ y", {"family": "binomial", "lam": 0}, "to 160 rows.*separat"),
])  # fmt: skip
def test_bad_input_is_named(data, formulas, options, message):
    with pytest.raises(PenregError, match=message):
        penreg.learning_curve(formulas, data, **options)


def test_under_hierarchy_the_curve_does_not_depend_on_the_origin_of_a_column(data):
    near = data.assign(y=data["y"] + 2 * data["a"] * data["b"])
    far = near.assign(a=near["a"] + 1e6, b=near["b"] + 2000)
    options = {"hierarchy": True, "lam": 0.02, "sizes": [120], "folds": 3}
    curves = [penreg.learning_curve("y ~ a * b", one, **options).table for one in (near, far)]
    pd.testing.assert_frame_equal(*curves, rtol=1e-3)


def test_default_sizes_leave_out_samples_that_are_too_small_to_fit(data):
    options = {"family": "binomial", "lam": 0}
    data["event"] = data.y > 0
    curve = penreg.learning_curve("event ~ a + b", data, **options)
    assert "separation" in dict(curve.summary().facts)["Left out"]
    assert curve.table["size"].min() > 10
    assert curve.table["size"].max() == 160
    with pytest.raises(PenregError, match=r"to 10 rows.*larger sizes"):
        penreg.learning_curve("event ~ a + b", data, sizes=[10, 100], **options)
