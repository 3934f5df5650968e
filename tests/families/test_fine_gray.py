"""Competing risks."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle_ranks import uncensored_before
from problems import WIDE_OPTIONS, certified, simulated
from reference.ranks import DATA, NEW, R

import penreg
from penreg import PenregError, Surv

KINDS = ["censored", "relapse", "death"]
TEXT = DATA.assign(status=np.take(KINDS, DATA.status.astype(int)))
X = DATA[["a", "b", "c"]]
EXACT = {"lambdas": [0.02], "tol": 1e-10}


def fit(data=DATA, cause=1, time="month", right="a + b + c", **options):
    return penreg.fit(f"Surv({time}, status, cause={cause!r}) ~ {right}", data, **options)


@pytest.mark.parametrize(
    "case, time, ties", [("untied", "time", "efron"), ("breslow", "month", "breslow")]
)
def test_lambda_0_is_crr_and_predicts_its_incidence(case, time, ties):
    model, expected = fit(time=time, ties=ties).at(0), R["fine_gray"][case]
    incidence = model.predict(NEW, type="incidence")

    assert_allclose(model.coef(), expected["coef"], atol=1e-8)
    assert_allclose(incidence.columns, expected["times"])
    assert_allclose(incidence, expected["incidence"], atol=1e-8)


@pytest.mark.parametrize(
    "case, right", [("efron", "a + b + c"), ("strata", "a + b + c + offset(o) + strata(g)")]
)
def test_lambda_0_is_coxph_on_the_rows_that_finegray_expands(case, right):
    assert_allclose(fit(right=right).coef(0), R["fine_gray"][case], atol=1e-8)


@pytest.mark.parametrize("options", WIDE_OPTIONS)
def test_a_path_on_wide_data_is_optimal(options):
    certified(simulated("finegray", 60, 300, **options), n_lambdas=8)


def test_a_concave_path_is_stationary():
    certified(simulated("finegray", 120, 20, penalty=("mcp", 3)), n_lambdas=20)


def test_without_a_competing_event_it_is_cox():
    data = DATA.assign(status=DATA.status % 2)
    model = fit(data, **EXACT).at(0.02)
    cox = penreg.fit("Surv(month, status) ~ a + b + c", data, **EXACT).at(0.02)

    assert_allclose(model.predict(NEW, type="incidence"), 1 - cox.predict(NEW, type="survival"))


def test_whole_weights_are_repeated_rows_in_the_censoring_curve_too():
    repeated = DATA.loc[DATA.index.repeat(DATA.w)]
    weighted = fit(weights="w", ties="breslow", **EXACT)

    assert_allclose(weighted.coef(), fit(repeated, ties="breslow", **EXACT).coef(), atol=1e-8)


def deviance(data, coef):
    """Return twice the negative log of the weighted partial likelihood, for times without ties."""
    times, status = data.time.to_numpy(), data.status.to_numpy()
    eta = data[coef.index].to_numpy() @ coef.to_numpy()
    curve = uncensored_before(times, status, np.ones(len(data)))
    at_risk = np.where(times >= times[:, None], 1, (status == 2) * curve[:, None] / curve)
    return 2 * (np.log(at_risk @ np.exp(eta)) - eta)[status == 1].sum()


def test_each_fold_learns_its_own_censoring_curve():
    cv = fit(time="time", **EXACT).cv(3)

    for fold, held_out in DATA.groupby(cv.folds):
        rest = DATA.drop(held_out.index)
        model = fit(rest, time="time", **EXACT).at(0.02)
        assert_allclose(cv.out_of_fold(0.02)[held_out.index], model.predict(held_out), rtol=1e-7)
        added = deviance(DATA, model.coef()) - deviance(rest, model.coef())
        assert cv.scores[fold][0] == pytest.approx(added / len(held_out))
    assert pd.crosstab(cv.folds, DATA.status).apply(np.ptp).max() <= 1


def test_concordance_keeps_a_competing_event_comparable():
    model = fit(time="time").at(0.02)
    eta, times = model.predict(DATA).to_numpy(), DATA.time.to_numpy()
    is_later = (times > times[:, None]) | (DATA.status == 2).to_numpy()
    is_pair = is_later & (DATA.status == 1).to_numpy()[:, None]

    expected = (np.sign(eta[:, None] - eta)[is_pair].mean() + 1) / 2
    assert model.assess(DATA)["concordance"] == pytest.approx(expected)


def test_a_status_may_be_text_or_a_category_in_either_interface():
    expected = fit(**EXACT).at(0.02)
    category = pd.Categorical(TEXT.status.replace("censored", "well"), ["well", "relapse", "death"])
    paths = [
        fit(TEXT, "relapse", **EXACT),
        fit(DATA.assign(status=category), "relapse", **EXACT),
        penreg.fit_xy(X, Surv(DATA.month, DATA.status, cause=1), **EXACT),
        penreg.fit_xy(X, Surv(DATA.month, TEXT.status, cause="relapse"), **EXACT),
        penreg.fit_xy(X, Surv(DATA.month, category, cause="relapse"), **EXACT),
    ]

    for path in paths:
        assert_allclose(path.coef(0.02), expected.coef())
    assert "with status 'death'" in str(paths[0].summary())


def test_censoring_stays_the_first_level_when_no_row_is_censored(tmp_path):
    events = DATA.status > 0
    category = TEXT.assign(status=pd.Categorical(TEXT.status, KINDS))
    model = fit(category[events], "relapse", **EXACT).at(0.02)
    with pytest.warns(penreg.PenregWarning, match=r"status 0.*factor\(status, levels=0:2\)"):
        expected = fit(DATA[events], **EXACT).at(0.02)
    model.save(tmp_path / "model.json")
    loaded = penreg.load(tmp_path / "model.json")

    assert_allclose(model.coef(), expected.coef())
    for rows in (events, slice(None)):
        assert_allclose(loaded.assess(TEXT[rows]).measures, expected.assess(DATA[rows]).measures)


def test_a_first_level_that_only_the_alphabet_has_chosen_is_named():
    with pytest.warns(penreg.PenregWarning, match="'death'.* is taken for censoring"):
        fit(TEXT.replace("censored", "well"), "relapse")


@pytest.mark.parametrize("data", [DATA, TEXT, DATA.assign(status=DATA.status + 1)])
def test_three_statuses_without_a_cause_are_explained(data):
    message = r"competing risks.*Fine-Gray.*Surv\(time, status, cause="
    with pytest.raises(PenregError, match=message):
        penreg.fit("Surv(month, status) ~ a", data)
    with pytest.raises(PenregError, match=message):
        penreg.fit_xy(X, Surv(data.month, data.status))


@pytest.mark.parametrize("call, message", [
    (lambda: fit(cause=3), "cause=3.* not a status.*1, 2"),
    (lambda: fit(TEXT, "relaps"), "Did you mean 'relapse'"),
    (lambda: fit(cause=0), "means censored"),
    (lambda: fit(TEXT.replace("censored", "none"), "relapse"), r"levels=c\('none', 'death'"),
    (lambda: fit(TEXT.replace("censored", "well"), "death"), "means censored"),
    (lambda: fit(DATA.assign(status=np.r_[0.5, DATA.status[1:]])), "no code in row 0"),
    (lambda: fit(DATA.assign(month=np.r_[-1, DATA.month[1:]])), "negative time in row 0"),
    (lambda: fit(time="month - 1, month"), "without late entry"),
    (lambda: fit(family="poisson"), "Surv response"),
    (lambda: penreg.fit("Surv(month, status, cause=g) ~ a", DATA), "one value of the status"),
    (lambda: penreg.fit("Surv(month, case) ~ a", DATA, family="finegray"), "needs the cause"),
    (lambda: Surv(DATA.month, DATA.status, cause=[1, 2]), "one value of the status"),
    (lambda: fit().at(0.1).predict(NEW, type="survival"), "'incidence'"),
    (lambda: fit().at(0.1).assess(DATA.assign(status=np.r_[3, DATA.status[1:]])), "in row 0"),
    (lambda: fit(dd.from_pandas(TEXT, npartitions=2), "relapse"), "not supported on tall Dask"),
])  # fmt: skip
def test_what_cannot_work_is_refused_with_a_remedy(call, message):
    with pytest.raises(PenregError, match=message):
        call()


def test_each_lambda_has_its_own_incidence_which_ends_with_the_follow_up():
    path = fit(n_lambdas=3)
    together = path.predict(NEW, type="incidence", times=[0, 6, 1000])

    for lam in path.lambdas:
        alone = path.predict(NEW, lam, type="incidence", times=[0, 6, 1000])
        assert_allclose(together[lam], alone)
        assert (alone[0] == 0).all() and alone[1000].isna().all()


def test_a_level_with_only_competing_events_is_separation():
    # Those rows leave before the first event, so only by staying at risk are they compared.
    is_early = (DATA.status == 2) & (DATA.index % 4 == 0)
    data = DATA.assign(c=is_early, month=DATA.month.mask(is_early, 0.5))

    with pytest.raises(PenregError, match="separation"):
        fit(data).at(0)
