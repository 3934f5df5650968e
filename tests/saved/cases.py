"""The models that are saved in the tests. Run this to write the files of a new format version.

The files of a version that has been released are never written again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.genmod import families

import penreg
from penreg.saved.json_migrations import VERSION

FOLDER = Path(__file__).parent
NUMERIC = ["a", "b", "dose", "gappy"]


def hinge(x, at):
    return (x - at).clip(lower=0)


def rows(n=150, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "a": rng.normal(size=n),
            "b": rng.normal(5, 2, size=n),
            "dose": rng.uniform(1, 9, size=n),
            "gappy": np.where(np.arange(n) % 5 == 2, np.nan, rng.normal(size=n)),
            "region": rng.choice(["east", "west", "Zürich"], size=n),
            "flag": rng.random(n) < 0.5,
            "w": rng.uniform(0.5, 2, size=n),
        }
    )
    eta = 0.6 * data.a - 0.2 * (data.b - 5) + 0.5 * (data.region == "west")
    eta += 0.3 * data.gappy.fillna(0)
    return data.assign(
        y=eta + rng.normal(size=n),
        z=data.dose + rng.normal(size=n),
        sick=np.where(eta + rng.logistic(size=n) > 0, "yes", "no"),
        grade=np.digitize(eta + rng.normal(size=n), [-0.5, 0.5]) + 1,
        count=rng.poisson(np.exp(eta) * data.dose),
        others=rng.poisson(4, size=n) + 1,
        cost=rng.gamma(3, np.exp(eta / 2)),
        time=np.ceil(rng.exponential(10 * np.exp(-eta))),
        status=(rng.random(n) < 0.7).astype(int),
    ).round(4)


PLAIN = "a + b + region"
FORMULAS = {
    "gaussian": (
        "y ~ poly(a, 2) + ns(b, df=3) + bs(dose, df=4) + scale(gappy) + region * flag",
        {"alpha": 0.5, "missing": "mean", "weights": "w"},
    ),
    "gaussian_group": (
        "y ~ a + region + cut(dose, c(0, 3, 6, Inf)) + gappy",
        {"group": True, "missing": "drop"},
    ),
    "gaussian_own_function": (
        "y ~ a + hinge(b, 5) + C(region, ref='west') - 1",
        {"adaptive": True},
    ),
    "binomial": (f"sick ~ {PLAIN}", {"family": "binomial", "contrasts": "onehot"}),
    "binomial_counts": (f"cbind(count, others) ~ {PLAIN}", {"family": "binomial"}),
    "poisson": (f"count ~ {PLAIN} + offset(log(dose))", {"family": "poisson"}),
    "gamma": (f"cost ~ {PLAIN}", {"family": "gamma", "alpha": 0}),
    "multinomial": (f"grade ~ {PLAIN}", {"family": penreg.Multinomial(grouped=True)}),
    "mgaussian": (f"cbind(y, z) ~ {PLAIN} + dose", {"family": penreg.MultiGaussian(True)}),
    "cox": (f"Surv(time, status) ~ {PLAIN} + strata(flag)", {}),
    "probit": (f"sick ~ {PLAIN}", {"family": families.Binomial(families.links.Probit())}),
    "tweedie": (f"count ~ {PLAIN}", {"family": families.Tweedie(families.links.Power(0.2), 1.5)}),
    "negative_binomial": (f"count ~ {PLAIN}", {"family": families.NegativeBinomial(alpha=0.7)}),
}
ARRAYS = {
    "xy_named": (
        lambda d: (d[NUMERIC], d.sick == "yes", {"offset": d.w}),
        {"family": "binomial", "missing": "mean"},
    ),
    "xy_unnamed_cox": (
        lambda d: (d[NUMERIC[:3]].to_numpy(), penreg.Surv(d.time, d.status), {}),
        {"ties": "breslow"},
    ),
}
# What the first release could not fit.
LATER_FORMULAS = {
    "smooths": ("y ~ s(a) + s(b, monotone='down') + steps(round(dose)) + region", {}),
    "hierarchy": ("y ~ (a + b + region)^2", {"hierarchy": True}),
    "levels": ("y ~ a + b + (1 | region) | flag", {}),
    "named_groups": (
        f"y ~ {PLAIN}",
        {"penalty": penreg.MCP(4), "group": {"P1": ["a", "b"], "P2": ["b", "region"]}},
    ),
    "quantile": (f"y ~ {PLAIN}", {"family": penreg.Quantile(0.7)}),
    "huber": (f"y ~ {PLAIN}", {"family": "huber"}),
    "negbin": (f"count ~ {PLAIN}", {"family": "negbin"}),
    "tweedie_by_name": (f"count ~ {PLAIN}", {"family": "tweedie"}),
    "ordinal": (f"grade ~ {PLAIN}", {"family": "ordinal"}),
    "fine_gray": (f"Surv(time, status * (1 + flag), cause=1) ~ {PLAIN}", {}),
    "matched": (f"sick ~ {PLAIN} + strata(flag)", {"family": "binomial"}),
}
NAMES = [*FORMULAS, *ARRAYS, *LATER_FORMULAS]


def fitted(name):
    if name not in ARRAYS:
        formula, options = (FORMULAS | LATER_FORMULAS)[name]
        return penreg.fit(formula, rows(), lambdas=[0.02], **options).at(0.02)
    inputs, options = ARRAYS[name]
    X, y, per_row = inputs(rows())
    return penreg.fit_xy(X, y, lambdas=[0.02], **per_row, **options).at(0.02)


def load(file):
    return penreg.load(file, functions={"hinge": hinge})


def new_rows():
    return pd.read_csv(FOLDER / "new.csv", encoding="utf-8")


def results(name, model):
    """Return all that a model says about the new rows, as JSON data."""
    new = new_rows()
    X, y, per_row = ARRAYS[name][0](new) if name in ARRAYS else (new, None, {})
    numbers = {
        "coef": model.coef(),
        "standardized": model.coef(standardized=True),
        "link": model.predict(X, type="link", **per_row),
        "response": model.predict(X, **per_row),
        "measures": model.assess(X, y, **per_row).measures,
    }
    if "cox" in name:
        numbers["survival"] = model.predict(X, type="survival", times=[0, 3, 10.5])
    labels = {"names": model.coef().index.tolist(), "selected": model.selected}
    if "class" in numbers["measures"]:
        labels["class"] = model.predict(X, type="class", **per_row).tolist()
    return {
        "numbers": {key: [repr(v) for v in np.ravel(v).tolist()] for key, v in numbers.items()},
        "labels": labels,
    }


if __name__ == "__main__":
    folder = FOLDER / f"v{VERSION}"
    folder.mkdir()
    lines = []
    for name in NAMES:
        model = fitted(name)
        model.save(folder / f"{name}.json")
        lines.append(f'"{name}": {json.dumps(results(name, model))}')
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
