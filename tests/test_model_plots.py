import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure

import penreg
from penreg import PenregError


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    u, v = rng.uniform(-1, 1, 300), rng.uniform(0.01, 2, 300)
    noise = rng.normal(0, 0.2, 300)
    inside, third = u**2 + (v - 1) ** 2 + noise < 0.5, np.digitize(u + noise, [-0.3, 0.3])
    return pd.DataFrame({"u": u, "v": v, "inside": inside, "third": third, "g": ["p", "q"] * 150})


def boundary_of(ax):
    lines = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    points = np.vstack([segment for line in lines for segment in line.allsegs[0]])
    return pd.DataFrame(points, columns=[ax.get_xlabel(), ax.get_ylabel()])


@pytest.mark.parametrize("right", ["poly(u, 2) + poly(v, 2)", "I(u^2) + log(v) + v"])
def test_the_boundary_passes_where_the_probability_is_a_half(data, right):
    model = penreg.fit(f"inside ~ {right}", data, family="binomial").at(0.005)
    data.loc[0, "u"] = np.nan
    ax = model.plot_boundary(data, ax=Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("u", "v")
    events = data.dropna().query("inside")[["u", "v"]]
    assert ax.collections[-1].get_offsets().tolist() == events.to_numpy().tolist()
    # In matplotlib 3.8.0, reading the boundary adds to the collections, so it comes last.
    assert model.predict(boundary_of(ax)).to_numpy() == pytest.approx(0.5, abs=0.01)


def test_boundaries_of_several_classes_pass_where_the_likeliest_two_tie(data):
    X, y = data[["u", "v"]].to_numpy(), data["third"]
    model = penreg.fit_xy(X, y, family="multinomial").at(0.01)
    ax = model.plot_boundary(X, y, ax=Figure().subplots())
    chances = np.sort(model.predict(boundary_of(ax)), axis=1)
    assert chances[:, -1] == pytest.approx(chances[:, -2], abs=0.01)


@pytest.mark.parametrize(("formula", "family", "message"), [
    ("third ~ u + v", "gaussian", "binomial or multinomial"),
    ("inside ~ u + v + third", "binomial", "reads 3"),
    ("inside ~ u + g", "binomial", "the factor 'g'"),
    ("inside ~ u + v + offset(third)", "binomial", "an offset"),
])  # fmt: skip
def test_a_boundary_needs_a_classifier_of_two_numbers(data, formula, family, message):
    with pytest.raises(PenregError, match=message):
        penreg.fit(formula, data, family=family).at(0.01).plot_boundary(data)


def test_coefficients_of_models_validations_and_the_truth_are_plotted_by_name(data):
    path = penreg.fit("third ~ u + v", data)
    cv, truth = path.cv(), pd.Series({"v": 0.0, "u": 1.5}, name="true")
    ax = penreg.plot_coef([truth, path.at(0), cv, cv], ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["v", "u"]
    labels = [label.get_text() for label in ax.get_legend().get_texts()]
    assert labels[:2] == ["1. true", "2. unpenalized"] and len(labels) == 4
    assert ax.collections[-1].get_offsets()[:, 0].tolist() == cv.coef()[["v", "u"]].tolist()
    with pytest.raises(PenregError, match="path.at"):
        penreg.plot_coef({"path": path})


@pytest.mark.parametrize(("p", "highlight"), [(10, None), (30, ["x0", "x3", "x12", "x24"])])
def test_a_column_keeps_its_colour_from_one_path_plot_to_another(p, highlight):
    data = penreg.simulate.linear(p=p).data

    def colours(**options):
        path = penreg.fit("y ~ .", data, **options)
        ax = path.plot_path(highlight=highlight, ax=Figure().subplots())
        return {label.get_text(): label.get_color() for label in ax.texts}

    ridge, lasso = colours(alpha=0), colours(penalty_factor={"x0": np.inf, "x3": 3})
    assert len(set(ridge.values())) == len(ridge) > len(lasso) > 1
    assert lasso.items() <= ridge.items()


def test_the_top_axis_of_a_group_lasso_says_that_it_counts_groups(data):
    cv = penreg.fit("u ~ C(third) + v", data, group=True).cv()
    for plot in (cv.plot, cv.plot_path):
        assert plot(ax=Figure().subplots()).child_axes[0].get_xlabel() == "Nonzero groups"
