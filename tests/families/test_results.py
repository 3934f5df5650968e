"""Every family, and the example in the docs, goes through everything that a result offers."""

import pickle
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import FAMILIES, columns, has_many_outputs, over_families, response, simulated
from reference.adapter import family_arguments, sets_of, y_of
from scipy.optimize import brentq

import penreg
from penreg.families import BY_NAME

EXTENDING = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
EXAMPLE = "the example"
X = columns(200, 6)
SIGNALS = {"x0", "x1"}


def example_in_the_docs():
    """Run the definition of the example's class, in a module where pickle can find it."""
    code = re.search(r"## Adding a family.*?```python\n(.*?)\n\n\ndata =", EXTENDING, re.DOTALL)
    module = sys.modules["documented_family"] = ModuleType("documented_family")
    exec(code[1], vars(module))
    return module.PseudoHuber


PseudoHuber = example_in_the_docs()


@dataclass(frozen=True)
class Capped(PseudoHuber):
    """A family with parameters of several types, one of which shows in its predictions."""

    cap: float = np.inf
    floor: float | None = None
    labels: tuple[str, ...] = ()

    name = "capped"

    def mean(self, eta):
        return np.clip(eta, self.floor, self.cap)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for family in (PseudoHuber, Capped):
        monkeypatch.setitem(BY_NAME, family.name, family)


def y_for(family):
    if family == EXAMPLE:
        return response("gaussian", X) + 30 * (np.arange(len(X)) % 25 == 0)
    return y_of(simulated(family, X=X))


def sets_for(family):
    return {} if family == EXAMPLE else sets_of(simulated(family, X=X))


def fitted(family):
    arguments = {"family": PseudoHuber.name} if family == EXAMPLE else family_arguments(family)
    return penreg.fit_xy(X, y_for(family), n_lambdas=25, **arguments, **sets_for(family))


@pytest.fixture(params=[*FAMILIES, EXAMPLE])
def name(request):
    return request.param


def test_every_registered_family_is_tested():
    assert BY_NAME.keys() - {PseudoHuber.name, Capped.name} <= set(FAMILIES)


def test_a_path_starts_at_the_null_model(name):
    table = fitted(name).table

    assert table["nonzero"][0] == 0 and table["nonzero"][1] > 0
    assert table["deviance_explained"][0] == 0
    assert table["deviance_explained"].is_monotonic_increasing


def test_the_null_model_is_solved_where_the_start_is_only_a_guess():
    y, path = y_for(EXAMPLE), fitted(EXAMPLE)
    location = brentq(lambda m: np.sum((y - m) / np.hypot(1, y - m)), y.min(), y.max())

    assert abs(location - y.mean()) > 0.5
    assert path.coef(path.lambdas[0])["Intercept"] == pytest.approx(location)


def test_each_way_of_choosing_finds_the_signal(name):
    path = fitted(name)
    for measure in path._description.family.measures:
        assert set(path.cv(4, measure=measure).at("min").selected) >= SIGNALS
    for criterion in path.criteria().columns.drop(["lambda", "df"]):
        assert set(path.at(criterion=criterion).selected) >= SIGNALS
    assert set(path.stability(10, n_features=3).selected) >= SIGNALS
    assert set(path.at(n_features=3, gamma=0).selected) >= SIGNALS


def test_inference_finds_the_signal_or_is_refused_by_name(name):
    if has_many_outputs(name):
        with pytest.raises(penreg.PenregError, match="several outputs"):
            fitted(name).inference()
        return
    table = fitted(name).inference().to_frame()

    assert table.loc["x0", "lower"] > 0 > table.loc["x1", "upper"]
    assert (table["se"].dropna() > 0).all()


def test_every_summary_names_the_family(name):
    path = fitted(name)
    cv = path.cv(4)
    assessment = cv.assess(X, y_for(name), **sets_for(name))

    for result in (path, cv, cv.at(), assessment, path.stability(10, n_features=3)):
        assert path._description.family.label in str(result.summary())
    assert np.isfinite(assessment.measures).all()


def test_stored_results_predict_the_same(name, tmp_path):
    cv = fitted(name).cv(4)
    model = cv.at()
    model.save(tmp_path / "model.json")
    copies = [
        penreg.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(model)),
        pickle.loads(pickle.dumps(cv)).at(),
        pickle.loads(pickle.dumps(cv.path)).at(model.lam),
    ]

    for copy in copies:
        assert copy._description.family.label == model._description.family.label
        for type in model._prediction_types():
            expected = pd.DataFrame(model.predict(X, type=type, **sets_for(name)))
            pd.testing.assert_frame_equal(
                pd.DataFrame(copy.predict(X, type=type, **sets_for(name))), expected
            )


@over_families([Capped(), Capped(2), Capped(np.float32(2.5), -1.0, ("low", "high"))])
def test_a_registered_family_keeps_its_parameters(family, tmp_path):
    model = penreg.fit_xy(X, y_for(EXAMPLE), family=family).at(0.01)
    model.save(tmp_path / "model.json")
    loaded = penreg.load(tmp_path / "model.json")

    assert loaded._description.family == family
    assert_allclose(loaded.predict(X), family.mean(model.predict(X, type="link")))


def test_a_saved_parameter_of_the_wrong_type_is_refused(tmp_path):
    file = tmp_path / "model.json"
    penreg.fit_xy(X, y_for(EXAMPLE), family=Capped(2)).at(0.01).save(file)
    file.write_text(file.read_text().replace('"cap": 2.0', '"cap": "2"'))

    with pytest.raises(penreg.PenregError, match="'family.cap'"):
        penreg.load(file)
