"""What fixed effects and random intercepts cost, against the same fit without them.

Run it with `python -m benchmarks.effects`. Memory is the peak that a fit adds to the data.
"""

import numpy as np
import pandas as pd

import penreg
from benchmarks import measuring

ROWS = 300_000
COLUMNS = 40
PEOPLE = 30_000
YEARS = 20
FIRMS = 3_000
MEGABYTE = 2**20

CASES = [
    ("gaussian", "y ~ . | person + year"),
    ("gaussian", "y ~ . | person + firm"),
    ("gaussian", "y ~ . + (1 | person) + (1 | year)"),
    ("poisson", "y ~ . | person + year"),
    ("binomial", "y ~ . | person + year"),
]


def panel(family: str) -> pd.DataFrame:
    """Return shuffled rows, whose columns are correlated with the effects of their people."""
    rng = np.random.default_rng(0)
    person = rng.integers(PEOPLE, size=ROWS)
    year = rng.integers(YEARS, size=ROWS)
    has_moved = rng.random(ROWS) < 0.2
    firm = np.where(has_moved, rng.integers(FIRMS, size=ROWS), person % FIRMS)
    ability = rng.normal(scale=0.5, size=PEOPLE)[person]
    X = rng.normal(size=(ROWS, COLUMNS)) + ability[:, None]
    slopes = np.zeros(COLUMNS)
    slopes[:10] = rng.normal(scale=0.2, size=10)
    eta = X @ slopes + ability + rng.normal(scale=0.3, size=YEARS)[year]
    if family == "poisson":
        y = rng.poisson(np.exp(eta))
    elif family == "binomial":
        y = rng.random(ROWS) < 1 / (1 + np.exp(-eta))
    else:
        y = eta + rng.normal(size=ROWS)
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(y=y.astype(float), person=person, year=year, firm=firm)


def cost(formula: str, data: pd.DataFrame, family: str) -> tuple[float, float]:
    """Return the seconds and the megabytes of a default path."""

    def fit() -> None:
        penreg.fit(formula, data, family=family, progress=False)

    return measuring.warm_seconds(fit), measuring.peak_bytes(fit) / MEGABYTE


def main() -> None:
    print(measuring.describe_machine())
    print(f"{ROWS:,} rows, {COLUMNS} columns; {PEOPLE:,} people, {YEARS} years, {FIRMS:,} firms\n")
    print("| Family | Formula | Time | Without | Ratio | Memory | Without | Ratio |")
    print("|---|---|---|---|---|---|---|---|")
    for family, formula in CASES:
        data = panel(family)
        unused = [name for name in ("person", "year", "firm") if name not in formula]
        data = data.drop(columns=unused)
        columns = " + ".join(f"x{j}" for j in range(COLUMNS))
        plain_seconds, plain_memory = cost(f"y ~ {columns}", data, family)
        seconds, memory = cost(formula, data, family)
        cells = [
            family,
            "`" + formula.replace("|", "\\|") + "`",
            measuring.format_seconds(seconds),
            measuring.format_seconds(plain_seconds),
            f"{seconds / plain_seconds:.1f}x",
            f"{memory:.0f} MB",
            f"{plain_memory:.0f} MB",
            f"{memory / plain_memory:.1f}x",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
