# %% [markdown]
# # Choosing variables and trusting them
#
# A lasso always hands you a list of variables. Which list should you take, would you get it again,
# and how large are the effects? We start with simulated data, where the answers can be checked:
# 200 rows and 300 correlated columns, of which `x0` to `x4` matter.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import penreg
from penreg.simulate import linear

simulation = linear("sparse", n=200, p=300, n_large=5, sigma=1.2, correlation=0.3)
data, truth = simulation.data, set(simulation.nonzero)
path = penreg.fit("y ~ .", data)

# %% [markdown]
# ## Ways to choose
#
# Cross-validation aims at prediction, and a few useless columns with tiny coefficients cost it
# little. Information criteria charge for each column instead. The adaptive lasso penalizes a
# column less if a first ridge fit found it large. The relaxed lasso undoes some of the shrinkage
# on the columns that it selects, and MCP hardly shrinks a large effect at all.

# %%
cv = path.cv()
models = {
    "lambda_min": cv.at("min"),
    "lambda_1se": cv.at("1se"),
    "AIC": path.at(criterion="aic"),
    "BIC": path.at(criterion="bic"),
    "extended BIC": path.at(criterion="ebic"),
    "adaptive": penreg.fit("y ~ .", data, adaptive=True).cv().at(),
    "relaxed": penreg.fit("y ~ .", data, relax=True).cv().at(),
    "MCP": penreg.fit("y ~ .", data, penalty="mcp").cv().at(),
    "five features": path.at(n_features=5),
}
found = {
    name: {"real": len(truth & set(model.selected)), "false": len(set(model.selected) - truth)}
    for name, model in models.items()
}
print(pd.DataFrame(found).T)

# %% [markdown]
# Every rule finds the five real columns. They differ in how many false ones come along. The plain
# lasso needs a small lambda to spare the real effects, and that lets noise in, most of all at
# `lambda_min`. The adaptive and relaxed forms and MCP can keep a large effect without it.
#
# ## Would you get them again?
#
# Stability selection refits on 100 random halves of the rows, and counts how often each term is
# among the first to enter. It also bounds the number of false selections to expect.

# %% How often each term is selected, against lambda
stability = path.stability()
print(stability.summary())
stability.plot()

# %% [markdown]
# The five real columns pass the threshold, and no other does.
#
# ## How large are the effects?
#
# A lasso's coefficients are too small by design. Refitting the chosen columns by least squares
# does not give honest intervals either, since the same rows chose them for looking large.
# With so many columns, `inference` uses the debiased lasso. It corrects the shrinkage, and gives an
# interval for every column.

# %% Debiased estimates with their intervals
inference = path.inference(adjust="holm")
table = inference.to_frame().assign(true=simulation.coef, lasso=cv.coef())
print(table[["true", "lasso", "estimate", "lower", "upper", "p_adjusted"]].head(7).round(3))
print(f"Intervals that cover: {table['true'].between(table['lower'], table['upper']).mean():.0%}")
print("Significant after adjustment:", table.index[table["p_adjusted"] < 0.05].tolist())
inference.plot(most=12)

# %% [markdown]
# The estimates of the real effects are larger than the lasso's, and each interval is meant to
# cover the truth 95% of the time. That leaves room for some 15 of the 295 empty columns to look
# significant, which is why the p-values are adjusted. After that no false one is left, but `x1`,
# a real one, misses too. Its interval is also one of those that miss the truth.
#
# ## On real data
#
# With many rows for each column, the default is the usual regression on all columns. Sample
# splitting instead selects on one half of the rows and fits an ordinary regression on the other, so
# it has only half of the rows for each job. Here are both on the data of Stamey et al. (1989).

# %%
prostate = penreg.fit("lpsa ~ . - train", penreg.datasets.prostate())
print(prostate.inference())

# %%
print(prostate.inference("split"))

# %% [markdown]
# Each table says what it estimates and what it assumes. The manual has more on
# [inference](../docs/inference.md), and its [measured coverage](../docs/reference/coverage.md).
#
# Next: [wide data, large data and saved models](../docs/vignettes/large_data.md).

# %%
plt.show()
