"""How often chunks are read, and that a change between two reads is noticed."""

import numpy as np
import pytest
from large_data_cases import TALL, WIDE, Store, simulated

import penreg
from penreg import PenregError
from penreg.inputs.arrays import as_matrix


@pytest.mark.parametrize("chunks", [(150, 8), (150, 3)])
def test_a_tall_gaussian_path_and_its_cv_take_a_pass_each(chunks):
    X, y = simulated(TALL)
    store = Store(X + 1e6, chunks)
    path = penreg.fit_xy(store.array, y)
    assert store.passes() == 1
    cv = path.cv(repeats=2, alphas=[0.5, 1])
    cv.summary(), path.summary(), path.at(0.0123), path.at(n_features=2)
    assert store.passes() == 1


def test_a_longer_grid_takes_no_further_pass():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 5))
    y = X @ 0.05 ** np.arange(5) + 1e-4 * rng.normal(size=2000)
    store = Store(X, (500, 5))
    path = penreg.fit_xy(store.array, y)
    store.passes()

    cv = path.cv()

    assert store.passes() == 1
    assert len(cv.path.lambdas) > len(path.lambdas)
    expected = penreg.fit_xy(X, y, lambdas=cv.path.lambdas).cv()
    np.testing.assert_allclose(cv.table["mean"], expected.table["mean"], rtol=1e-3)


def test_a_wide_logistic_lasso_takes_few_passes_and_its_folds_share_theirs():
    X, y = simulated((200, 5000), "binomial")
    store = Store(X.round().astype(np.int8), (200, 1000))
    path = penreg.fit_xy(store.array, y, family="binomial", max_features=50)
    assert path.table["nonzero"].max() > 40
    assert store.passes() <= 10
    path.cv(10)
    assert store.passes() <= 14


def test_fetching_columns_reads_only_the_chunks_that_hold_them():
    store = Store(simulated(WIDE)[0], (30, 50))
    as_matrix(store.array).columns(np.array([3, 7, 260]))
    assert store.reads == {(0, 0): 1, (30, 0): 1, (0, 250): 1, (30, 250): 1}


def test_the_groups_of_a_wide_array_are_read_together():
    X, y = simulated((60, 3000))
    store = Store(X, (60, 1500))
    penreg.fit_xy(store.array, y, group=np.arange(3000) // 3, max_features=5)
    assert store.passes() <= 8


def test_out_of_fold_predictions_take_one_pass():
    X, y = simulated(TALL)
    store = Store(X, (150, 8))
    cv = penreg.fit_xy(store.array, y).cv()
    store.passes()
    cv.out_of_fold()
    assert store.passes() == 1


@pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
def test_one_changed_entry_stops_whatever_reads_it_again(shape):
    X, y = simulated(shape, "binomial")
    path = penreg.fit_xy(Store(X, (shape[0] // 2, 150)).array, y, family="binomial", n_lambdas=5)
    before = path.coef()
    X[-1, 2] = np.nextafter(X[-1, 2], 9)

    for call in (path.cv, lambda: path.at(0.123)):
        with pytest.raises(PenregError, match=f"has changed .* from row {shape[0] // 2} and"):
            call()
    assert path.coef().equals(before)
