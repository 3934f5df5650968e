"""Each way of solving the levels' equations, against dense algebra."""

import numpy as np
import pytest
from scipy import sparse

from penreg.groupings import Grouping
from penreg.matrices.dense import Dense
from penreg.matrices.indicators import Indicators
from penreg.matrices.sparse import Sparse
from penreg.solver import costs
from penreg.solver.levels.system import LevelSystem


@pytest.mark.parametrize("way", ["dense", "unstored", "sparse", "iterated", "given up"])
@pytest.mark.parametrize("strength", [0.0, 0.7])
def test_solutions_forms_ranks_and_traces(monkeypatch, way, strength):
    monkeypatch.setattr(costs, "blocks_of_levels", lambda *sizes: 3)
    if way not in ("dense", "unstored"):
        monkeypatch.setattr(costs, "dense_table_pays", lambda *sizes: False)
    if way == "iterated":
        monkeypatch.setattr(costs, "MOST_LEVELS_INVERTED", 0)
    if way == "given up":
        monkeypatch.setattr("penreg.solver.levels.system._USUAL_STEPS", 0)
        monkeypatch.setattr(costs, "level_inverse", lambda size: 20 * costs.CALL)
    rng = np.random.default_rng(0)
    # The first two factors fall into two unconnected halves, and a level of each has no rows.
    half = np.arange(300) % 2
    codes = [2 * rng.integers(5, size=300) + half, 2 * rng.integers(15, size=300) + half]
    codes.append(rng.integers(4, size=300))
    sizes = [11, 31, 4]
    indicators = Indicators(
        [Grouping("g", *pair, False) for pair in zip(codes, sizes, strict=True)]
    )
    Z = np.hstack([np.eye(sizes[k])[codes[k]] for k in (1, 0, 2)])
    weights = rng.random(300)
    ridge = np.full(46, strength)
    system = LevelSystem(indicators, weights, ridge, is_used_often=way == "dense")
    inverse = np.linalg.pinv(Z.T * weights @ Z + np.diag(ridge), 1e-12)
    X = rng.normal(size=(300, 3))
    sides = Z.T * weights @ np.column_stack([np.ones(300), X])

    np.testing.assert_allclose(Z @ system.solve(sides), Z @ inverse @ sides, atol=1e-8)
    for matrix in (Dense(X), Sparse.of(sparse.csc_array(X))):
        products = system.absorbed_products(matrix)
        np.testing.assert_allclose(products, sides.T @ inverse @ sides, atol=1e-8)
    if strength:
        for levels in indicators.slices:
            assert system.trace(levels) == pytest.approx(inverse.diagonal()[levels].sum())
    else:
        assert system.rank == np.linalg.matrix_rank(Z)
