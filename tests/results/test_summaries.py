"""Summaries and plots show what the results hold."""

import pytest
from matplotlib.figure import Figure
from problems import MAIN_FAMILIES, over_families, simulated, y_of
from reference.adapter import fit_problem

from penreg.results.fitted import entering


@over_families(MAIN_FAMILIES)
def test_every_summary_and_plot_of_a_relaxed_comparison_of_alphas(family):
    problem = simulated(family, 60)
    cv = fit_problem(problem, n_lambdas=6, relax=True).cv(3, alphas=[0.5, 1])
    model = cv.at("min")
    results = cv.path, cv, model, model.assess(problem.X, y_of(problem))

    for summary in (result.summary() for result in results):
        assert family in str(summary) and "<table" in summary._repr_html_()
        assert max(map(len, str(summary).splitlines())) <= 100
    axes = Figure().subplots(3)
    for plot, ax in zip((cv.plot, cv.plot_path, model.plot_coef), axes, strict=True):
        assert plot(ax=ax) is ax and ax.has_data()
    best = f"alpha = {cv.alpha:g}, gamma = {cv.gamma_min:g}"
    assert axes[0].get_legend().get_texts()[0].get_text() == best


@pytest.mark.parametrize("most", [3, 5, 8])
def test_features_from_beyond_the_end_of_a_path_never_enter(most):
    path = fit_problem(simulated("gaussian", 40, 300), max_features=most)
    names = entering(path._description, path._solutions)

    coef = path.coef()[1:]
    assert names[0] == [] and sorted(sum(names, [])) == sorted(coef.index[coef.any(axis=1)])
