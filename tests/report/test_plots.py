import io
from itertools import combinations

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.text import Text

import penreg
from penreg import report
from penreg.errors import PenregError
from penreg.report.end_labels import spread

LAMBDAS = np.geomspace(1, 0.01, 20)
RISING = np.linspace(0, 1, 20)
SIZES = np.arange(20)
# Invalid as mathematics, and hidden from a legend by default.
AWKWARD = ["$a_$", "_b"]


@pytest.fixture
def ax():
    figure = Figure(layout="constrained")
    FigureCanvasAgg(figure)
    return figure.subplots()


def path(ax, ends, names=None, x=None, **options):
    names = names or [f"x{number}" for number in range(len(ends))]
    x = np.log(LAMBDAS) if x is None else x
    coefficients = np.outer(RISING, ends)
    labels = {"xlabel": "x", "ylabel": "y", "size_label": "Size"}
    return report.plot_path(x, coefficients, names, SIZES, ax=ax, **labels, **options)


def boundary(ax, names=AWKWARD):
    grid = np.linspace(-2, 2, 41)
    event = 1 / (1 + np.exp(-(grid[None, :] - 2 * grid[:, None])))
    probabilities = np.stack([1 - event, event], axis=-1)
    return report.plot_boundary(grid, grid, probabilities, np.eye(2), [1, 0], names, names, ax=ax)


def texts(ax):
    return [label.get_text() for label in ax.texts]


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


SQUARE = pd.DataFrame([[1.0, 0], [2, -1]], index=AWKWARD, columns=AWKWARD)
INTERVALS = pd.DataFrame({"estimate": [1, 0], "lower": -1, "upper": [2, np.inf]}, index=AWKWARD)
ROC = pd.DataFrame({"false_positive_rate": RISING, "true_positive_rate": RISING**0.5})
CURVES = [report.Curve(name, LAMBDAS, RISING, RISING / 9) for name in AWKWARD]
PLOTS = {
    "path": lambda ax: path(ax, [1, 2], AWKWARD, title=AWKWARD[0], marks={AWKWARD[0]: -1}),
    "cv": lambda ax: report.plot_cv(
        CURVES, measure=AWKWARD[0], marks={}, sizes=SIZES, size_label="Size", ax=ax
    ),
    "coefficients": lambda ax: report.plot_coefficients(SQUARE, xlabel=AWKWARD[0], ax=ax),
    "intervals": lambda ax: report.plot_intervals(INTERVALS, xlabel="x", ax=ax),
    "stability": lambda ax: report.plot_stability(LAMBDAS, ROC.to_numpy(), AWKWARD, 0.6, ax=ax),
    "roc": lambda ax: report.plot_roc(dict.fromkeys(AWKWARD, ROC), ax=ax),
    "boundary": boundary,
    "lines": lambda ax: report.plot_lines(SQUARE.set_axis([1, 2]), xlabel="x", ylabel="y", ax=ax),
}


@pytest.mark.parametrize("kind", PLOTS)
def test_a_plot_draws_names_as_plain_text_and_touches_only_its_axes(kind, ax):
    style, figures = matplotlib.rcParams.copy(), plt.get_fignums()
    assert PLOTS[kind](ax) is ax
    page = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(page, format="svg")
    assert all(f">{name}</text>" in page.getvalue() for name in AWKWARD)
    assert plt.get_fignums() == figures
    assert dict.__eq__(style, matplotlib.rcParams)


@pytest.mark.parametrize("inches", [(6.4, 4.8), (6.4, 4.2), (12, 8)])
@pytest.mark.parametrize("x", [np.log(LAMBDAS), RISING])
def test_path_labels_stay_apart_and_inside_when_the_figure_is_resized(x, inches, ax):
    path(ax, [1, *np.linspace(0.01, 0.011, 40)], ["W" * 200, *map(str, range(40))], x=x)
    ax.figure.set_size_inches(inches)
    ax.figure.canvas.draw()
    boxes = [Text.get_window_extent(label) for label in ax.texts]
    assert len(boxes) == 15
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.floats(-50, 150), min_size=1, max_size=10))
def test_spread_keeps_order_distance_and_bounds(wanted):
    positions = spread(np.array(wanted), 10, 0, 100)
    assert np.all(np.diff(positions[np.argsort(wanted, kind="stable")]) >= 10 - 1e-9)
    assert positions.min() >= 0 and positions.max() <= 100


def test_only_highlighted_curves_are_named_and_each_at_its_own_end(ax):
    path(ax, [5, -1, 0, 2], highlight=np.array([False, True, False, True]))
    assert {label.get_text(): label.xy[1] for label in ax.texts} == {"x1": -1, "x3": 2}


def test_curves_too_many_to_draw_become_a_band_that_spans_them(ax):
    path(ax, np.arange(50_000.0))
    band, *lines = ax.collections
    assert sum(len(collection.get_segments()) for collection in lines) == 500
    assert band.get_paths()[0].vertices[:, 1].max() == 49_499
    assert "The grey band spans 49,499 more curves." in texts(ax)


def test_lambda_zero_is_left_off_a_log_axis(ax):
    path(ax, [1], x=np.append(np.log(LAMBDAS[:-1]), -np.inf), marks={"zero": -np.inf})
    assert texts(ax) == ["x0"]
    assert ax.texts[0].xy == (np.log(LAMBDAS[-2]), RISING[-2])
    with pytest.raises(PenregError, match="positive lambdas"):
        path(ax, [1], x=np.full(20, -np.inf))


