"""The stored R results, each with the problem that it answers."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from oracle import Problem
from scipy import sparse

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Case:
    """One call of R. `model` holds what its family's calls share, `stored` what R returned."""

    name: str
    model: dict
    stored: dict

    def __getitem__(self, key):
        # JSON has no infinity, so R writes "Inf".
        return np.array(self.stored[key], dtype=float)

    @property
    def relax(self):
        return self.stored["options"].get("relax", False)

    @functools.cached_property
    def problem(self):
        data = read_data(self.model["data"])
        X = data.loc[:, ~data.columns.str.startswith("y.")].to_numpy(float)
        y = data[["y." + name for name in self.model["response"]]].to_numpy().squeeze()
        options = {key: value for key, value in self.stored["options"].items() if key != "relax"}
        if options.pop("sparse", False):
            X = sparse.csc_array(X)
        for key in options.keys() & {"weights", "offset"}:
            options[key] = np.array(self.model[key])
        for key in options.keys() & {"penalty_factor", "lower", "upper"}:
            options[key] = np.array(options[key], dtype=float)
        if self.model.get("strata"):
            options["strata"] = data["y." + self.model["strata"]].to_numpy()
        return Problem(X, y, self.model["family"], **options)


@functools.cache
def read_data(name):
    return pd.read_csv(FOLDER / "data" / f"{name}.csv")


def glmnet_cases(kind):
    """Return every stored case of one kind: "fits", "grids" or "cvs"."""
    models = {file.stem: json.loads(file.read_text()) for file in FOLDER.glob("glmnet/*.json")}
    return [
        Case(f"{name}-{option}", model, stored)
        for name, model in sorted(models.items())
        for option, stored in dict(model[kind]).items()
    ]


def grpreg_cases(file="grpreg.json"):
    stored = json.loads((FOLDER / file).read_text())
    return [Case(name, case, case) for name, case in stored.items()]


def standardized(problem, solutions):
    """Return the solutions for columns of mean 0 and sd 1."""
    slopes = solutions[:, 1:]
    intercepts = solutions[:, 0] + problem.has_intercept * (problem.means @ slopes)
    return np.concatenate([intercepts[:, None], slopes * problem.sds[:, None]], axis=1)


def gaps(problem, ours, theirs):
    """Return, per lambda, the largest difference on the standardized scale."""
    return np.abs(standardized(problem, ours - theirs)).max(axis=(1, 2))
