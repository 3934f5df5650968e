"""What `fit` and `fit_xy` say about data with gaps, and how their results describe themselves."""

import dataclasses
import inspect
import pydoc
import subprocess
import sys
import tomllib
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import penreg
from penreg import PenregError, PenregWarning
from penreg.inputs.options import Options, PenaltyOptions

STORAGES = {"memory": lambda frame: frame, "dask": lambda frame: dd.from_pandas(frame, 2)}


@pytest.fixture
def data():
    return penreg.datasets.prostate()


@pytest.fixture
def large():
    """Enough entries that the first attempt at a fit does not scan for gaps."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(30_000, 10))).add_prefix("x")
    return frame.assign(y=1.0 * (frame.x0 + rng.normal(size=len(frame)) > 0))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_bad_response_in_a_row_that_is_dropped_is_no_error(large, storage, family):
    large.loc[7, ["x3", "y"]] = np.nan, -99
    options = {"family": family, "lambdas": [0.01], "tol": 1e-8}
    with pytest.warns(PenregWarning, match="Dropped 1 of 30,000") as caught:
        path = penreg.fit("y ~ .", STORAGES[storage](large), **options)
    assert len(caught) == 1
    expected = penreg.fit("y ~ .", large.drop(index=7), **options)
    np.testing.assert_allclose(path.coef(), expected.coef(), atol=1e-7)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("gappy", ["y", "x3"])
def test_a_fit_that_fails_warns_once_of_dropped_rows(large, storage, gappy):
    large.loc[7, gappy], large["x5"] = np.nan, 1e200 * large.x5
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(PenregError, match="'x5' is too large") as raised:
            penreg.fit("y ~ .", STORAGES[storage](large))
    assert [each.category for each in caught].count(PenregWarning) == 1
    assert raised.type is PenregError


def test_a_gap_in_an_array_raises_the_public_error(data):
    with pytest.raises(PenregError, match="'age' is missing") as raised:
        penreg.fit_xy(data[["age"]].mask(data[["age"]] > 78), data.lpsa)
    assert raised.type is PenregError


def test_a_cox_summary_claims_no_intercept(data):
    facts = dict(penreg.fit("Surv(age, svi) ~ lcavol", data).summary(0.02).facts)
    assert facts["Columns"] == "1, no intercept"
    assert facts["Selected"] == "1, with 1 degree of freedom"


def test_one_column_and_one_lambda_are_singular(data):
    assert repr(penreg.fit("svi ~ age", data, lambdas=0.5)).endswith("1 column, 1 lambda of 0.5>")


def test_the_model_at_lambda_0_is_called_unpenalized(data):
    assert penreg.fit("lpsa ~ age", data).summary(0).title == "Unpenalized model"


def test_the_call_reads_the_same_however_alpha_is_typed(data):
    facts = [penreg.fit("lpsa ~ age", data, **how).summary().facts for how in ({}, {"alpha": 1})]
    assert facts[0] == facts[1]


def test_cross_validation_selects_and_assesses_as_its_models_do(data):
    cv = penreg.fit("lpsa ~ . - train", data).cv()
    assert cv.selected == cv.at("1se").selected != cv.at("min").selected
    assert str(cv.assess(data)) == str(cv.at("1se").assess(data))
    assert str(cv.assess(data, lam="min")) == str(cv.at("min").assess(data))


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert penreg.__version__ == project["version"]


def test_without_scikit_learn_the_attribute_is_absent_and_names_the_extra():
    script = (
        "import sys, penreg; sys.modules['sklearn'] = None;"
        "print(hasattr(penreg, 'sklearn')); penreg.sklearn"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.strip() == "False" and '".[sklearn]"' in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("function", [penreg.fit, penreg.fit_xy])
def test_every_option_shows_in_the_signature_and_is_described(function):
    parameters = inspect.signature(function).parameters
    for option in dataclasses.fields(Options):
        assert parameters[option.name].default == option.default
        assert parameters[option.name].kind is inspect.Parameter.KEYWORD_ONLY
        assert f"{option.name}:" in penreg.fit.__doc__ or f"`{option.name}`" in penreg.fit.__doc__
    assert "alpha: float = 1.0" in pydoc.render_doc(function)


def test_the_data_may_be_named_and_options_must_be():
    data = {"y": [0, 1, 3], "x": [1, 2, 3]}
    assert penreg.fit(data=data, formula="y ~ x").alpha == 1
    for arguments in [("y ~ x",), ("y ~ x", data, 0.5)]:
        with pytest.raises(TypeError, match=r"fit\(\) takes formula and data"):
            penreg.fit(*arguments)


def test_the_estimators_take_every_option_of_the_penalty_without_being_dataclasses():
    estimator = penreg.sklearn.PenalizedRegressor()
    assert estimator.get_params().items() >= vars(PenaltyOptions()).items()
    assert not dataclasses.is_dataclass(estimator)


def test_a_formula_on_several_lines_is_shown_on_one():
    path = penreg.fit("lpsa ~ lcavol\n    + svi\n", penreg.datasets.prostate())
    assert "fit('lpsa ~ lcavol + svi'," in str(path.summary())


def test_a_new_row_is_told_every_column_that_it_lacks():
    model = penreg.fit("lpsa ~ . - train", penreg.datasets.prostate()).at(0)
    with pytest.raises(penreg.PenregError, match="needs the columns 'lcavol', .*'pgg45', which"):
        model.predict({"age": 60})
