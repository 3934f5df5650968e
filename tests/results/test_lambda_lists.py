import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import penreg


@pytest.mark.parametrize("container", [list, tuple, np.array, pd.Series])
def test_a_list_of_lambdas_gives_soft_thresholded_slopes_in_its_order(d, container):
    path = penreg.fit("y ~ a", d)
    lambdas = [0.1, 10, 0, path.lambdas[3]]
    slopes = np.maximum(np.polyfit(d.a, d.y, 1)[0] - np.array(lambdas) / d.a.std(ddof=0), 0)

    for result in (path, path.cv()):
        coef, predicted = result.coef(container(lambdas)), result.predict(d, container(lambdas))
        assert coef.columns.tolist() == predicted.columns.tolist() == lambdas
        assert_allclose(coef.loc["a"], slopes, atol=1e-8)
        assert_allclose(predicted, d.y.mean() + np.outer(d.a - d.a.mean(), slopes), atol=1e-8)


@pytest.mark.parametrize("gamma", [1, 0.5])
def test_each_lambda_of_a_list_has_a_column_per_class(d, gamma):
    path = penreg.fit("g ~ a + b + c", d, family="multinomial", tol=1e-9)

    coef, predicted = (
        path.coef([0.01, 1], gamma=gamma),
        path.predict(d, [0.01, 1], gamma=gamma),
    )

    for lam in (0.01, 1):
        assert_allclose(coef[lam], path.coef(lam, gamma=gamma), atol=1e-7)
        assert_allclose(predicted[lam], path.predict(d, lam, gamma=gamma), atol=1e-7)


def test_a_list_may_name_the_choices_of_a_cross_validation(d):
    cv = penreg.fit("y ~ .", d).cv()

    assert_allclose(cv.coef(["min", "1se"]), cv.path.coef([cv.lambda_min, cv.lambda_1se]))


@pytest.mark.parametrize(("lam", "words"), [([], "empty"), ([1, -1], "-1"), (["min"], r"cv\(\)")])
def test_a_bad_list_is_refused(d, lam, words):
    with pytest.raises(penreg.PenregError, match=words):
        penreg.fit("y ~ a", d).coef(lam)


@pytest.mark.parametrize("levels", ["", " | g"])
@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("grade", "ordinal", {}),
        ("grade", "ordinal", {"type": "class"}),
        ("Surv(time, status)", "cox", {"type": "survival", "times": [0.5, 1]}),
    ],
)
def test_each_lambda_of_a_path_predicts_with_its_own_nuisance(response, family, options, levels):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200))
    rows = pd.DataFrame({"a": a + 1e4, "b": b, "g": rng.integers(4, size=200), "status": 1})
    rows["grade"] = np.digitize(a + rng.logistic(size=200), [-1, 1])
    rows["time"] = rng.exponential(np.exp(-a))
    path = penreg.fit(f"{response} ~ a + b{levels}", rows, family=family, n_lambdas=11)
    new = rows.head(6).assign(b=[np.nan, 0, 1, 2, 3, 4])
    whole = path.predict(new, **options)
    for lam in path.lambdas:
        expected = path.at(lam).predict(new, **options)
        np.testing.assert_allclose(whole[lam].astype(float), expected.astype(float), atol=1e-7)
