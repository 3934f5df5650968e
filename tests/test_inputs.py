"""Bad input gets a PenregError that says what is wrong."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from problems import simulated
from scipy import sparse
from sklearn.model_selection import GroupKFold

from penreg import PenregError, Surv, fit_xy

PROBLEM = simulated("gaussian", 60, 3)
X, y = PROBLEM.X, PROBLEM.y
event, time, row = (y > 0) * 1, np.exp(-y), np.arange(60)


def with_entry(values, at, value):
    changed = np.array(values, dtype=float)
    changed[at] = value
    return changed


BAD_FITS = {
    "'x1' is missing .* in row 3": {"X": with_entry(X, (3, 1), np.nan)},
    "'x1' is infinite in row 3": {"X": sparse.csr_array(with_entry(X, (3, 1), np.inf))},
    "'x0' is too large": {"X": X * 1e200},
    "No predictor varies": {"X": np.ones((60, 2))},
    "X has no rows": {"X": X[:0], "y": y[:0]},
    "X has no columns": {"X": X[:, :0]},
    "reshape": {"X": X[:, 0]},
    "not numbers: 'g'": {"X": pd.DataFrame({"a": y, "g": "text"})},
    "different indexes": {"X": pd.DataFrame(X), "y": pd.Series(y)[::-1]},
    "y has 59 rows, but the data has 60": {"y": y[1:]},
    "missing or infinite in row 3": {"y": with_entry(y, 3, np.nan)},
    "is constant": {"y": np.ones(60)},
    "too small to square": {"y": y * 1e-200},
    "real values": {"y": y + 1j},
    "family='mgaussian'": {"y": X},
    "holds 'a', 'b'.*'binomial'": {"y": ["a", "b"] * 30},
    "only one class": {"y": ["a"] * 60, "family": "binomial"},
    "3 different values": {"y": row % 3, "family": "binomial"},
    "several ways": {"y": ["no", "yes", "Yes "] * 20, "family": "binomial"},
    "negative count in row 0": {"y": np.c_[row - 1, row], "family": "binomial"},
    "separation": {"y": X[:, 0] > 0, "family": "binomial", "lambdas": [0]},
    "60 different values in 60 rows": {"family": "multinomial"},
    "negative in rows 0, 1": {"y": row - 2, "family": "poisson"},
    "give its log": {"y": row, "family": "poisson", "offset": 365.0 * row},
    "not positive in row 0": {"y": row, "family": "gamma"},
    "log link cannot give": {"y": -time, "family": sm.families.Gaussian(sm.families.links.Log())},
    "Logistic regression is 'binomial'": {"family": "logistic"},
    "allow for overdispersion": {"family": "quasipoisson"},
    "needs a survival response": {"family": "cox"},
    "no events": {"y": Surv(time, 0 * event)},
    "negative time in row 0": {"y": Surv(row - 1, event)},
    "does not stop after its start": {"y": Surv(time, time / 2, event)},
    "put it last": {"y": Surv(event, time)},
    "status as 0/1": {"y": Surv(time, np.where(event, "dead", "alive"))},
    "use fewer strata": {"y": Surv(time, event, strata=row)},
    "weights is negative in row 0": {"weights": row - 1},
    "Every row has weight 0": {"weights": 0 * row},
    "offset has 3 columns": {"offset": X},
    "lambdas must be finite and 0 or more": {"lambdas": [1, -1]},
    "lasso share": {"alpha": 10},
    "penalty_factor has 2 values": {"penalty_factor": [1, 2]},
    "Did you mean 'x1'": {"penalty_factor": {"X1": 0}},
    "lower must be 0 or less": {"lower": 1},
    "not supported on a group": {"group": [0, 0, 1], "lower": 0},
    "adaptive=True is not supported": {"adaptive": True, "alpha": 0},
    "ridge .* keeps every feature": {"alpha": 0, "max_features": 2},
}
BAD_CVS = {
    "whole number of at least 2": {"folds": 1},
    "there are 60 rows": {"folds": 61},
    "there are 3 groups": {"groups": row % 3},
    "folds has 2 rows": {"folds": [1, 2]},
    "at least 2 folds": {"folds": np.ones(60)},
    "missing in row 3": {"folds": with_entry(row % 2, 3, np.nan)},
    "not a column": {"groups": "site"},
    "splitter .* cannot split": {"folds": GroupKFold(3)},
    "pairs of training and held-out": {"folds": [([0, 1], [99])]},
    "both trained on and held out": {"folds": [(row, row[:5])] * 2},
    "repeats needs a number": {"folds": row % 2, "repeats": 2},
    "seed must be": {"seed": -1},
    "'auc' is not available": {"measure": "auc"},
    "alphas is empty": {"alphas": []},
    "n_jobs must be": {"n_jobs": 0},
}
BAD_CHOICES = {
    "none was given": {},
    "lam and df were given": {"lam": 1, "df": 2},
    r"use cv\(\)": {"lam": "min"},
    "cannot be 2.5": {"df": 2.5},
    "fraction must be a number from 0 to 1": {"fraction": 2},
    "criterion must be one of": {"criterion": "cp"},
}


@pytest.mark.parametrize("words", BAD_FITS)
def test_bad_fit(words):
    with pytest.raises(PenregError, match=words):
        fit_xy(**{"X": X, "y": y} | BAD_FITS[words])


@pytest.mark.parametrize("words", BAD_CVS)
def test_bad_cross_validation(words):
    with pytest.raises(PenregError, match=words):
        fit_xy(X, y).cv(**BAD_CVS[words])


@pytest.mark.parametrize("words", BAD_CHOICES)
def test_bad_choice_of_model(words):
    with pytest.raises(PenregError, match=words):
        fit_xy(X, y).at(**BAD_CHOICES[words])


def test_folds_that_lack_a_class_name_it_or_the_fold():
    with pytest.raises(PenregError, match="class 'rare' has only one row"):
        fit_xy(X, np.where(row == 0, "rare", row % 2), family="multinomial").cv()
    with pytest.raises(PenregError, match="Without fold 0: The response 'sick' has only one class"):
        fit_xy(X, pd.Series(event, name="sick"), family="binomial").cv(event)


def test_bad_new_rows():
    model = fit_xy(X, event, family="binomial").at(0.1)

    for call, words in [
        (lambda: model.predict(X[:, :2]), "new has 2 columns"),
        (lambda: model.predict(with_entry(X, (3, 1), np.inf)), "'x1' is infinite in row 3"),
        (lambda: model.predict(X, offset=y), "without an offset"),
        (lambda: model.predict(X, type="survival"), "type must be one of"),
        (lambda: model.assess(X), "needs the response"),
        (lambda: model.assess(X, event + 1), "class that the model has not seen"),
    ]:
        with pytest.raises(PenregError, match=words):
            call()
