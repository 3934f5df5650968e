# %% [markdown]
# # Ridge against the lasso
#
# Both add a price on the coefficients b to the residual sum of squares (RSS):
#
# - ridge minimizes RSS + λ Σ b²
# - the lasso minimizes RSS + λ Σ |b|
#
# The small difference has large effects.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.api as sm

import penreg
from penreg.simulate import linear

# %% [markdown]
# ## The objectives, checked
#
# By default penreg scales the columns, adds an intercept and measures lambda as glmnet does. These
# options turn all that off, and leave exactly the two formulas above.

# %%
textbook = {"lambda_scale": "rss", "standardize": False, "intercept": False, "tol": 1e-9}
simulation = linear("sparse")
X, y = simulation.X.to_numpy(), simulation.y.to_numpy()
ridge = penreg.fit_xy(X, y, alpha=0, **textbook)
lasso = penreg.fit_xy(X, y, alpha=1, **textbook)

least_squares = np.linalg.solve(X.T @ X, X.T @ y)
closed_form = np.linalg.solve(X.T @ X + 20 * np.eye(30), X.T @ y)
print("Lambda 0 is least squares:", np.allclose(lasso.coef(0), least_squares))
print("Ridge is (X'X + 20 I)^-1 X'y:", np.allclose(ridge.coef(20), closed_form))
print(f"Largest at lambda 1e6: ridge {ridge.coef(1e6).abs().max():.5f}")
print(f"Largest at lambda 1e6: lasso {lasso.coef(1e6).abs().max():.5f}")

# %% [markdown]
# ## Ridge shrinks, the lasso selects
#
# In this simulation 10 of the 30 columns matter. They are in colour, and the others are grey.

# %% Ridge and lasso paths, with the true features in colour
ridge = penreg.fit("y ~ .", simulation.data, alpha=0)
lasso = penreg.fit("y ~ .", simulation.data, alpha=1)
_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained", sharey=True)
ridge.plot_path(highlight=simulation.nonzero, ax=left).set_title("Ridge")
lasso.plot_path(highlight=simulation.nonzero, ax=right).set_title("Lasso")

# %% [markdown]
# As lambda grows, ridge pulls every coefficient towards zero, but keeps all 30. The lasso sets
# them to exactly zero, most of the grey ones first.
#
# One lambda means different things to the two, so compare them at equal *degrees of freedom*: the
# number of coefficients that a fit has, in effect, spent.

# %% True, least squares, ridge and lasso coefficients
models = {"least squares": ridge.at(0), "ridge": ridge.at(df=15), "lasso": lasso.at(df=15)}
for name, model in models.items():
    print(f"{name:14} df {model.df:2.0f}, {len(model.selected)} nonzero")
penreg.plot_coef({"true": simulation.coef} | models, most=16)

# %% [markdown]
# These are the 16 largest. Least squares is near the real effects, `x0` to `x9`, but invents
# others. Both penalties understate the real ones, and only the lasso removes any of the rest.
#
# ## Why the lasso gives zeros
#
# A penalty acts like a budget. With two coefficients, the lasso's budget is a diamond and ridge's
# is a disc. The solution is where the contours of the RSS, growing outwards from least squares,
# first touch it.

# %% Contours of the RSS touching a diamond and a disc
two = linear([2, 0.5], correlation=0.3)
X, y = two.X.to_numpy(), two.y.to_numpy()
b0, b1 = np.meshgrid(np.linspace(-1.5, 3.5, 300), np.linspace(-1.5, 2, 300))
rss = ((y - b0[..., None] * X[:, 0] - b1[..., None] * X[:, 1]) ** 2).sum(axis=-1)

_, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for ax, (name, alpha, power) in zip(axes, [("Ridge", 0, 2), ("Lasso", 1, 1)], strict=True):
    path = penreg.fit_xy(X, y, alpha=alpha, **textbook)
    best = path.coef(120).to_numpy()
    print(name, best.round(3))
    budget, reached = np.sum(np.abs(best) ** power), np.sum((y - X @ best) ** 2)
    ax.contourf(b0, b1, np.abs(b0) ** power + np.abs(b1) ** power, [0, budget], colors="lightblue")
    ax.contour(b0, b1, rss, np.linspace(rss.min(), reached, 5)[1:], colors="grey")
    ax.plot(*path.coef(0), "k+", label="least squares")
    ax.plot(*best, "ro", label="penalized")
    ax.set(title=name, xlabel="b0", ylabel="b1", aspect="equal")
axes[1].legend(loc="upper left")

# %% [markdown]
# The diamond has corners, they lie on the axes, and a contour often meets a corner first. There
# one coefficient is exactly 0. No point of the disc is special.
#
# ## The simplest case
#
# If X is the identity matrix, each coefficient has one observation to itself. Ridge then divides
# it by 1 + λ. The lasso moves it λ/2 towards zero, and stops there. A third penalty,
# [MCP](../docs/penalties.md#mcp-and-scad), gives the lasso's zeros but leaves large values alone.

