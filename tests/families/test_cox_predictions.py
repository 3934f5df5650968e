"""The scale of a Cox model's risks, the end of its curves, and times that are tied by rounding."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import penreg

TESTS = Path(__file__).parents[1]
FROM_R = json.loads((TESTS / "reference" / "coxph.json").read_text())
DATA = pd.DataFrame(FROM_R["data"])
STRATIFIED = "Surv(time, status) ~ year + treated + strata(g)"


@pytest.mark.parametrize("fit", FROM_R["fits"], ids=lambda f: f"{f['formula']} {f['weighted']}")
def test_coefficients_risks_and_concordance_are_those_of_coxph(fit):
    weights = "w" if fit["weighted"] else None
    path = penreg.fit(fit["formula"], DATA, weights=weights, lambdas=[0.1, 0])
    model = path.at(0)

    assert_allclose(model.coef(), fit["coef"], rtol=1e-7)
    assert_allclose(model.predict(DATA, type="link"), fit["link"], atol=1e-6)
    assert_allclose(model.predict(DATA), np.exp(fit["link"]), rtol=1e-6)
    assert_allclose(path.predict(DATA)[0], np.exp(fit["link"]), rtol=1e-6)
    concordance = model.assess(DATA, weights=weights)["concordance"]
    assert concordance == pytest.approx(fit["concordance"])


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("gamma", [1, 0.5])
def test_the_average_training_row_has_risk_one(storage, gamma):
    X = DATA[["year", "treated"]].to_numpy(float)
    path = penreg.fit_xy(storage(X), penreg.Surv(DATA.time, DATA.status), weights=DATA.w)
    average = np.average(X, axis=0, weights=DATA.w)[None]

    assert_allclose(path.predict(average, gamma=gamma), 1)
    assert_allclose(path.predict(average, 0.0123, gamma=gamma), 1)


def test_a_row_out_of_fold_gets_what_the_fit_without_its_fold_predicts():
    formula, folds = STRATIFIED + " + offset(o)", np.arange(len(DATA)) % 3
    options = {"lambdas": [0.1, 0.01], "tol": 1e-9}
    held_out = penreg.fit(formula, DATA, **options).cv(folds).out_of_fold(0.01)

    others = penreg.fit(formula, DATA[folds > 0], **options)
    assert_allclose(held_out[folds == 0], others.predict(DATA[folds == 0], 0.01), rtol=1e-6)


def test_survival_at_a_rounded_time_includes_the_events_there():
    model = penreg.fit("Surv(exit - entry, status) ~ year + treated", DATA).at(0)
    for error in (-1e-13, 0, 1e-13):
        curves = model.predict(DATA[:4], type="survival", times=np.add(FROM_R["times"], error))
        assert_allclose(curves, FROM_R["survival"], rtol=1e-6)
    steps = model.predict(DATA[:1], type="survival").columns
    assert_allclose(steps, np.unique(DATA.time[DATA.status == 1]))


@pytest.mark.parametrize("restate", [
    lambda t: t * 1e-12, lambda t: t * 1e12, lambda t: 1.7e9 + 10 * t, lambda t: np.exp(8 * t),
])  # fmt: skip
def test_distinct_times_stay_distinct_in_any_unit(restate):
    fits = [
        penreg.fit("Surv(time, status) ~ year", data, lambdas=[0])
        for data in (DATA, DATA.assign(time=restate(DATA.time)))
    ]
    assert_allclose(fits[0].coef(), fits[1].coef())


def test_an_interval_that_is_only_rounding_is_refused_if_it_ends_in_an_event():
    formula, sliver = "Surv(entry, exit, status) ~ year", DATA[:1].assign(entry=61.3)
    data = pd.concat([DATA, sliver.assign(exit=61.3 + 1e-14, status=0)], ignore_index=True)
    assert_allclose(penreg.fit(formula, data).coef(0), penreg.fit(formula, DATA).coef(0))

    data.loc[len(DATA), "status"] = 1
    with pytest.raises(penreg.PenregError, match="does not stop after its start"):
        penreg.fit(formula, data)


@pytest.mark.parametrize("stored", ["fitted", "saved", "pickled"])
def test_survival_is_unknown_beyond_the_follow_up_of_each_stratum(stored, tmp_path):
    data = DATA.assign(w=1.0)
    data.loc[0, ["g", "time", "status"]] = "v", 2.5, 0
    data.loc[1, ["g", "time", "w"]] = "v", 99, 0
    model = penreg.fit(STRATIFIED, data, weights="w").at(0.01)
    if stored == "saved":
        model.save(tmp_path / "model.json")
        model = penreg.load(tmp_path / "model.json")
    elif stored == "pickled":
        model = pickle.loads(pickle.dumps(model))
    new = {"year": [2012, 2012], "treated": [0, 0], "g": ["u", "v"]}

    curves = model.predict(new, type="survival", times=[0, 2.5 + 1e-14, 2.6, 4.1, 4.2, np.inf])
    assert curves.notna().sum(axis=1).tolist() == [4, 2]
    assert curves[0].tolist() == [1, 1]


def test_a_version_1_model_keeps_its_scale_and_its_curves_when_saved_again(tmp_path):
    model = penreg.load(TESTS / "saved" / "v1" / "xy_unnamed_cox.json")
    model.save(tmp_path / "again.json")
    X = np.full((1, len(model.coef())), 0.5)
    strata = json.loads((tmp_path / "again.json").read_text())["baseline"]["strata"]

    for one in (model, penreg.load(tmp_path / "again.json"), pickle.loads(pickle.dumps(model))):
        options = {"strata": strata and strata[:1]}
        assert_allclose(one.predict(X, type="link", **options), X @ model.coef())
        assert one.predict(X, type="survival", times=[1e9], **options).notna().all(axis=None)
