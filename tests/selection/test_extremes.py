"""Cross-validation where one row is extreme, or one class is extremely rare."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import xlogy

import penreg


def linear(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n_rows, 6))).add_prefix("x")
    return data.assign(y=data["x0"] + 0.7 * data["x1"] + rng.normal(size=n_rows))


def test_one_outlying_response_does_not_cost_the_default_most_of_the_signal():
    data = linear(2000)
    data.loc[0, "y"] = 50

    cv = penreg.fit("y ~ .", data).cv()

    new = linear(2000, seed=1)
    assert cv.at("1se").n_features > 0
    assert cv.assess(new, lam="1se")["r2"] < 0.3 < 0.55 < cv.assess(new)["r2"]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array])
def test_a_value_that_decides_the_choice_is_named(storage):
    data = linear(500)
    data.loc[7, "x1"] = -999
    path = penreg.fit_xy(storage(data.drop(columns="y").to_numpy()), data["y"])

    with pytest.warns(penreg.PenregWarning, match="Row 7 decides.*'x1'"):
        path.cv()


def test_the_column_is_named_before_its_interactions_and_only_once():
    data = linear(500).set_axis(range(100, 600))
    data.loc[107, ["x1", "x5"]] = [-999, 99999]
    path = penreg.fit(
        "y ~ (x0 + x1 + x2)^2 + x5", data, penalty_factor={"x5": np.inf}, n_lambdas=20
    )

    with pytest.warns(penreg.PenregWarning, match="Row 107 decides.*'x1' ") as warned:
        path.cv().validate()
    assert len(warned) == 1


def test_a_value_that_overflows_every_model_is_named():
    data = linear(500)
    data["y"] = np.random.default_rng(1).poisson(np.exp(data["y"] / 2))
    data.loc[7, "x0"] = 99999

    with pytest.raises(penreg.PenregError, match="extreme values, as in 'x0'"):
        penreg.fit("y ~ .", data, family="poisson").cv()


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_one_case_in_a_million_is_scored_by_its_deviance(family):
    rng = np.random.default_rng(0)
    data = linear(300).drop(columns="y")
    people = rng.integers(1e6, 1e7, len(data))
    data["ill"] = rng.binomial(people, 1e-6 * np.exp(data["x0"] / 2))
    data["well"] = people - data["ill"]

    cv = penreg.fit("cbind(ill, well) ~ .", data, family=family).cv()

    assert "x0" in cv.selected
    expected = people * pd.DataFrame(cv.predict(data)).iloc[:, 0]
    halves = xlogy(data["ill"], data["ill"] / expected)
    halves += xlogy(data["well"], data["well"] / (people - expected))
    assert cv.assess(data)["deviance"] == pytest.approx(2 * halves.sum() / people.sum(), rel=1e-5)


@pytest.mark.parametrize("n_codes", [1, 3])
def test_a_harmless_far_value_in_the_same_fold_is_not_blamed(n_codes):
    data = linear(500)
    data.loc[[7, 17, 27][:n_codes], "x1"] = -999
    data.loc[37, "x2"] = 300
    path = penreg.fit("y ~ x2 + x0 + x1", data)

    with pytest.warns(penreg.PenregWarning, match="Row [12]?7 decides.*'x1'"):
        path.cv(np.arange(500) % 10)


def test_a_frequency_table_gets_a_warning_and_its_other_forms_none():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(2, size=(4000, 4)), columns=list("abcd"))
    rows["y"] = rng.logistic(size=4000) < rows["a"] - 1
    table = rows.value_counts().reset_index(name="w")
    path = penreg.fit("y ~ .", table, family="binomial", weights="w")

    for call in (
        path.cv,
        path.inference,
        lambda: path.at(fdr=0.1),
        lambda: path.stability(10, n_features=1),
    ):
        with pytest.warns(penreg.PenregWarning, match="look like a frequency table"):
            call()
    assert path.inference(cov="model").to_frame().loc["a", "p_value"] < 1e-20
    with pytest.warns(penreg.PenregWarning, match="look like a frequency table"):
        penreg.fit("y ~ a + b", table, family="binomial", weights="w").cv()
    patterns = table.groupby(list("abcd")).ngroup()
    assert "a" in path.cv(groups=patterns).selected
    assert path.at(fdr=0.1, groups=patterns).lam > 0
    weighted = rows.assign(w=rng.integers(1, 10, 4000))
    assert penreg.fit("y ~ .", weighted, family="binomial", weights="w").cv().selected == ["a"]
