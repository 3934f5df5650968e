"""The simulated studies on which `benchmarks.inference` judges intervals."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special

import penreg
from benchmarks.data import draw_columns

Rng = np.random.Generator
#: The middle effect per standard deviation: about five standard errors on independent columns.
EFFECTS = {"gaussian": 0.4, "binomial": 0.9, "poisson": 0.3}
OTHER_EFFECTS = {"cox": 0.5, "ordinal": 0.7, "probit": 0.5, "negbin": 0.4, "gamma": 0.25}
OTHER_EFFECTS |= {"tweedie": 0.35, "quantile": 0.5, "huber": 0.5}
#: Effects lie on random columns, or on adjacent ones, where they mask each other.
COLUMNS = ("independent", "AR(0.8)", "AR(0.5), adjacent")
TRUE_EFFECTS = 6


@dataclass(frozen=True)
class Study:
    X: np.ndarray
    y: Any
    beta: np.ndarray
    family: str
    groups: np.ndarray | None = None
    #: The factors of the fixed effects or random intercepts, and what they add to the formula.
    factors: dict[str, np.ndarray] = field(default_factory=dict)
    bars: str = ""
    #: Whether the first column is the hard one, so that it alone stands for the true effects.
    is_about_first: bool = False

    def fit(self, **options: Any) -> penreg.Path:
        probit = sm.families.Binomial(sm.families.links.Probit())
        family = probit if self.family == "probit" else self.family
        if not self.bars:
            return penreg.fit_xy(self.X, self.y, family=family, **options)
        data = pd.DataFrame(self.X).add_prefix("x").assign(y=self.y, **self.factors)
        return penreg.fit(f"y ~ . {self.bars}", data, family=family, **options)


def respond(family: str, eta: np.ndarray, rng: Rng) -> Any:
    n = len(eta)
    match family:
        case "gaussian":
            return eta + rng.normal(size=n)
        case "binomial":
            return rng.binomial(1, special.expit(eta))
        case "probit":
            return rng.binomial(1, special.ndtr(eta))
        case "poisson":
            return rng.poisson(np.exp(0.5 + eta))
        case "negbin":
            return rng.poisson(np.exp(0.5 + eta) * rng.gamma(2, 1 / 2, n))
        case "gamma":
            return rng.gamma(2, np.exp(eta) / 2)
        case "tweedie":
            return rng.gamma(rng.poisson(2 * np.exp(eta / 2)), np.exp(eta / 2) / 2)
        case "ordinal":
            return np.digitize(eta + rng.logistic(size=n), [-1.5, 0, 1.5])
        case "quantile" | "huber":
            return eta + rng.standard_t(3, n)
        case "cox":
            events, ends = rng.exponential(np.exp(-eta)), rng.exponential(2.5, n)
            return penreg.Surv(np.minimum(events, ends), events < ends)
    raise ValueError(f"unknown family {family!r}")


def draw_effects(
    family: str, columns: str, n: int, p: int, rng: Rng, strength: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return X and the coefficients, of which a few are 0.5 to 1.5 times the middle effect."""
    X = draw_columns(columns.partition(",")[0], n, p, rng)
    X /= X.std(axis=0)
    sizes = strength * (EFFECTS | OTHER_EFFECTS)[family] * np.linspace(0.5, 1.5, TRUE_EFFECTS)
    among = TRUE_EFFECTS if columns.endswith("adjacent") else p
    beta = np.zeros(p)
    beta[rng.choice(among, TRUE_EFFECTS, replace=False)] = sizes * rng.choice([-1, 1], TRUE_EFFECTS)
    return X, beta


def plain(family: str, columns: str, n: int, p: int, rng: Rng, strength: float = 1.0) -> Study:
    X, beta = draw_effects(family, columns, n, p, rng, strength)
    return Study(X, respond(family, X @ beta, rng), beta, family)


def noisy_tenth(family: str, n: int, p: int, rng: Rng) -> Study:
    """The first column marks a treated tenth, which is four times as noisy as the rest."""
    X, beta = draw_effects("poisson", "independent", n, p, rng)
    is_treated = np.arange(n) < n // 10
    X[:, 0] = is_treated
    beta[0] = 1.0
    eta = X @ beta
    shapes = np.where(is_treated, 1.0, 16.0)
    means = np.exp(0.5 + eta) * rng.gamma(shapes, 1 / shapes)
    y = {
        "gaussian": eta + rng.normal(size=n) * np.where(is_treated, 4, 1),
        "poisson": rng.poisson(means),
        "gamma": means,
    }
    return Study(X, y[family], beta, family, is_about_first=True)


