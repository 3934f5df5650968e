"""Data sets that ship with penreg."""

from importlib.resources import files

import pandas as pd


def prostate() -> pd.DataFrame:
    """Return the prostate cancer data: 97 men, eight predictors, `lpsa` and a `train` flag.

    The study is Stamey et al. (1989), Journal of Urology 141, 1076-1083. The 67/30 split is that
    of Hastie, Tibshirani and Friedman, The Elements of Statistical Learning. The values were
    rebuilt from the copies in R's bestglm and faraway packages; row 32 has the corrected `lweight`.
    """
    with files(__name__).joinpath("prostate.csv").open() as file:
        return pd.read_csv(file)
