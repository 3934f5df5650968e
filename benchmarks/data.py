"""Simulated columns and responses, and the real data sets."""

import numpy as np
import pandas as pd
from scipy import signal, sparse, special

import penreg

OUTPUTS = 3
TRUE_EFFECTS = 20


def draw_columns(kind: str, n: int, p: int, rng: np.random.Generator) -> np.ndarray:
    """Return C-ordered columns: "independent", "AR(rho)", "latent-factor", "genotype" or "int8"."""
    if kind == "int8":
        return rng.integers(3, size=(n, p), dtype=np.int8)
    if kind == "genotype":
        # Two haplotypes a row, each with linkage between neighbours.
        thresholds = special.ndtri(rng.uniform(0.05, 0.5, p))
        alleles = [draw_columns("AR(0.8)", n, p, rng) < thresholds for _ in range(2)]
        return np.add(*alleles, dtype=float)
    noise = rng.normal(size=(n, p))
    if kind == "independent":
        return noise
    if kind == "latent-factor":
        return noise + rng.normal(size=(n, 5)) @ rng.normal(size=(5, p))
    rho = float(kind.removeprefix("AR(").removesuffix(")"))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


def draw_sparse(
    kind: str, n: int, p: int, density: float, rng: np.random.Generator
) -> sparse.csc_array:
    """Return "word counts" of Zipf's frequencies, "rare binary" columns, or normal entries."""
    if kind == "word counts":
        n_words = round(density * n * p)
        frequencies = 1 / np.arange(1, p + 1)
        words = rng.choice(p, n_words, p=frequencies / frequencies.sum())
        documents = rng.integers(n, size=n_words)
        return sparse.csc_array((np.ones(n_words), (documents, words)), shape=(n, p))
    X = sparse.random_array(
        (n, p), density=density, format="csc", rng=rng, data_sampler=rng.standard_normal
    )
    if kind == "rare binary":
        X.data[:] = 1
    return X


def draw_frame(
    n: int, p: int, levels: int, rng: np.random.Generator, has_numbers: bool = True
) -> pd.DataFrame:
    """Return p columns: in turn any numbers, text factors and categorical factors."""
    labels = np.array([f"level{k:05}" for k in range(levels)])
    makers = [
        lambda: rng.normal(size=n),
        lambda: rng.choice(labels, n),
        lambda: pd.Categorical(rng.choice(labels, n)),
    ]
    if not has_numbers:
        del makers[0]
    return pd.DataFrame({f"x{j}": makers[j % len(makers)]() for j in range(p)})


def encode(frame: pd.DataFrame) -> sparse.csc_array:
    """Return the treatment coding of the frame, made without penreg."""
    blocks = []
    for _, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            blocks.append(sparse.csc_array(column.to_numpy(float)[:, None]))
        else:
            codes, _ = pd.factorize(column, sort=True)
            blocks.append(
                sparse.csc_array((np.ones(len(codes)), (range(len(codes)), codes)))[:, 1:]
            )
    return sparse.hstack(blocks, format="csc")


def draw_response(
    family: str,
    X: np.ndarray,
    rng: np.random.Generator,
    rare: bool = False,
    effects: int = TRUE_EFFECTS,
    signal: float = 1.0,
) -> np.ndarray:
    """Return a response as tests.oracle.Problem takes it. A `rare` event befalls 5% of rows."""
    n, p = X.shape
    support = rng.choice(p, min(effects, (p + 1) // 2), replace=False)
    signals = X[:, support] @ rng.normal(size=(len(support), OUTPUTS))
    signals = signal * (signals - signals.mean(axis=0)) / signals.std(axis=0).clip(1e-9)
    eta = signals[:, 0]
    match family:
        case "gaussian":
            return 1.5 * eta + rng.normal(size=n)
        case "mgaussian":
            return 1.5 * signals + rng.normal(size=signals.shape)
        case "binomial" | "probit":
            latent = 2 * eta + rng.logistic(size=n)
            return (latent > np.quantile(latent, 0.95 if rare else 0.5)).astype(float)
        case "multinomial" | "multinomial_grouped":
            return np.argmax(1.5 * signals + rng.gumbel(size=signals.shape), axis=1)
        case "poisson":
            return rng.poisson(np.exp(0.5 + 0.6 * eta.clip(-5, 5))).astype(float)
        case "gamma":
            return rng.gamma(3, np.exp(0.6 * eta.clip(-5, 5)) / 3)
        case "cox":
            days = np.ceil(rng.exponential(365 * np.exp(-eta.clip(-8, 8))))
            return np.column_stack([days, rng.random(n) < 0.7])
    raise ValueError(f"unknown family {family!r}")


def with_products(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the columns and those of their pairwise products that vary."""
    values = frame.to_numpy(float)
    first, second = np.triu_indices(values.shape[1], 1)
    values = np.hstack([values, values[:, first] * values[:, second]])
    return pd.DataFrame(values[:, values.std(axis=0) > 0]).add_prefix("x")


def load_real(name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return the predictors and the response of a data set that is installed."""
    from sklearn import datasets as sklearn_data
    from statsmodels import datasets as statsmodels_data

    match name:
        case "prostate":
            data = penreg.datasets.prostate()
            return data.drop(columns=["lpsa", "train"]), data["lpsa"]
        case "diabetes":
            X, y = sklearn_data.load_diabetes(return_X_y=True, as_frame=True)
            return with_products(X), y
        case "breast cancer":
            return sklearn_data.load_breast_cancer(return_X_y=True, as_frame=True)
        case "digits":
            X, y = sklearn_data.load_digits(return_X_y=True, as_frame=True)
            return X.loc[:, X.std() > 0], y % 2
        case "RAND health":
            data = statsmodels_data.randhie.load_pandas()
            return with_products(data.exog), data.endog
        case "1996 election":
            data = statsmodels_data.anes96.load_pandas().data
            return data.drop(columns=["PID", "popul"]), data["PID"].astype(int)
    raise ValueError(f"unknown data set {name!r}")
