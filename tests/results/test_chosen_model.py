"""A cross-validation offers each method of its chosen model."""

import inspect

import numpy as np
import pandas as pd
import pytest

import penreg

METHODS = [
    name for name, _ in inspect.getmembers(penreg.Model, callable) if not name.startswith("_")
]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    return frame.assign(y=frame.a + 0.4 * frame.b + rng.normal(size=200) > 0)


@pytest.fixture(scope="module")
def cv(data):
    return penreg.fit("y ~ a + b", data, family="binomial").cv()


@pytest.mark.parametrize("name", sorted(set(METHODS) - {"summary", "predict"}))
def test_each_method_shows_the_arguments_of_the_models_and_lam(name):
    ours = inspect.signature(getattr(penreg.CrossValidation, name)).parameters
    assert set(ours) == {"lam", *inspect.signature(getattr(penreg.Model, name)).parameters}


@pytest.mark.parametrize("lam", [None, "min", 0.1])
def test_a_method_runs_on_the_model_at_lam(cv, data, lam, tmp_path):
    cv.save(tmp_path / "model.json", lam=lam)

    assert penreg.load(tmp_path / "model.json").lam == cv.at(lam).lam
    assert cv.assess(data, lam=lam)["deviance"] == cv.at(lam).assess(data)["deviance"]


def test_a_property_is_of_the_default_choice(cv):
    assert cv.selected == cv.at().selected


def test_glmnets_name_for_lam_is_explained(cv, data):
    with pytest.raises(penreg.PenregError, match="Here it is called 'lam'"):
        cv.assess(data, s="lambda.min")
