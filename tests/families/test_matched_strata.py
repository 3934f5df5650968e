"""A Cox model on pairs has the likelihood of a conditional logistic regression."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penreg
from penreg.families import Cox
from penreg.solver.newton.loop import Newton


def paired(seed, n_rows, n_columns):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    terms = " + ".join(data.columns) + " + strata(pair)"
    time = rng.exponential(np.exp(-data["x0"] - data["x2"] / 2))
    end = rng.uniform(0, 2, n_rows)
    data = data.assign(time=np.minimum(time, end), event=time < end, pair=np.arange(n_rows) // 2)
    is_first = data["time"] == data.groupby("pair")["time"].transform("min")
    return data.assign(case=is_first & data["event"]), terms


def test_random_folds_keep_pairs_whole_and_own_folds_need_not():
    data, terms = paired(0, 100, 3)
    path = penreg.fit(f"Surv(time, event) ~ {terms}", data)

    assert path.cv().folds.groupby(data["pair"]).nunique().max() == 1
    by_row = np.arange(len(data)) % 5
    assert path.cv(by_row).folds.groupby(data["pair"]).nunique().min() == 2
    assert path.cv(groups=np.arange(len(data))).folds.groupby(data["pair"]).nunique().max() == 2


def test_inference_takes_the_pairs_for_independent_and_not_their_rows():
    data, terms = paired(0, 400, 3)
    text = str(penreg.fit(f"Surv(time, event) ~ {terms}", data).inference().summary())

    assert "the matched sets are independent" in " ".join(text.split())


def test_only_events_with_a_rival_are_informative():
    data, terms = paired(0, 100, 3)
    outcome = penreg.fit(f"Surv(time, event) ~ {terms}", data)._posed.outcome

    assert Cox().informative_rows(outcome) == data["case"].sum() < data["event"].sum()


def test_pairs_take_as_few_steps_as_matched_sets(monkeypatch):
    data, terms = paired(1, 400, 50)
    steps = []
    step = Newton._step
    monkeypatch.setattr(Newton, "_step", lambda *given: steps.append(1) or step(*given))

    sets = penreg.fit(f"case ~ {terms}", data, family="binomial")
    n_for_sets = len(steps)
    pairs = penreg.fit(f"Surv(time, event) ~ {terms}", data, lambdas=sets.lambdas)

    assert_allclose(pairs.coef(), sets.coef(), rtol=0.02, atol=0.01)
    assert len(steps) - n_for_sets < 2 * n_for_sets


@pytest.mark.parametrize("n_events", [6, 8])
def test_a_few_events_all_among_the_exposed_are_no_clearer_than_a_sign_test(n_events):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(100, 2)), columns=["age", "weight"])
    data = data.assign(exposed=np.tile([1, 0], 50), pair=np.arange(100) // 2)
    data["event"] = data["exposed"] * (data["pair"] < n_events)
    data["time"] = np.where(data["event"], rng.uniform(0, 5, 100), 5)
    path = penreg.fit("Surv(time, event) ~ exposed + age + weight + strata(pair)", data)

    row = path.inference().to_frame().loc["exposed"]

    assert row["p_value"] > 0.5**n_events
    # Firth's estimate adds half an event to each side.
    assert row["estimate"] == pytest.approx(np.log(2 * n_events + 1), abs=0.6)


@pytest.mark.parametrize(("size", "n_small"), [(2, 50), (1, 260)])
def test_one_large_stratum_among_small_ones_is_dealt_by_row(size, n_small):
    data, terms = paired(0, 300, 3)
    data["pair"] = np.minimum(data.index // size, n_small)

    folds = penreg.fit(f"Surv(time, event) ~ {terms}", data).cv().folds

    assert folds.value_counts().max() == 30


def test_pairs_stay_whole_in_many_imputed_frames():
    data, terms = paired(0, 60, 3)
    frames = [data.assign(x1=data["x1"] + k * (data.index < 5)) for k in range(8)]

    folds = penreg.fit(f"Surv(time, event) ~ {terms}", frames, n_lambdas=5).cv().folds

    assert folds.groupby(data["pair"]).nunique().max() == 1
