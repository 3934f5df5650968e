"""What a newcomer is told after a slip, or after using another package's words."""

import inspect
import pickle

import numpy as np
import pytest

import penreg
from penreg.errors import suggestion

DATA = penreg.datasets.prostate()
X, Y = DATA[["lcavol", "age"]], DATA["lpsa"]


@pytest.fixture(scope="module")
def calls():
    path = penreg.fit("lpsa ~ lcavol + age", DATA)
    cv = path.cv()
    return {
        "fit": lambda **given: penreg.fit("lpsa ~ age", DATA, **given),
        "fit_xy": lambda **given: penreg.fit_xy(X, Y, **given),
        "path.cv": path.cv,
        "path.at": path.at,
        "path.coef": path.coef,
        "path.predict": path.predict,
        "cv.at": cv.at,
        "cv.coef": cv.coef,
        "cv.predict": cv.predict,
        "model.coef": cv.at().coef,
        "model.predict": cv.at().predict,
    }


@pytest.mark.parametrize(
    ("call", "name", "hint"),
    [
        ("fit", "nfolds", "path.cv(folds=...)"),
        ("fit", "offset", "offset(log(years))"),
        ("fit", "lambda", "called 'lambdas'"),
        ("fit", "l1_ratio", "called 'alpha'"),
        ("fit", "fit_intercept", "'- 1'"),
        ("fit", "cluster", "cluster(id)"),
        ("fit", "gamma", "penreg.MCP(concavity=...)"),
        ("path.cv", "cluster", "called 'groups'"),
        ("fit", "wieghts", "Did you mean 'weights'"),
        ("fit", "exposure", "offset(log(years))"),
        ("fit_xy", "fit_intercept", "called 'intercept'"),
        ("fit_xy", "penalty.factor", "called 'penalty_factor'"),
        ("fit_xy", "sample_weight", "called 'weights'"),
        ("path.cv", "nfolds", "called 'folds'"),
        ("path.cv", "type.measure", "called 'measure'"),
        ("path.cv", "random_state", "called 'seed'"),
        ("path.cv", "alpha", "called 'alphas'"),
        ("path.cv", "family", "fit(..., family=...)"),
        ("path.at", "alpha", "path.at(lam)"),
        ("path.at", "colour", "It takes 'lam', 'n_features'"),
        ("path.coef", "s", "called 'lam'"),
        ("path.predict", "s", "called 'lam'"),
        ("path.predict", "newx", "called 'new'"),
        ("path.predict", "newoffset", "called 'offset'"),
        ("cv.at", "s", "called 'lam'"),
        ("cv.coef", "s", "called 'lam'"),
        ("cv.predict", "s", "called 'lam'"),
        ("model.coef", "s", "path.at(lam)"),
        ("model.predict", "newdata", "called 'new'"),
    ],
)
def test_an_unknown_argument_is_answered_with_ours(calls, call, name, hint):
    with pytest.raises(penreg.PenregError) as caught:
        calls[call](**{name: 1})
    assert isinstance(caught.value, TypeError)
    assert f"{call.split('.')[-1]}() has no argument {name!r}." in str(caught.value)
    assert hint in str(caught.value)


def test_the_check_leaves_signatures_warnings_and_local_functions_alone():
    def halved(values):
        return values / 2

    gappy = DATA.assign(age=DATA["age"].mask(DATA.index == 0))
    with pytest.warns(penreg.PenregWarning) as caught:
        line = inspect.currentframe().f_lineno + 1
        path = penreg.fit("lpsa ~ halved(age)", gappy)
    assert (caught[0].filename, caught[0].lineno) == (__file__, line)
    assert "halved(age)" in path.coef(0).index
    assert inspect.signature(penreg.fit).parameters["alpha"].default == 1
    assert pickle.loads(pickle.dumps(penreg.fit)) is penreg.fit


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("lgo", "log"), ("Age", "age"), ("ag", "age"), ("wieght", "weight"), ("weigth2", "weight")],
)
def test_a_slip_gets_a_suggestion(typed, meant):
    assert suggestion(typed, ["log", "age", "weight"]) == f" Did you mean {meant!r}?"


@pytest.mark.parametrize("formula", ["lpsa ~ lag(age)", "lpsa ~ income", "lpsa ~ cumsum(age)"])
def test_another_word_gets_none(formula):
    with pytest.raises(penreg.PenregError) as caught:
        penreg.fit(formula, DATA)
    assert "Did you mean" not in str(caught.value)


def test_summaries_of_a_yes_or_no_fitted_as_gaussian_mention_binomial():
    path = penreg.fit("svi ~ lcavol + age", DATA)
    for result in (path, path.cv(), path.at(0.01), penreg.fit_xy(X, np.array(Y > 2))):
        assert 'family="binomial"' in str(result.summary())
    assert "binomial" not in str(penreg.fit_xy(X, Y).summary())


def test_a_function_that_fails_on_one_row_is_quoted():
    def squeezed(values):
        return np.squeeze(np.asarray(values))[:]

    with pytest.raises(penreg.PenregError, match="On one row it fails: too many indices"):
        penreg.fit("lpsa ~ squeezed(age)", DATA)


def test_fixests_pair_of_fixed_effects_is_told_our_spelling():
    with pytest.raises(penreg.PenregError, match="For each pair of levels, write g:h"):
        penreg.fit("lpsa ~ age | svi^gleason", DATA)


def test_a_method_of_another_result_is_pointed_to():
    path = penreg.fit("lpsa ~ lcavol + age", DATA)
    cv = path.cv()
    for result in cv, cv.at():
        with pytest.raises(AttributeError, match=r"cv\.path\.inference\(\)"):
            result.inference()
    with pytest.raises(AttributeError, match=r"path\.cv\(\)\.validate\(\)"):
        path.validate()
    with pytest.raises(AttributeError, match="Only family='negbin'"):
        _ = cv.theta
    with pytest.raises(penreg.PenregError, match=r"to_frame\(exponentiate=True\)"):
        path.inference(exponentiate=True)
    assert str(path.inference().summary()) == str(path.inference())


def test_a_list_of_rows_or_a_generator_of_frames_is_told_what_to_make_of_it():
    with pytest.raises(penreg.PenregError, match=r"pandas\.DataFrame\(rows\)"):
        penreg.fit("lpsa ~ age", DATA).predict([{"age": 60}, {"age": 70}], 0.01)
    with pytest.raises(penreg.PenregError, match=r"list\(frames\)"):
        penreg.fit("lpsa ~ age", (DATA for _ in range(2)))
