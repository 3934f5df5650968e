# %% [markdown]
# # Overfitting, bias and variance
#
# Why would a model do better by fitting its data worse? The data here are simulated, because the
# answer is only visible when the truth is known.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import penreg
from penreg.simulate import bias_variance, linear


def wave(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    return pd.DataFrame({"x": x, "y": np.sin(3 * x) + rng.normal(0, 0.4, n)})


train, test = wave(25, seed=0), wave(2000, seed=1)

# %% [markdown]
# ## A flexible model learns the noise
#
# Fit polynomials of growing degree to 25 noisy points of a sine wave, with no penalty.

# %% Polynomial fits, and their error against degree
fits = {d: penreg.fit(f"y ~ poly(x, {d})", train).at(0) for d in range(1, 13)}
errors = pd.DataFrame(
    {
        name: {d: fit.assess(rows)["mse"] for d, fit in fits.items()}
        for name, rows in [("train", train), ("test", test)]
    }
)
print(errors.loc[[1, 3, 6, 9, 12]].rename_axis("degree").round(3))

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
grid = pd.DataFrame({"x": np.linspace(-1, 1, 300)})
left.scatter(train["x"], train["y"], color="black", s=15)
for degree in (1, 3, 12):
    left.plot(grid["x"], fits[degree].predict(grid), label=f"degree {degree}")
left.set(xlabel="x", ylabel="y", ylim=(-2.5, 2.5))
left.legend()
errors.plot(ax=right, marker="o", logy=True, xlabel="Degree", ylabel="Mean squared error")

# %% [markdown]
# Training error falls with every degree. Test error falls while the curve is learning the wave,
# and rises once it is chasing single points. No model can expect less than 0.16 on new rows, the
# variance of the noise, so a training error far below that is a warning.
#
# ## More rows pay for more flexibility
#
# A learning curve repeats the comparison on samples of growing size.

# %% Training and held-out error against the number of rows
formulas = {"line": "y ~ x", "degree 8": "y ~ poly(x, 8)"}
curve = penreg.learning_curve(
    formulas, wave(500, seed=2), lam=0, sizes=[25, 35, 50, 100, 200, 400], repeats=4
)
print(curve.table.pivot(index="size", columns="formula", values="held_out").round(3))
curve.plot()

# %% [markdown]
# The line wins on the fewest rows, but more rows hardly help it: it has the wrong shape. That is
# *bias*. The polynomial can take the right shape, but on few rows it depends on which ones it saw.
# That is *variance*, and it fades as rows are added.
#
# ## A penalty trades one for the other
#
# The expected squared error on a new response is noise + bias² + variance. Take 50 rows and 30
# columns, of which 10 have large coefficients and 20 small ones, with noise of variance 1. For
# ridge the three parts can be computed exactly.

# %% The parts of ridge's error against lambda
simulation = linear("mixed")
parts = bias_variance(simulation, alpha=0, lambda_scale="rss")
print(parts.summary())
parts.plot()

# %% [markdown]
# Least squares has no bias, and a variance of 31/50: one noise variance for each coefficient,
# shared among the rows. Ridge accepts a little bias and sheds more than that in variance.
#
# With real data the truth is unknown, so cross-validation estimates the sum of the three. The
# training error, drawn beside it, only ever asks for less penalty.

# %% Cross-validated and training error against lambda
ridge = penreg.fit("y ~ .", simulation.data, alpha=0, lambda_scale="rss")
ridge.cv().plot(train=True)

# %% [markdown]
# ## The better penalty depends on the truth
#
# Keep the 10 large coefficients, and let the other 20 be zero, small, or as large as the first.

# %% Bias and variance of ridge and the lasso under three truths
_, axes = plt.subplots(3, 2, figsize=(10, 9), layout="constrained", sharey="row")
least = {}
for row, pattern in zip(axes, ["sparse", "mixed", "moderate"], strict=True):
    for ax, (name, alpha) in zip(row, [("ridge", 0), ("lasso", 1)], strict=True):
        parts = bias_variance(linear(pattern), alpha=alpha, repeats=100)
        parts.plot(ax=ax).set_title(f"{name}, {pattern} truth")
        least[pattern, name] = parts.best["error"]
print(pd.Series(least).unstack(sort=False).round(3))

# %% [markdown]
# The lasso wins when most coefficients are zero, since it can drop those columns and their
# variance with them. Ridge wins when every column matters. In between they are close. If you do
# not know which case is yours, `path.cv(alphas=[0, 0.5, 1])` compares them on the same folds.
#
# Next: [how the two penalties differ](../docs/vignettes/ridge_and_lasso.md).

# %%
plt.show()
