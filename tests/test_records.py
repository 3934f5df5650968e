"""Results pickle as records of plain data."""

import copy
import dataclasses
import inspect
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import dask.array as da
import joblib
import numpy as np
import pytest
import sklearn.base
from saved import cases, pickled

import penreg
from penreg.saved import parts, record, record_migrations
from penreg.sklearn import PenalizedRegressor

LAYOUTS = Path(__file__).parent / "saved" / "records"
STABLE_NAMES = {
    "penreg.saved.record.restore",
    "penreg.sklearn.PenalizedClassifier",
    "penreg.sklearn.PenalizedRegressor",
}


def penreg_names_in(result):
    names = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Noting(io.BytesIO(pickle.dumps(result))).load()
    return {name for name in names if name.startswith("penreg")}


def again(result):
    return pickle.loads(pickle.dumps(result))


def tall(n=60):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    return X, X[:, 0] + rng.normal(size=n)


@pytest.fixture(scope="module")
def results():
    return list(pickled.results())


@pytest.fixture(scope="module")
def rarer_results():
    X, y = tall()
    weights = np.arange(len(y)) % 3
    cloglog = pickled.families.Binomial(pickled.families.links.CLogLog())
    log = pickled.families.Binomial(pickled.families.links.Logit())
    return [
        penreg.simulate.linear(n=20, p=5, n_large=2),
        penreg.fit_xy(da.from_array(X, chunks=20), y, weights=weights),
        penreg.fit_xy(X, y > 0, family=cloglog, n_lambdas=3),
        penreg.fit_xy(X, y > 0, family=log, n_lambdas=3),
    ]


def test_a_pickle_names_only_the_restoring_function_and_public_classes(results, rarer_results):
    """If this fails for a new class, add it to `penreg.saved.parts.PLACES`."""
    for result in [*(result for _, _, result in results), *rarer_results]:
        assert penreg_names_in(result) <= STABLE_NAMES, repr(result)


def test_every_result_says_the_same_after_pickling(results):
    for kind, name, result in results:
        said, wanted = (pickled.said_by(kind, name, one) for one in (again(result), result))
        for key, values in wanted.items():
            np.testing.assert_allclose(said[key], values, 1e-8, 1e-8, err_msg=f"{name}: {key}")


def test_every_kind_is_where_the_table_says():
    for kind in parts.PLACES:
        assert parts.kind_named(parts.definition_of(kind)) == kind


def layout_of(results):
    records = [record.record_of(result) for result in results]
    return {kind: sorted(fields) for one in records for kind, fields in one["parts"]}


def optional_fields(kind):
    definition = parts.definition_of(kind)
    if not (dataclasses.is_dataclass(definition) or issubclass(definition, tuple)):
        return set()
    parameters = inspect.signature(definition).parameters.values()
    return {one.name for one in parameters if one.default is not one.empty}


@pytest.mark.parametrize("file", sorted(LAYOUTS.glob("*.json")), ids=lambda file: file.stem)
def test_no_recorded_field_has_changed_without_a_migration(file, results, rarer_results):
    """Until a version is released, its file may be written again: run this module."""
    today = layout_of([*(result for _, _, result in results), *rarer_results])
    for kind, names in json.loads(file.read_text()).items():
        stored = set(record_migrations.migrated(kind, dict.fromkeys(names), int(file.stem)))
        assert stored <= set(today[kind]), f"{kind} has lost a field"
        assert set(today[kind]) - stored <= optional_fields(kind), f"{kind} needs a default"


def test_the_current_version_has_its_fields_on_file():
    assert (LAYOUTS / f"{record_migrations.VERSION}.json").exists()


