"""steps(x): the fused lasso on bands, and its table."""

import numpy as np
import oracle
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression

import penreg
from penreg import PenregError

N = 600
GRADES = ["poor", "fair", "good", "fine", "best"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 5, N)
    frame = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, GRADES, ordered=True)})
    frame["age"] = rng.uniform(18, 80, N)
    frame["y"] = (codes >= 2) + 2.0 * (codes >= 4) - (frame.age > 40) + rng.normal(0, 0.3, N)
    return frame


def table_of(model, caption):
    (table,) = (one for one in model.summary().tables if one.caption == caption)
    return table.frame


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_steps_are_an_optimal_lasso_on_the_jumps(data, family, standardize):
    rng = np.random.default_rng(1)
    rows = data.assign(k=rng.poisson(np.exp(data.y / 2)), w=rng.uniform(1, 2, N))
    formula = "k ~ steps(grade) + steps(age, c(30, 40, 60), monotone='down')"
    path = penreg.fit(formula, rows, family=family, weights="w", standardize=standardize, tol=1e-7)
    X = np.column_stack(
        [*(rows.grade >= grade for grade in GRADES[1:]), *(rows.age > age for age in (30, 40, 60))]
    ).astype(float)
    upper = np.array([np.inf] * 4 + [0] * 3)
    problem = oracle.Problem(
        X,
        rows.k.to_numpy(),
        family,
        weights=rows.w.to_numpy(),
        standardize=standardize,
        upper=upper,
    )
    solutions = np.array([path.coef(lam) for lam in path.lambdas])[:, :, None]
    assert oracle.kkt_violation(problem, path.lambdas, solutions).max() < 1e-5


def test_unpenalized_monotone_steps_are_isotonic_regression(data):
    rows = data.assign(k=data.age // 5, y=np.sin(data.age / 8) + data.age / 30)
    path = penreg.fit("y ~ steps(k, monotone='up')", rows, lambdas=[0])
    expected = IsotonicRegression().fit_transform(rows.k, rows.y)
    assert path.predict(rows, 0).to_numpy() == pytest.approx(expected, abs=1e-7)


def test_the_table_has_merged_bands_with_their_cumulative_effects(data):
    path = penreg.fit("y ~ steps(grade) + steps(age, c(30, 40, 60))", data)
    model = path.at(0.1)
    assert model.selected == ["steps(grade)", "steps(age, c(30, 40, 60))"]
    assert model.n_features == 2
    assert path.at(df=3).df == 3

    grades = table_of(model, "steps(grade)")["effect"]
    assert grades.index.tolist() == ["poor, fair", "good, fine", "best"]
    predicted = model.predict({"grade": GRADES, "age": [20] * 5})
    assert predicted.to_numpy() - predicted[0] == pytest.approx(grades.repeat([2, 2, 1]).to_numpy())
    ages = table_of(model, "steps(age, c(30, 40, 60))")["effect"]
    assert ages.index.tolist() == ["(-inf,40]", "(40,inf]"]
    predicted = model.predict({"grade": ["poor"] * 4, "age": [-5, 40, 40.01, 500]})
    assert predicted.to_numpy() - predicted[0] == pytest.approx(ages.repeat(2).to_numpy())


def test_a_log_link_shows_ratios(data):
    model = penreg.fit("exp(y) ~ steps(grade)", data, family="gamma").at(0.1)
    table = table_of(model, "steps(grade)")
    assert table.iloc[:, 1].to_numpy() == pytest.approx(np.exp(table["effect"].to_numpy()))


def test_a_number_is_cut_at_quantiles(data):
    fitted = penreg.fit("y ~ steps(age, breaks=4)", data, lambdas=[0]).predict(data, 0)
    expected = data.groupby(pd.qcut(data.age, 4), observed=True).y.transform("mean")
    assert fitted.to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize("spike", [0, 50, 99])
def test_a_spike_is_a_band_of_its_own(data, spike):
    rows = data.assign(age=data.age.mask(data.index % 4 > 0, spike))
    rows["y"] = (rows.age == spike) * 1.0
    fitted = penreg.fit("y ~ steps(age)", rows, lambdas=[0]).predict(rows, 0)
    assert fitted.to_numpy() == pytest.approx(rows.y.to_numpy(), abs=1e-7)


def test_a_number_in_a_band_without_training_rows_is_predicted(data):
    model = penreg.fit("y ~ steps(age, c(10, 40, 90, 100))", data).at(0.01)
    assert model.predict({"age": [5, 95]}).tolist() == model.predict({"age": [20, 50]}).tolist()


def test_a_new_level_can_get_the_average_effect(data, tmp_path):
    penreg.fit("y ~ steps(grade)", data).at(0.01).save(tmp_path / "model.json")
    model = penreg.load(tmp_path / "model.json")
    with pytest.raises(PenregError, match="unseen='average'"):
        model.predict({"grade": ["other"]})
    predicted = model.predict({"grade": ["other", "best"]}, unseen="average")
    assert predicted[0] == pytest.approx(model.predict(data).mean())
    assert predicted[1] == model.predict({"grade": ["best"]})[0]


def test_gaps_have_an_effect_of_their_own_outside_the_order(data):
    is_gap = data.index % 6 == 0
    rows = data.assign(grade=data.grade.mask(is_gap), y=data.y.mask(is_gap, -3.0))
    model = penreg.fit("y ~ steps(grade, monotone='up')", rows, missing="mean").at(0)
    assert model.predict(rows)[is_gap].to_numpy() == pytest.approx(-3)
    assert table_of(model, "steps(grade, monotone='up')").index[-1] == "(missing)"
    average = model.predict({"grade": ["other"]}, unseen="average")[0]
    assert average == pytest.approx(rows.y.mean())


def test_steps_merge_under_group_and_in_a_sparse_design(data):
    grouped = penreg.fit("y ~ steps(grade) + poly(age, 2)", data, group=True).at(0.15)
    assert len(table_of(grouped, "steps(grade)")) == 3
    rows = pd.concat([data] * 8, ignore_index=True)
    rows["site"] = pd.Categorical(rows.index % 250)
    path = penreg.fit("y ~ steps(grade) + site", rows, lambdas=[0.2])
    assert path._posed.matrix.is_sparse
    dense = penreg.fit("y ~ steps(grade)", rows).coef(0.2)
    assert path.coef(0.2)[dense.index].to_numpy() == pytest.approx(dense.to_numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("steps(as.character(grade))", "have no order"),
        ("steps(grade, breaks=3)", "breaks is for numbers"),
        ("steps(age, c(30, 30))", "different numbers"),
        ("steps(age, 1)", "number of bands"),
        ("steps(grade):age", "interaction"),
    ],
)
def test_refusals_name_the_cause(data, term, message):
    with pytest.raises(PenregError, match=message):
        penreg.fit(f"y ~ {term}", data)
