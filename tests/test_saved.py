import datetime
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from saved import cases
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import penreg
from penreg import PenregError


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture(scope="module")
def models():
    return {name: cases.fitted(name) for name in cases.NAMES}


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for name, model in models.items():
        model.save(folder / f"{name}.json")
    return folder


def reloaded(model, file):
    model.save(file)
    return penreg.load(file)


def test_a_new_process_gives_every_result_bit_for_bit(models, folder):
    script = (
        "import cases, json, sys;"
        "print(json.dumps({n: cases.results(n, cases.load(f'{sys.argv[1]}/{n}.json'))"
        " for n in cases.NAMES}))"
    )
    command = [sys.executable, "-c", script, folder]
    printed = subprocess.run(command, cwd=cases.FOLDER, capture_output=True, check=True).stdout
    assert json.loads(printed) == {name: cases.results(name, m) for name, m in models.items()}


@pytest.mark.parametrize("name", cases.NAMES)
def test_a_loaded_model_has_the_same_summary_and_saves_the_same_file(name, models, folder, file):
    loaded = cases.load(folder / f"{name}.json")
    assert str(loaded.summary()) == str(models[name].summary())
    loaded.save(file)
    assert file.read_bytes() == (folder / f"{name}.json").read_bytes()


@pytest.mark.parametrize("choose", [
    lambda path: path.cv().at("1se"),
    lambda path: path.at(0.1, gamma=0.25),
    lambda path: path.at(1e6),
    lambda path: path.at(0),
], ids=["cross-validated", "relaxed", "empty", "unpenalized"])  # fmt: skip
def test_a_model_is_saved_however_it_was_chosen(choose, file):
    data = penreg.datasets.prostate()
    model = choose(penreg.fit("lpsa ~ . - train", data))
    loaded = pickle.loads(pickle.dumps(reloaded(model, file)))
    assert loaded.predict(data).equals(model.predict(data))
    assert str(loaded.summary()) == str(model.summary())


def test_a_model_on_a_million_unnamed_columns_stays_small(file):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(40, 2))
    X = scipy.sparse.hstack([scipy.sparse.csc_array((40, 10**6 - 2)), signal], format="csc")
    model = penreg.fit_xy(X, signal @ [1, -2], lambdas=[0.1]).at(0.1)
    loaded = reloaded(model, file)
    assert file.stat().st_size < 3000
    assert loaded.selected == ["x999998", "x999999"]
    assert loaded.predict(X).equals(model.predict(X))


def test_imputed_values_are_saved_only_for_the_columns_that_are_used(file):
    X = np.random.default_rng(0).normal(3, size=(50, 3000))
    y = 5 * X[:, 7]
    X[::9, ::7] = np.nan
    model = penreg.fit_xy(X, y, missing="mean").at(n_features=1)
    assert reloaded(model, file).predict(X).equals(model.predict(X))
    assert file.stat().st_size < 2000


