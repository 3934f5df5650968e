import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penreg

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": rng.normal(size=60),
        "t": rng.exponential(size=60),
        "k": rng.poisson(2, size=60),
        "s": rng.integers(2, size=60),
        "g": rng.choice(list("uvw"), size=60),
    }
)
MEANS = [
    ("y ~ 1", {}, DATA.y.mean()),
    ("y ~ 1", {"alpha": 0, "weights": "t"}, np.average(DATA.y, weights=DATA.t)),
    ("y ~ 1", {"group": True, "adaptive": True, "relax": True}, DATA.y.mean()),
    ("y ~ 0 + offset(t)", {}, DATA.t),
    ("s ~ 1", {"family": "binomial"}, DATA.s.mean()),
    ("k ~ offset(log(t))", {"family": "poisson"}, DATA.t * DATA.k.sum() / DATA.t.sum()),
    ("t ~ 1", {"family": "gamma"}, DATA.t.mean()),
    ("g ~ 1", {"family": "multinomial"}, pd.get_dummies(DATA.g).mean()),
    ("cbind(y, t) ~ 1", {"family": "mgaussian"}, DATA[["y", "t"]].mean()),
    ("Surv(t, s) ~ 1", {}, 1.0),
]


@pytest.mark.parametrize(("formula", "options", "mean"), MEANS)
def test_a_model_without_predictors_predicts_the_mean(formula, options, mean, tmp_path):
    path = penreg.fit(formula, DATA, **options)
    path.at(criterion="ebic").save(tmp_path / "model.json")

    assert path.lambdas.tolist() == [0]
    assert "Columns: 0" in " ".join(str(path.summary()).split())
    for result in (path.at(0), path.at(3), path.cv(), penreg.load(tmp_path / "model.json")):
        predicted = result.predict(DATA)
        assert_allclose(predicted, np.broadcast_to(mean, predicted.shape), rtol=1e-7)


def test_its_held_out_error_is_that_of_the_other_rows_mean():
    others = (DATA.y.sum() - DATA.y) / (len(DATA) - 1)

    cv = penreg.fit("y ~ 1", DATA).cv("loo")

    assert cv.table["mean"].item() == pytest.approx(np.mean((DATA.y - others) ** 2))


def test_its_survival_is_the_nelson_aalen_estimate():
    by_time = DATA.sort_values("t")
    hazard = (by_time.s / np.arange(len(DATA), 0, -1))[by_time.t <= 1].sum()

    survival = penreg.fit("Surv(t, s) ~ 1", DATA).predict(DATA, 0, type="survival", times=[1])

    assert_allclose(survival, np.exp(-hazard))


def test_it_takes_a_dask_frame():
    frame = dd.from_pandas(DATA, npartitions=2)

    assert_allclose(penreg.fit("y ~ 1", frame).cv().predict(frame), DATA.y.mean())


def test_what_needs_predictors_is_refused():
    path = penreg.fit("y ~ 1", DATA)

    for method in (path.plot_path, path.inference, path.cv().plot, path.cv().plot_path):
        with pytest.raises(penreg.PenregError, match="needs predictors"):
            method()
