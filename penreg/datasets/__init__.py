"""Data sets that ship with penreg. Each keeps its own credit and terms."""

from importlib.resources import files

import pandas as pd

__all__ = ["castle", "doctor_visits", "pbc", "prostate"]


def _read(name: str) -> pd.DataFrame:
    with files(__name__).joinpath(f"{name}.csv").open() as file:
        return pd.read_csv(file)


def prostate() -> pd.DataFrame:
    """Return the prostate cancer data: 97 men, eight predictors, `lpsa` and a `train` flag.

    The study is Stamey et al. (1989), Journal of Urology 141, 1076-1083. The 67/30 split is that
    of Hastie, Tibshirani and Friedman, The Elements of Statistical Learning. The values were
    rebuilt from the copies in R's bestglm and faraway packages; row 32 has the corrected `lweight`.
    """
    return _read("prostate")


def pbc() -> pd.DataFrame:
    """Return the Mayo Clinic's 418 patients with primary biliary cholangitis, in 20 columns.

    After `days` of follow-up, `status` is "censored", "transplant" or "death". The first 312 were
    randomized to a `drug`; the others have none, and many gaps. All else is at entry: `age` in
    years; `bilirubin`, `cholesterol` and `triglycerides` in mg/dl; `albumin` in g/dl; urine
    `copper` in µg a day; `alk_phos` in U/l; `ast` in U/ml; `prothrombin` time in seconds;
    `platelets`; four clinical signs; and the histologic `stage`, from 1 to 4.

    The data are by Dickson, Grambsch, Fleming, Fisher and Langworthy (1989), whose deposit in the
    UCI Machine Learning Repository (doi:10.24432/C5R02G) is under CC BY 4.0. The values were read
    from R's `survival::pbc`. Columns and levels were renamed, and `age` was rounded.
    """
    return _read("pbc")


def doctor_visits() -> pd.DataFrame:
    """Return the 5,912 people of the RAND Health Insurance Experiment, in 12 columns.

    Each made `visits` to a doctor during `years` of cover, at one of six `site` and under one of 18
    `plan`. A plan has a `coinsurance` in percent, and may have an individual `deductible`. All else
    is at entry: `age` in years, `sex`, `family_size`, family `income` in dollars a year, an index
    of chronic `diseases`, and self-rated `health`, an ordered category.

    The data are by the RAND Corporation, as used in Cameron and Trivedi (2005), Microeconometrics.
    They are in the public domain, according to statsmodels, from whose copy they were read. Each
    person's years were summed, and columns were renamed and rounded.
    """
    health = pd.CategoricalDtype(["excellent", "good", "fair", "poor"], ordered=True)
    return _read("doctor_visits").astype({"health": health})


def castle() -> pd.DataFrame:
    """Return crime in the 50 US states from 2000 to 2010: 550 rows, in 15 columns.

    `law` is 1 in the years after a `state` widened the right to use deadly force in self-defence.
    `homicide`, `burglary`, `larceny`, `car_theft`, `police` and last year's `prisoners` are per
    100,000 people. `unemployment` and `poverty` are in percent, and `income` and the spending on
    `subsidies` and `welfare` in dollars.

    Cheng and Hoekstra (2013), Journal of Human Resources 48, 821-854, compiled the data from the
    FBI's and other US government statistics. The values were read from Nick Huntington-Klein's
    causaldata package, which is under the MIT licence. States and regions were named, logs undone,
    and columns renamed and rounded.
    """
    return _read("castle")