# %% Ridge, lasso and MCP estimates against the observation
y, lam = np.linspace(-3, 3, 25), 2
ridge_b = penreg.fit_xy(np.eye(25), y, alpha=0, **textbook).coef(lam).to_numpy()
lasso_b = penreg.fit_xy(np.eye(25), y, alpha=1, **textbook).coef(lam).to_numpy()
print("Ridge:", np.allclose(ridge_b, y / (1 + lam)))
print("Lasso:", np.allclose(lasso_b, np.sign(y) * np.maximum(np.abs(y) - lam / 2, 0)))
estimates = pd.DataFrame({"least squares": y, "ridge": ridge_b, "lasso": lasso_b}, index=y)
mcp = penreg.fit_xy(np.eye(25), y, penalty=penreg.MCP(concavity=2), **textbook)
estimates["MCP"] = mcp.coef(lam).to_numpy()
estimates.plot(marker=".", xlabel="Observation", ylabel="Coefficient", figsize=(7, 4.6))

# %% [markdown]
# ## Ridge steadies collinear data
#
# Longley's (1967) data explain US employment over 16 years by six economic series, most of which
# rise together. Leave out each year in turn, and watch the range of the standardized coefficients.

# %%
longley = sm.datasets.longley.load_pandas().data
paths = [penreg.fit("TOTEMP ~ .", longley.drop(index=year), alpha=0) for year in longley.index]
ranges = {}
for name, lam in [("least squares", 0), ("ridge", 100)]:
    coefs = pd.DataFrame([path.coef(lam, standardized=True) for path in paths])
    ranges[name] = coefs.drop(columns="Intercept").agg(["min", "max"]).T
print(pd.concat(ranges, axis=1).round().astype(int))

# %% [markdown]
# One year moves the least squares coefficients of `GNP` and `YEAR` by thousands, and ridge's by a
# few hundred at most. Give the same column twice, and least squares has no single answer at all.
# Ridge still has one: it splits the effect evenly.

# %%
twice = penreg.fit("TOTEMP ~ GNP + copy", longley.assign(copy=longley["GNP"]), alpha=0)
print(twice.coef(100).round(4))

# %% [markdown]
# ## Units and origins do not matter
#
# The intercept is never penalized, and each column is penalized in its own standard deviations.
# So adding 100 to the response moves only the intercept, and giving age in months changes no
# prediction.

# %%
data = penreg.datasets.prostate()
shifted, in_months = data.assign(lpsa=data["lpsa"] + 100), data.assign(age=data["age"] * 12)
plain, after_shift, after_months = (
    penreg.fit("lpsa ~ lcavol + age", rows, alpha=0).at(0.1) for rows in (data, shifted, in_months)
)
coefs = {"plain": plain.coef(), "shifted": after_shift.coef(), "months": after_months.coef()}
print(pd.DataFrame(coefs).round(5))
print("Same predictions:", np.allclose(plain.predict(data), after_months.predict(in_months)))

# %% [markdown]
# ## The prostate data
#
# Table 3.3 of Hastie, Tibshirani and Friedman's *The Elements of Statistical Learning* compares
# the methods on the data of Stamey et al. (1989). It scales the predictors on all 97 men, and fits
# on 67 of them.

# %% Ridge and lasso paths on the prostate data
predictors = data.columns.drop(["lpsa", "train"])
data[predictors] = (data[predictors] - data[predictors].mean()) / data[predictors].std()
train, test = data.query("train"), data.query("not train")
ridge = penreg.fit("lpsa ~ . - train", train, alpha=0, standardize=False, lambda_min_ratio=1e-6)
lasso = penreg.fit("lpsa ~ . - train", train, alpha=1)

models = {"least squares": lasso.at(0), "ridge": ridge.at(df=5), "lasso": lasso.at(0.2091)}
table = pd.DataFrame({name: model.coef() for name, model in models.items()})
table.loc["test error"] = [model.assess(test)["mse"] for model in models.values()]
print(table.round(3))

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained", sharey=True)
ridge.plot_path("df", marks={"chosen": models["ridge"].lam}, ax=left).set_title("Ridge")
lasso.plot_path("norm", marks={"chosen": 0.2091}, ax=right).set_title("Lasso")

# %% [markdown]
# Both penalties beat least squares on the 30 test rows, and the lasso does so with four
# predictors. The book's ridge takes the mean response as its intercept, 2.452, where penreg fits
# one; the slopes agree to 0.002.
#
# Next: [logistic regression](../docs/vignettes/logistic.md).

# %%
plt.show()