def test_an_earlier_record_is_migrated_and_a_later_one_refused(monkeypatch):
    simulation = penreg.simulate.linear(n=20, p=5, n_large=2, sigma=3)
    stored = record.record_of(simulation)
    with pytest.raises(penreg.PenregError, match="Upgrade penreg"):
        record.restore(stored | {"version": stored["version"] + 1})

    fields = stored["parts"][0][1]
    fields["noise"] = fields.pop("sigma")
    step = {"Simulation": lambda fields: fields.update(sigma=fields.pop("noise"))}
    monkeypatch.setitem(record_migrations.STEPS, stored["version"] - 1, step)

    assert record.restore(stored | {"version": stored["version"] - 1}).sigma == 3


def through_joblib(result):
    file = io.BytesIO()
    joblib.dump(result, file)
    file.seek(0)
    return joblib.load(file)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, through_joblib])
@pytest.mark.parametrize("name", ["tall sparse", "tall dask binomial", "formula dask"])
def test_a_copy_can_do_all_that_the_original_can(duplicate, name):
    cv = pickled.fitted(name).cv(3)

    copied = duplicate(cv)

    np.testing.assert_allclose(copied.out_of_fold(), cv.out_of_fold())
    np.testing.assert_allclose(copied.path.cv(4).table, cv.path.cv(4).table)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, through_joblib])
def test_an_estimator_is_copied_and_cloned(duplicate):
    X, y = tall()
    estimator = PenalizedRegressor(alpha=0.5, lam=0.1).fit(X, y)

    copied = duplicate(estimator)

    assert sklearn.base.clone(copied).get_params() == estimator.get_params()
    np.testing.assert_array_equal(copied.predict(X), estimator.predict(X))


def test_the_paths_of_a_cross_validation_still_share_their_rows():
    cv = again(penreg.fit_xy(*tall()).cv(3, alphas=[0.5, 1]))
    first, second = cv._paths.values()
    assert first._training is second._training


def test_unpickling_and_predicting_by_a_lasso_pose_no_problem(monkeypatch):
    path = penreg.fit("sick ~ a + b", cases.rows(80), family="binomial")
    monkeypatch.delattr("penreg.results.unposed.pose")

    opened = again(path)

    np.testing.assert_array_equal(opened.coef(), path.coef())
    np.testing.assert_array_equal(opened.table, path.table)
    np.testing.assert_array_equal(opened.predict(cases.rows(80)), path.predict(cases.rows(80)))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_pickle_of_data_that_changed_after_the_fit_refuses_to_read_it(family):
    X, y = tall(40_000)
    path = penreg.fit_xy(X, y > 0, family=family, n_lambdas=5)
    X[5, 2] += 1

    opened = again(path)

    np.testing.assert_array_equal(opened.coef(), path.coef())
    with pytest.raises(penreg.PenregError, match="has changed since the fit, in 'x2'"):
        opened.cv(3)


def test_a_pickle_of_dask_data_that_changed_after_the_fit_refuses_to_read_it(tmp_path):
    X, y = tall()
    da.to_npy_stack(tmp_path, da.from_array(X, chunks=20))
    content = pickle.dumps(penreg.fit_xy(da.from_npy_stack(tmp_path, mmap_mode=None), y))
    da.to_npy_stack(tmp_path, da.from_array(X[::-1], chunks=20))

    with pytest.raises(penreg.PenregError, match="has changed since it was first read"):
        pickle.loads(content).cv(3)


def test_pickling_a_model_imports_no_large_library():
    # SciPy 1.15's own modules import scipy.sparse.
    code = (
        "import pickle, sys, scipy.special\n"
        "by_scipy = set(sys.modules)\n"
        "import penreg\n"
        "before = {'dask', 'sklearn', 'scipy.sparse'} & set(sys.modules) - by_scipy\n"
        "pickle.loads(pickle.dumps(penreg.fit_xy([[0], [1], [3]], [0, 1, 2])))\n"
        "print(sorted(before | {'dask', 'sklearn'} & set(sys.modules)))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "[]"


if __name__ == "__main__":
    made = [result for _, _, result in pickled.results()] + rarer_results.__wrapped__()
    lines = [f" {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(layout_of(made).items())]
    (LAYOUTS / f"{record_migrations.VERSION}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
