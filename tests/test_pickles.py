import lzma
import pickle

import numpy as np
import pytest
from saved import pickled

CASES = pickled.arguments()


@pytest.fixture(scope="module", params=["0.1.0"])
def released(request):
    with lzma.open(pickled.FOLDER / f"{request.param}.pickle.xz") as file:
        return pickle.load(file)


@pytest.mark.parametrize("name", CASES)
def test_a_released_pickle_opens_whole_and_solves_like_a_new_fit(released, name):
    (path, cv, coefficients), (X, y, options) = released[name], CASES[name]
    fresh = pickled.fit(X, y, options)

    def assert_predicts_alike(got, wanted):
        got, wanted = (model.predict(X, offset=options.get("offset")) for model in (got, wanted))
        np.testing.assert_allclose(got, wanted, atol=1e-5)

    np.testing.assert_array_equal(path.coef().to_numpy(), coefficients)
    assert "lambda" in str(path.summary()).lower()

    between = 0.9 * path.lambdas[-1]
    assert_predicts_alike(path.at(between), fresh.at(between))
    wanted = fresh.cv(3)
    for got in (cv, path.cv(3)):
        assert_predicts_alike(got, wanted)
        np.testing.assert_allclose(
            got.table.select_dtypes("number"), wanted.table.select_dtypes("number"), 1e-4, 1e-6
        )
