import importlib
import json
import lzma
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved import pickled

import penreg
from penreg.saved import released

RELEASES = {
    file.name.partition(".")[0]: pickle.loads(lzma.decompress(file.read_bytes()))
    for file in sorted(pickled.FOLDER.glob("*.pickle.xz"))
}
CASES = [(release, *key) for release, stored in RELEASES.items() for key in stored["results"]]
# Softmax's flat direction leaves a rounding error in `df` that depends on the processor. The
# release itself stored 1.5e-6 for a model without columns.
ROUNDING_IN_DF = 1e-4
#: Its column in a path's table.
DF = 2


def major(version):
    return int(version.partition(".")[0])


def assert_says(kind, name, result, wanted):
    said = pickled.said_by(kind, name, result)
    assert said.keys() == wanted.keys()
    for key, values in wanted.items():
        # These two are solved for after opening, so they agree to the tolerance of a fit.
        tolerance = 1e-5 if key in ("between", "cv") else 1e-8
        found = said[key]
        if "multinomial" in name and key == "df":
            tolerance = ROUNDING_IN_DF
        if "multinomial" in name and (kind, key) == ("path", "table"):
            found = np.array(found)
            values = np.array(values)
            np.testing.assert_allclose(found[:, DF], values[:, DF], 0, ROUNDING_IN_DF, err_msg="df")
            found = np.delete(found, DF, axis=1)
            values = np.delete(values, DF, axis=1)
        np.testing.assert_allclose(found, values, tolerance, tolerance, err_msg=key)


def test_every_kind_of_result_is_stored_for_the_first_release():
    assert {kind for release, kind, _ in CASES if release == "49d4e34"} == set(pickled.SAYS)


@pytest.mark.parametrize(("release", "kind", "name"), CASES)
def test_a_released_pickle_says_what_it_did_and_can_be_pickled_again(release, kind, name):
    if major(pd.__version__) < major(RELEASES[release]["pandas"]):
        pytest.skip("pandas does not open the frames of its later releases")
    content, wanted = RELEASES[release]["results"][kind, name]

    result = pickle.loads(content)

    assert_says(kind, name, result, wanted)
    assert_says(kind, name, pickle.loads(pickle.dumps(result)), wanted)
    if hasattr(result, "summary"):
        assert len(str(result.summary()).splitlines()) > 3


def opened(kind, name):
    if major(pd.__version__) < major(RELEASES["49d4e34"]["pandas"]):
        pytest.skip("pandas does not open the frames of its later releases")
    return pickle.loads(RELEASES["49d4e34"]["results"][kind, name][0])


@pytest.mark.parametrize("name", ["tall gaussian", "tall binomial, alphas", "formula cox"])
def test_a_released_cross_validation_has_the_paired_choice_of_its_own_scores(name):
    cv = opened("cv", name)
    table, folds = cv.table, cv.folds.to_numpy().reshape(len(cv.folds), -1)
    of_alpha = table.get("alpha", pd.Series(cv.alpha, table.index)) == cv.alpha
    scores, lambdas = cv.scores[of_alpha].to_numpy(), table["lambda"][of_alpha].to_numpy()
    differences = scores - scores[lambdas == cv.lambda_min]
    weights = pd.Series(0.0, range(len(folds)))
    weights[pd.notna(folds[:, 0])] = cv.path._posed.outcome.weights
    means, ses = [], []
    for labels, part in zip(folds.T, np.split(differences, folds.shape[1], axis=1), strict=True):
        shares = weights.groupby(labels).sum().to_numpy()
        means.append(part @ shares)
        ses.append(np.sqrt((part - means[-1][:, None]) ** 2 @ shares / (len(shares) - 1)))

    assert cv.lambda_paired == lambdas[np.mean(means, axis=0) <= np.mean(ses, axis=0)].max()


def test_a_released_cross_validation_keeps_its_default():
    cv = opened("cv", "tall relaxed, empty choice")
    assert cv.at().lam == cv.lambda_1se > cv.lambda_paired
    assert opened("cv", "tall ridge, leave-one-out").at("paired").n_features


@pytest.mark.parametrize("name", ["tall bounded", "tall group", "tall adaptive", "formula cox"])
def test_a_released_path_knows_the_options_that_it_was_fitted_with(name):
    path = opened("path", name)
    refitted = path._refitted(lambdas=path.lambdas)
    np.testing.assert_allclose(refitted.coef(), path.coef(), 1e-5, 1e-5)


def test_a_released_estimator_has_every_parameter_of_today():
    estimator = opened("estimator", "regressor")
    assert vars(estimator).keys() >= vars(type(estimator)()).keys()


@pytest.mark.parametrize("module", released.NAMES)
def test_pickle_can_make_and_fill_whatever_has_a_released_name(module):
    for name in released.NAMES[module]:
        found = getattr(importlib.import_module(module), name)
        if name in released.TUPLES:
            fields = released.TUPLES[name]
            assert found.__new__(found, *fields)[: len(fields)] == fields
        elif isinstance(found, type):
            assert vars(found.__new__(found)) == {}


def test_released_pickles_open_when_the_solver_has_moved(tmp_path):
    package = tmp_path / "penreg"
    shutil.copytree(Path(penreg.__file__).parent, package)
    # The solver stays importable where it is, but under other names than the pickles have.
    for file in package.rglob("*.py"):
        file.write_text(file.read_text().replace("penreg.solver", "penreg.solver.moved"))
    shutil.copy(released.__file__, package / "saved")
    (package / "solver").rename(package / "moved")
    (package / "solver" / "problem").mkdir(parents=True)
    (package / "moved").rename(package / "solver" / "moved")
    (package / "solver" / "problem" / "__init__.py").touch()
    facade = (package / "solver" / "moved" / "__init__.py").read_text()
    (package / "solver" / "__init__.py").write_text(facade + "import penreg.solver.problem\n")
    opened("path", "wide binomial ridge")
    content, wanted = RELEASES["49d4e34"]["results"]["path", "wide binomial ridge"]
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).coef().to_numpy().tolist())"

    run = subprocess.run(
        [sys.executable, "-c", code], input=content, cwd=tmp_path, capture_output=True, check=True
    )

    np.testing.assert_allclose(json.loads(run.stdout), wanted["coef"], 1e-8, 1e-8)