def test_the_file_does_not_grow_with_the_training_rows(file):
    formula, options = cases.FORMULAS["gaussian"]
    sizes = []
    for n in (200, 20_000):
        penreg.fit(formula, cases.rows(n), lambdas=[0], **options).at(0).save(file)
        sizes.append(file.stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


@pytest.mark.parametrize("with_formula", [False, True])
@pytest.mark.parametrize("labels", [
    [False, True], [0, 1], [-1, 2**60, 7], [0.5, 1.5], ["0", "1"], ["né", '"', "\\"],
    pd.IntervalIndex.from_breaks([-np.inf, 0, 2.5, np.inf]).tolist(),
    [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
    pd.date_range("2020-01-01", periods=2, tz="UTC").tolist(),
], ids=str)  # fmt: skip
def test_class_labels_keep_their_type(labels, with_formula, file):
    codes = np.arange(30) % len(labels)
    data = pd.DataFrame({"x": codes + np.linspace(0, 0.1, 30)})
    y = pd.Series(pd.Categorical.from_codes(codes, labels))
    options = {"family": "binomial" if len(labels) == 2 else "multinomial", "lambdas": [0.001]}
    if with_formula:
        model = penreg.fit("y ~ x", data.assign(y=y), **options).at(0.001)
    else:
        model = penreg.fit_xy(data, y, **options).at(0.001)
    predicted = reloaded(model, file).predict(data, type="class").tolist()
    before = model.predict(data, type="class").tolist()
    assert [(type(v), v) for v in predicted] == [(type(v), v) for v in before]
    assert len(set(predicted)) == len(labels)


def test_a_label_that_json_cannot_hold_is_refused_at_save(file):
    y = pd.Series([datetime.time(9), datetime.time(17)] * 5)
    model = penreg.fit_xy(np.arange(10.0)[:, None], y, family="binomial").at(0.1)
    with pytest.raises(PenregError, match="is a time"):
        model.save(file)


@pytest.mark.parametrize("family", [
    *(families.Binomial(link()) for link in (links.Logit, links.Cauchy, links.CDFLink)),
    *(families.Binomial(link()) for link in (links.CLogLog, links.LogLog)),
    families.Gaussian(links.Log()),
    families.Poisson(links.Sqrt()),
    families.Poisson(links.Identity()),
    families.Gamma(),
    families.InverseGaussian(),
    families.NegativeBinomial(links.NegativeBinomial(0.4), alpha=0.4),
], ids=lambda f: f"{type(f).__name__}-{type(f.link).__name__}")  # fmt: skip
def test_statsmodels_families_and_links_come_back_with_their_parameters(family, file):
    data = cases.rows()
    formula = "sick ~ a" if isinstance(family, families.Binomial) else "others ~ dose"
    model = penreg.fit(formula, data, family=family, alpha=0).at(0.5)
    loaded = reloaded(model, file)
    assert loaded.predict(data).equals(model.predict(data))
    assert loaded.assess(data).measures.equals(model.assess(data).measures)


class Logit(links.Logit):
    pass


class Binomial(families.Binomial):
    pass


def _with_another_variance():
    family = families.Binomial()
    family.variance = families.varfuncs.Binomial(n=2)
    return family


@pytest.mark.parametrize("family", [
    families.Binomial(Logit()),
    Binomial(),
    families.Binomial(links.CDFLink(scipy.stats.logistic)),
    families.Binomial(links.Probit(scipy.stats.logistic)),
    _with_another_variance(),
])  # fmt: skip
def test_a_custom_family_or_link_is_refused_at_save(family, file):
    model = penreg.fit("sick ~ a", cases.rows(), family=family, lambdas=[10]).at(10)
    with pytest.raises(PenregError, match="custom family or link"):
        model.save(file)
    assert not list(file.parent.iterdir())


def test_a_users_function_comes_only_from_the_functions_argument(folder):
    hinge = cases.hinge
    with pytest.raises(PenregError, match=r"functions=\{'hinge'"):
        penreg.load(folder / "gaussian_own_function.json")
    with pytest.raises(PenregError, match="functions must be a dict"):
        penreg.load(folder / "gaussian_own_function.json", [hinge])


def test_loading_calls_no_function_of_the_users(folder):
    calls = []
    penreg.load(folder / "gaussian_own_function.json", {"hinge": lambda *a: calls.append(a)})
    assert not calls


def edited(source, file, place, value):
    saved = part = json.loads(source.read_text())
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    file.write_text(json.dumps(saved))
    return file


@pytest.mark.parametrize("code", ["open('made', 'w')", "np.save('made', a)", "a.tofile('made')"])
def test_an_expression_outside_the_allow_list_is_refused(code, folder, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    edited(folder / "gaussian.json", file, ("formula", "variables", 0, "code"), code)
    with pytest.raises(PenregError, match="damaged"):
        penreg.load(file)
    assert os.listdir() == [file.name]


@pytest.mark.parametrize(("name", "place", "value", "message"), [
    ("gaussian", ("version",), 99, "newer penreg.*Upgrade"),
    ("gaussian", ("version",), "1", "'version'"),
    ("gaussian", ("format",), "other", "not a saved penreg model"),
    ("gaussian", ("fit", "alpha"), 1.5, "'fit.alpha'"),
    ("gaussian", ("fit", "lambda"), 10**400, "'fit.lambda'"),
    ("gaussian", ("fit", "df"), float("nan"), "NaN is not a JSON number"),
    ("gaussian", ("coefficients", "by_output", 0, "slopes"), [1.0], r"by_output\[0\].slopes"),
    ("gaussian", ("coefficients", "by_output", 0, "slopes", 0), "1", "slopes"),
    ("gaussian", ("coefficients", "columns", 0), -1, "'coefficients.columns'"),
    ("gaussian", ("family", "name"), "binomial", "'classes'"),
    ("binomial", ("formula", "terms"), ["b", "a", [[[0, True]]]], "'coefficients.names'"),
    ("multinomial", ("classes",), [1, 2], "'classes'"),
    ("probit", ("family", "link", "name"), "np", "'family.link.name'"),
    ("tweedie", ("family", "link", "power"), 0, "'family.link.power'"),
    ("cox", ("formula", "responses", 0), 0, "'formula.variables'"),
    ("cox", ("baseline",), None, "'baseline'"),
    ("cox", ("baseline", "curves", 0, "times", 0), 1e9, "times"),
    ("xy_unnamed_cox", ("matrix", "n_columns"), 10**15, "1,000,000,000,000,000 columns"),
])  # fmt: skip
def test_a_damaged_or_newer_file_is_refused_by_its_fault(name, place, value, message, folder, file):
    with pytest.raises(PenregError, match=message):
        penreg.load(edited(folder / f"{name}.json", file, place, value))


def test_a_truncated_or_foreign_file_is_refused(models, folder, file):
    whole = (folder / "cox.json").read_bytes()
    foreign = [pickle.dumps(models["cox"]), b"[" * 10**5, b"[]", whole[:-2] + b', "version": 1}']
    for content in [whole[:end] for end in range(0, len(whole) - 1, 37)] + foreign:
        file.write_bytes(content)
        with pytest.raises(PenregError, match="not a saved penreg model"):
            penreg.load(file)


ODD_VALUES = [None, True, 0, 1, -1, 3, 10**30, 1e308, -0.5, "", "a", [], [0], [[]], {}, {"a": 1}]


@settings(max_examples=600, derandomize=True, database=None, deadline=None)
@given(st.randoms(use_true_random=True))
def test_any_change_to_a_file_gives_a_working_model_or_a_penreg_error(folder, random):
    name = random.choice(cases.NAMES)
    saved = json.loads((folder / f"{name}.json").read_text())
    part, key = saved, random.choice([k for k, v in saved.items() if v] + ["formula"] * 4)
    while isinstance(part[key], dict | list) and part[key] and random.random() < 0.85:
        part = part[key]
        key = random.choice(list(part) if isinstance(part, dict) else range(len(part)))
    if (draw := random.random()) < 0.2:
        del part[key]
    elif draw < 0.3 and isinstance(part, list):
        part.append(part[key])
    else:
        part[key] = random.choice(ODD_VALUES)
    (folder / "changed").write_text(json.dumps(saved))
    try:
        with np.errstate(all="ignore"):
            model = cases.load(folder / "changed")
            assert "Lambda" in str(model.summary())
            cases.results(name, model)
    except PenregError:
        pass


def test_a_failed_save_leaves_the_old_file_whole_and_nothing_else(models, file, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    models["gaussian"].save(file)
    before = file.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        models["cox"].save(file)
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_saving_over_a_file_keeps_its_permissions_and_links(models, file):
    file.touch(0o600)
    (link := file.with_name("latest.json")).symlink_to(file)
    models["cox"].save(link)
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o600
    assert penreg.load(file).coef().equals(models["cox"].coef())


def test_saving_needs_a_file_in_a_folder_that_exists(models, tmp_path):
    for target in (tmp_path, tmp_path / "absent" / "model.json"):
        with pytest.raises(PenregError, match="folder that exists"):
            models["cox"].save(target)


WRITTEN = {
    f"{file.parent.name}/{name}": expected
    for file in sorted(cases.FOLDER.glob("v?/expected.json"))
    for name, expected in json.loads(file.read_text()).items()
}


def test_the_current_version_has_stored_files():
    assert f"v{cases.VERSION}/gaussian" in WRITTEN


@pytest.mark.parametrize("file", WRITTEN)
def test_a_stored_file_gives_the_results_that_it_gave_when_it_was_written(file):
    model = cases.load(cases.FOLDER / f"{file}.json")
    found, expected = cases.results(file.partition("/")[2], model), WRITTEN[file]
    assert found["labels"] == expected["labels"]
    # An assessment has gained measures since, which come last.
    del found["numbers"]["measures"][len(expected["numbers"]["measures"]) :]
    for key, numbers in expected["numbers"].items():
        np.testing.assert_allclose(
            np.array(found["numbers"][key], float), np.array(numbers, float), 1e-10, 1e-13
        )
    assert "Lambda" in str(model.summary())
