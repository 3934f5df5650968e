import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from saved import cases, expressions
from statsmodels.genmod import families

import penreg

FUNCTIONS = {"interaction": expressions.interaction}


@pytest.mark.parametrize("stored", ["model.json", "model.pickle"])
def test_a_released_model_keeps_what_its_expressions_meant(stored, tmp_path):
    file = expressions.FOLDER / stored
    expected = json.loads((expressions.FOLDER / "expected.json").read_text())

    is_json = file.suffix == ".json"
    model = penreg.load(file, FUNCTIONS) if is_json else pickle.loads(file.read_bytes())
    model.save(tmp_path / "again.json")

    again = penreg.load(tmp_path / "again.json", FUNCTIONS)
    for one in (model, again, pickle.loads(pickle.dumps(model))):
        assert one.coef().index.tolist() == expected["names"]
        np.testing.assert_allclose(one.predict(expressions.rows()), expected["predictions"], 1e-12)


def rows(n, seed):
    data = cases.rows(n, seed)
    days = pd.to_timedelta(np.round(40 * data.dose), "D").where(data.gappy.notna())
    size = pd.cut(data.w, [0, 1, 1.5, 2], labels=["small", "mid", "big"])
    return data.assign(day=pd.Timestamp("2021-01-01") + days, size=size, **{"body mass": data.b})


TRAIN = rows(120, 0)
NEW = rows(15, 1)
hinge = cases.hinge

NUMBERS = st.recursive(
    st.sampled_from(["a", "b", "dose", "gappy", "`body mass`", "as.numeric(day - min(day))"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "I({0} - mean({1}))",
                "I({0} / IQR({1}))",
                "I({0} * quantile({1}, 0.9))",
                "scale({0})",
                "round({0}, 1)",
                "pmax({0}, {1}, 0, na.rm=TRUE)",
                "ifelse(flag, {0}, {1})",
                "hinge({0}, 0)",
                "I({0} * as.integer(size))",
                "log(abs({0}) + 1, 10)",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=3,
)
OF_A_NUMBER = [
    "{0}",
    "poly({0}, 2)",
    "splines::bs({0}, df=4)",
    "ns({0}, knots=quantile({0}, c(.6, .8)))",
    "ns({0}, knots=quantile({0}, c(.7)), Boundary.knots=range({0}))",
    "cut({0}, 3)",
    "cut({0}, unique(quantile({0})), include.lowest=TRUE)",
    "I({0} > median({0}))",
]
FACTORS = [
    "region",
    "flag",
    "size",
    "C(region, ref='west')",
    "relevel(factor(region), 2)",
    "factor(flag, labels=c('off', 'on'))",
    "interaction(region, flag)",
    "I(size >= 'mid')",
    "I(day > '2021-06-01')",
    "I(region %in% c('east', 'Zürich'))",
    "ifelse(a > 0, TRUE, FALSE)",
    "is.na(gappy)",
]
PARTS = st.sampled_from(FACTORS) | st.builds(str.format, st.sampled_from(OF_A_NUMBER), NUMBERS)
TERMS = PARTS | st.builds("{}{}{}".format, PARTS, st.sampled_from(":*/"), PARTS)
RIGHT_SIDES = st.builds(
    "{}{}".format,
    st.lists(TERMS, max_size=3).map(lambda terms: " + ".join(terms) or "1"),
    st.sampled_from(["", "", " - 1", " + offset(log(w))"]),
)
MODELS = [
    ("y ~", "gaussian"),
    ("sick ~", "binomial"),
    ("y > median(y) ~", families.Binomial(families.links.Probit())),
    ("cbind(count, others) ~", "binomial"),
    ("count ~", "poisson"),
    ("cost ~", "gamma"),
    ("cut(y, 3) ~", "multinomial"),
    ("cbind(y, scale(z)) ~", "mgaussian"),
    ("Surv(time, status) ~", "cox"),
    ("Surv(time, status) ~ strata(cut(z, 2)) +", "cox"),
]
OPTIONS = st.fixed_dictionaries(
    {"missing": st.sampled_from(["drop", "mean"]), "alpha": st.sampled_from([0, 0.5, 1])},
    optional={
        "weights": st.just("w"),
        "contrasts": st.just("onehot"),
        "standardize": st.just(False),
    },
)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.sampled_from(MODELS), RIGHT_SIDES, OPTIONS)
def test_whatever_saves_loads_and_predicts_the_same(tmp_path_factory, kind, right, options):
    left, family = kind
    file = tmp_path_factory.getbasetemp() / "generated.json"
    grid = {"n_lambdas": 3, "lambda_min_ratio": 0.1}
    try:
        path = penreg.fit(f"{left} {right}", TRAIN, family=family, **grid, **options)
    except penreg.PenregError:
        # Tied values can leave a spline without room for its knots.
        reject()
    model = path.at(path.lambdas[-1])

    model.save(file)

    wanted = model.predict(NEW, type="link", unseen="nan")
    for restored in (penreg.load(file, {"hinge": hinge}), pickle.loads(pickle.dumps(model))):
        assert restored.predict(NEW, type="link", unseen="nan").equals(wanted)
        assert restored.coef().equals(model.coef())
        assert str(restored.summary()) == str(model.summary())