def test_sizes_along_the_top_belong_to_the_points_below_them(ax):
    (top,) = path(ax, [1]).child_axes
    sizes = [int(label.get_text()) for label in top.get_xticklabels()]
    assert 19 in sizes and len(sizes) > 3
    np.testing.assert_allclose(top.get_xticks(), np.log(LAMBDAS[sizes]))


def test_cv_bars_span_one_standard_error_and_skip_infinite_means(ax):
    curve = report.Curve("", LAMBDAS, np.append(RISING[:-1], np.inf), np.full(20, 0.1))
    marks = {"min": LAMBDAS[3], "1se": LAMBDAS[3]}
    report.plot_cv(
        [curve],
        measure="Deviance",
        marks=marks,
        sizes=SIZES,
        size_label="Size",
        train=RISING,
        ax=ax,
    )
    bars = np.array([bar for bar in ax.collections[0].get_segments() if len(bar)])
    np.testing.assert_allclose(bars[:, :, 1], RISING[:-1, None] + [-0.1, 0.1])
    assert texts(ax) == ["min = 1se"]
    assert ax.texts[0].xy[0] == np.log(LAMBDAS[3])


@pytest.mark.parametrize(("best", "top"), [(0, 1.5), (-1, 1e30)])
def test_an_error_that_blows_up_leaves_the_plot_unless_it_is_the_best(ax, best, top):
    curve = report.Curve("", LAMBDAS, np.geomspace(1, 1e30, 20), np.full(20, 0.1))
    marks = {"min": LAMBDAS[best]}
    report.plot_cv([curve], measure="Deviance", marks=marks, sizes=SIZES, size_label="", ax=ax)

    assert ax.get_ylim()[1] == pytest.approx(top, rel=0.1)


def test_an_r_squared_that_plunges_leaves_the_plot(ax):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=60), "z": rng.normal(size=60)})
    data["y"] = data["x"] + 0.3 * data["z"] + rng.normal(size=60)
    data.loc[0, "z"] = 200
    cv = penreg.fit("y ~ x + z", data, lambdas=np.geomspace(1, 0.01, 20)).cv(measure="r2")

    cv.plot(ax=ax)

    assert cv.table["mean"].min() < -5
    low, high = ax.get_ylim()
    assert -1 < low < 0 < cv.table["mean"].max() < high < 1


def test_a_cut_coefficient_plot_keeps_the_largest_of_each_model(ax):
    frame = pd.DataFrame({"big": [0, 50, -100, 10], "small": [0, 0, 0, 0.1]}, index=list("abcd"))
    report.plot_coefficients(frame, xlabel="x", most=2, ax=ax)
    assert row_names(ax) == ["c", "d"]
    assert texts(ax) == ["Not shown: 1 smaller nonzero row and 1 row of zeros."]


def test_a_cut_interval_plot_ranks_without_regard_to_units(ax):
    rows = {"vague": [900, -100, 1900], "unknown": [np.nan] * 3, "sharp": [0.2, 0.1, 0.3]}
    frame = pd.DataFrame(rows, index=["estimate", "lower", "upper"]).T
    report.plot_intervals(frame, xlabel="x", most=2, ax=ax)
    assert row_names(ax) == ["sharp", "vague"]
    (lines,) = [drawn for drawn in ax.collections if isinstance(drawn, LineCollection)]
    assert np.array(lines.get_segments())[:, :, 0].tolist() == [[0.1, 0.3], [-100, 1900]]


def test_stability_names_the_terms_that_reach_the_threshold(ax):
    report.plot_stability(LAMBDAS, np.outer(RISING, [0.5, 0.75]), ["a", "b"], 0.75, ax=ax)
    assert texts(ax) == ["b", "threshold 0.75"]


def test_the_boundary_lies_where_the_classes_are_equally_likely(ax):
    line = next(drawn for drawn in boundary(ax).collections if not getattr(drawn, "filled", True))
    x, y = line.get_paths()[0].vertices.T
    np.testing.assert_allclose(x, 2 * y, atol=1e-3)


def test_lines_with_one_key_share_a_colour(ax):
    frame = pd.DataFrame(np.ones((3, 3)), columns=["train", "test", "noise"])
    shared = {"train": 2, "test": 2}
    report.plot_lines(frame, xlabel="", ylabel="", dashed=["train"], colour_of=shared, ax=ax)
    train, test, noise = ax.lines
    assert train.get_color() == test.get_color() != noise.get_color()
    assert (train.get_linestyle(), test.get_linestyle()) == ("--", "-")


def test_the_names_of_marks_lie_above_the_curves_and_apart(ax):
    path(ax, [1, -1], marks={"lambda_min": -4.4, "lambda_1se": -4.2})
    ax.figure.canvas.draw()
    one, other = (label.get_window_extent() for label in ax.texts[:2])
    assert not one.overlaps(other)
    assert min(one.y0, other.y0) > ax.transData.transform((0, 1))[1]


def test_four_models_of_thirty_coefficients_fit_a_page():
    figure = report.plot_coefficients(pd.DataFrame(np.ones((30, 4))), xlabel="x").figure
    plt.close(figure)
    assert figure.get_figheight() <= 8
