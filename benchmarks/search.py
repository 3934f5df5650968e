"""Random workloads, for `python -m benchmarks.run --draws 200 --seed 1` to search for losses in."""

from typing import Any

import numpy as np

from benchmarks.workloads import Workload

FAMILIES = {"gaussian": 6, "binomial": 6, "poisson": 2, "multinomial": 3, "mgaussian": 1, "cox": 2}
TERMS = {"numbers": 10, "factors": 5, "word counts": 2, "rare binary": 2, "sparse": 1}
DENSE_COLUMNS = {"independent": 2, "AR(0.5)": 2, "AR(0.9)": 2, "latent-factor": 2, "genotype": 1}
ALPHAS = {1.0: 14, 0.5: 3, 0.1: 1, 0.0: 2}
#: The number of lambdas, and the last as a share of the first. 0 is the default.
GRIDS = {(100, 0.0): 7, (100, 0.05): 1, (30, 0.0): 1, (20, 0.1): 1}
SIGNALS = {0.3: 1, 1.0: 2, 2.0: 1}
GROUP_SIZES = {3: 2, 5: 2, 10: 2, 40: 1}

ROWS_PER_COLUMN = (0.02, 500)
ROWS_PER_COLUMN_IF_SQUARE = (0.5, 2)
SQUARE_SHARE = 0.35
# These sizes give a peer some hundredths of a second for a path.
DENSE_ENTRIES = (2e4, 6e5)
SQUARE_ENTRIES = (1e4, 1.5e5)
SPARSE_CELLS = (2e5, 4e6)
ENTRIES_IN_A_SPARSE_ROW = (4, 50)
FEWEST_ROWS = 60
LEVELS = (4, 600)
ROWS_PER_LEVEL = (3, 300)
MOST_ROWS_WITH_FACTORS = 10_000
EFFECTS = (3, 300)
GROUP_SHARE = 0.2
FORMULA_SHARE = 0.3


def _pick(rng: np.random.Generator, odds: dict[Any, int]) -> Any:
    shares = np.array(list(odds.values())) / sum(odds.values())
    return list(odds)[rng.choice(len(odds), p=shares)]


def _between(rng: np.random.Generator, ends: tuple[float, float]) -> float:
    """Draw evenly on the log scale."""
    return float(np.exp(rng.uniform(*np.log(ends))))


def _shape(rng: np.random.Generator, is_dense: bool, scale: float) -> dict[str, int]:
    is_square = rng.random() < SQUARE_SHARE
    rows_per_column = _between(rng, ROWS_PER_COLUMN_IF_SQUARE if is_square else ROWS_PER_COLUMN)
    dense_entries = SQUARE_ENTRIES if is_square else DENSE_ENTRIES
    cells = scale * _between(rng, dense_entries if is_dense else SPARSE_CELLS)
    n = max(FEWEST_ROWS, round((cells * rows_per_column) ** 0.5))
    return {"n": n, "p": round(n / rows_per_column)}


def _numbers(rng: np.random.Generator, family: str, alpha: float, scale: float) -> dict[str, Any]:
    fields: dict[str, Any] = {**_shape(rng, True, scale), "columns": _pick(rng, DENSE_COLUMNS)}
    # These are the families in which a peer has penreg's group lasso.
    may_group = family in ("gaussian", "binomial", "poisson") and alpha == 1
    if may_group and rng.random() < GROUP_SHARE:
        size = min(_pick(rng, GROUP_SIZES), fields["p"] // 2)
        fields["p"] -= fields["p"] % size
        return fields | {"group_size": size, "options": ("group",)}
    return fields | {"options": ("formula",) if rng.random() < FORMULA_SHARE else ()}


def _factors(rng: np.random.Generator, scale: float) -> dict[str, Any]:
    levels = round(scale**0.5 * _between(rng, LEVELS))
    n = round(levels * scale**0.5 * _between(rng, ROWS_PER_LEVEL))
    options = ("only factors", "formula") if rng.random() < 0.5 else ("formula",)
    n = int(np.clip(n, 2 * FEWEST_ROWS, scale * MOST_ROWS_WITH_FACTORS))
    return {"n": n, "p": int(rng.integers(2, 7)), "levels": levels, "options": options}


def _sparse(rng: np.random.Generator, columns: str, scale: float) -> dict[str, Any]:
    shape = _shape(rng, False, scale)
    density = min(_between(rng, ENTRIES_IN_A_SPARSE_ROW) / shape["p"], 0.1)
    return {**shape, "columns": columns, "density": round(density, 4)}


def _workload(rng: np.random.Generator, scale: float) -> Workload:
    family = _pick(rng, FAMILIES)
    alpha = _pick(rng, ALPHAS)
    terms = _pick(rng, TERMS)
    if terms == "numbers":
        design = _numbers(rng, family, alpha, scale)
    elif terms == "factors":
        design = _factors(rng, scale)
    else:
        design = _sparse(rng, terms, scale)
    n_lambdas, least_ratio = _pick(rng, GRIDS)
    return Workload(
        family,
        alpha=alpha,
        effects=round(_between(rng, EFFECTS)),
        signal=_pick(rng, SIGNALS),
        n_lambdas=n_lambdas,
        least_ratio=least_ratio,
        **design,
    )


def draw_workloads(count: int, seed: int, scale: float = 1.0) -> list[Workload]:
    """Return workloads that have about `scale` times the usual number of cells."""
    rng = np.random.default_rng(seed)
    return [_workload(rng, scale) for _ in range(count)]


def kind_of(workload: Workload) -> str:
    """Return the heading under which a drawn workload is averaged."""
    if workload.levels:
        return "factors"
    if workload.density:
        return "sparse"
    if "group" in workload.options:
        return "groups"
    least, most = ROWS_PER_COLUMN_IF_SQUARE
    if workload.n < least * workload.p:
        return "wide"
    return "tall" if workload.n > most * workload.p else "square"
