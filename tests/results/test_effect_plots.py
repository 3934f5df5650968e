import io
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest

import penreg
from penreg import PenregError
from tests.results.test_effects import data  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def test_a_curve_for_each_level_of_the_partner_has_its_rate_ratios(data):
    model = penreg.fit("claims ~ log(a) * h + b", data, family="poisson", lambdas=[0]).at(0)
    coef = model.coef()
    ax = model.plot_effect("a", reference=1)
    powers = coef["log(a)"] + np.array([0, coef["log(a):h[T.v]"]])
    for line, power in zip(ax.lines[:2], powers, strict=True):
        x, y = line.get_data()
        assert (x[0], x[-1]) == (data.a.min(), data.a.max())
        np.testing.assert_allclose(y, x**power)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["u", "v"]
    assert (ax.get_ylabel(), ax.get_yscale()) == ("Rate ratio", "log")
    with pytest.raises(PenregError, match=r"does not interact with 'b'.*does with 'h'"):
        model.plot_effect("a", by="b")


def test_steps_are_drawn_at_their_breaks(data):
    model = penreg.fit("y ~ steps(a, breaks=c(0.5, 1, 2))", data).at(0.001)
    heights, edges, _ = model.plot_effect("a").patches[0].get_data()
    assert edges[1:-1].tolist() == [0.5, 1, 2]
    np.testing.assert_allclose(heights, np.cumsum([0, *model.coef().iloc[1:]]))


def test_steps_with_more_values_than_fit_as_rows_are_drawn_whole(data):
    sized = data.assign(size=np.arange(len(data)) % 15)
    model = penreg.fit("y ~ steps(size)", sized).at(0.001)
    heights, edges, _ = model.plot_effect(["size"])[0].patches[0].get_data()
    assert edges[1:-1].tolist() == (np.arange(14) + 0.5).tolist()
    np.testing.assert_allclose(heights, np.cumsum([0, *model.coef().iloc[1:]]), atol=1e-12)


def test_a_selection_of_random_intercepts_is_drawn_from_the_highest_down(data):
    model = penreg.fit("y ~ a + (1 | site)", data, lambdas=[0]).at(0)
    ax = model.plot_effect("site", most=4)
    drawn = model.level_effects("site")[[label.get_text() for label in ax.get_yticklabels()]]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), drawn)
    assert drawn.is_monotonic_decreasing


def test_of_many_levels_the_reference_and_the_strongest_are_drawn_as_text(data):
    named = data.assign(site="$" + data.site + r"\bad$")
    model = penreg.fit("y ~ site", named, lambdas=[0]).at(0)
    _, given = plt.subplots()
    ax = model.plot_effect("site", most=4, ax=given)
    counts = named.site.value_counts().sort_index()
    squares = counts.iloc[1:] * model.coef().to_numpy()[1:] ** 2
    strongest = sorted(squares.nlargest(3).index)
    assert ax is given
    assert [label.get_text() for label in ax.get_yticklabels()] == [counts.index[0], *strongest]
    expected = model.coef()[[f"site[T.{level}]" for level in strongest]]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), expected)
    pickle.loads(pickle.dumps(ax.figure)).savefig(io.BytesIO())


def test_panels_show_the_strongest_variables_on_one_scale(data):
    y = 3 * data.b + 10 * data.male + 0.1 * data.k + np.log(data.a)
    cv = penreg.fit("y ~ k + b + log(a) + male", data.assign(y=y)).cv(3)
    axes = cv.plot_effect(most=3, lam="min")
    assert [ax.get_title() for ax in axes] == ["male", "b", "a"]
    axes[0].figure.savefig(io.BytesIO())
    assert axes[0].get_xlim() == axes[1].get_ylim() == axes[2].get_ylim()
    assert [ax.get_title() for ax in cv.plot_effect(["k", "a"])] == ["k", "a"]
    with pytest.raises(PenregError, match="ax is for one variable"):
        cv.plot_effect(ax=axes[0])
    with pytest.raises(PenregError, match="no effect to plot"):
        cv.plot_effect(lam=1000)