def rare_columns(family: str, n: int, p: int, rng: Rng) -> Study:
    """Each column marks 1% of the rows. The first raises an event rate of 3%."""
    X = rng.permuted(np.tile(np.arange(n)[:, None] < n // 100, p), axis=0).astype(float)
    beta = np.zeros(p)
    beta[0] = 3.0
    shift = 3.5 if family == "binomial" else 4.0
    return Study(X, respond(family, X @ beta - shift, rng), beta, family, is_about_first=True)


def rare_events(n: int, p: int, rng: Rng) -> Study:
    """About 5% of the rows have the event."""
    X, beta = draw_effects("binomial", "AR(0.5)", n, p, rng, 0.6)
    return Study(X, respond("binomial", X @ beta - 3.7, rng), beta, "binomial")


def confounded(family: str, n: int, p: int, rng: Rng) -> Study:
    """A treatment depends strongly on five columns, whose own effects a lasso often misses."""
    X = draw_columns("AR(0.5)", n, p, rng)
    X[:, 0] = X[:, 1:6].sum(axis=1) / 2 + rng.normal(size=n)
    beta = np.zeros(p)
    beta[:6] = (EFFECTS | OTHER_EFFECTS)[family] * np.array([0.6, *[0.25] * 5])
    return Study(X, respond(family, X @ beta, rng), beta, family, is_about_first=True)


def _shared(groups: np.ndarray, rng: Rng, *shape: int) -> np.ndarray:
    return rng.normal(size=(groups.max() + 1, *shape))[groups]


def clustered(family: str, n_clusters: int, n: int, p: int, rng: Rng) -> Study:
    """Clusters are uneven, and share half of the variance of the columns and of the noise.

    The first column is a treatment of a third of them. The coefficients are marginal.
    """
    sizes = rng.lognormal(0, 0.6, n_clusters)
    groups = np.append(np.arange(n_clusters), rng.choice(n_clusters, n, p=sizes / sizes.sum()))[:n]
    X, beta = draw_effects(family, "independent", n, p, rng, 0.7)
    X = (X + _shared(groups, rng, p)) / np.sqrt(2)
    X[:, 0] = groups % 3 == 0
    beta[0] = 0.5
    eta = X @ beta
    noise = (rng.normal(size=n) + _shared(groups, rng)) / np.sqrt(2)
    chances = special.ndtr(noise)
    y = {
        "gaussian": eta + noise,
        "binomial": chances < special.expit(eta),
        "poisson": rng.poisson(np.exp(eta + noise / 2)),
        "cox": penreg.Surv(-np.log(chances) * np.exp(-eta), np.ones(n)),
    }
    return Study(X, y[family], beta, family, groups)


def panel(family: str, n_units: int, n_periods: int, p: int, rng: Rng) -> Study:
    """Units' effects go with the columns. A gaussian unit's noise is AR(0.8) over the periods."""
    n = n_units * n_periods
    unit, period = np.divmod(np.arange(n), n_periods)
    X, beta = draw_effects(family, "independent", n, p, rng, 0.7)
    X[:, 0] = period >= rng.integers(1, 2 * n_periods, n_units)[unit]
    beta[0] = 0.5
    effects = _shared(unit, rng) / 2
    X[:, 1:] += effects[:, None] / 2
    eta = X @ beta + effects + _shared(period, rng) / 4
    y = respond(family, eta, rng)
    if family == "gaussian":
        y = eta + draw_columns("AR(0.8)", n_units, n_periods, rng).ravel()
    study = Study(X, y, beta, family, None, {"unit": unit, "period": period}, "| unit + period")
    return replace(study, groups=unit) if family == "gaussian" else study


def mixed(n_clusters: int, n: int, p: int, rng: Rng) -> Study:
    """The gaussian clusters, modelled by a random intercept."""
    study = clustered("gaussian", n_clusters, n, p, rng)
    assert study.groups is not None
    return replace(study, groups=None, factors={"site": study.groups}, bars="+ (1 | site)")


Draw = Callable[[Rng], Study]
_WIDTHS = (40, 300)
#: By part, and then by the label of a row.
STUDIES: dict[str, dict[str, Draw]] = {
    "columns": {
        f"{family}, {columns}, 200 x {p}": partial(plain, family, columns, 200, p)
        for family, columns, p in itertools.product(EFFECTS, COLUMNS, _WIDTHS)
    }
    | {
        "binomial, effects doubled, 200 x 300": partial(
            plain, "binomial", "independent", 200, 300, strength=2.0
        ),
        "binomial, independent, 500 x 40": partial(plain, "binomial", "independent", 500, 40),
    },
    "families": {
        f"{family}, {n} x {p}": partial(plain, family, "AR(0.5)", n, p)
        for family, (n, p) in itertools.product(OTHER_EFFECTS, ((400, 15), (200, 150)))
    },
    "unequal": {
        f"{family}, 300 x {p}": partial(noisy_tenth, family, 300, p)
        for family, p in itertools.product(("gaussian", "poisson", "gamma"), (20, 200))
    },
    "rare": {
        f"{family}, rare columns, 1,000 x {p}": partial(rare_columns, family, 1000, p)
        for family, p in itertools.product(("binomial", "poisson"), (2, 30))
    }
    | {f"binomial, 5% events, 1,000 x {p}": partial(rare_events, 1000, p) for p in (8, 100)},
    "confounded": {
        f"{family}, 200 x 150": partial(confounded, family, 200, 150)
        for family in ("gaussian", "binomial", "cox")
    },
    "clusters": {
        f"{family}, {count} clusters, 600 x {p}": partial(clustered, family, count, 600, p)
        for (family, p), count in itertools.product(
            [("gaussian", 8), ("binomial", 8), ("poisson", 8), ("cox", 8), ("gaussian", 200)],
            (15, 50),
        )
    },
    "panels": {
        f"{family}, {units} units x {periods}, {p} columns": partial(
            panel, family, units, periods, p
        )
        for family, units, periods, p in [
            ("gaussian", 15, 10, 8),
            ("gaussian", 50, 6, 150),
            ("poisson", 100, 4, 8),
            ("binomial", 100, 10, 8),
        ]
    }
    | {
        f"gaussian, {count} random intercepts, 600 x {p}": partial(mixed, count, 600, p)
        for count, p in [(15, 8), (50, 200)]
    },
}
