# %% [markdown]
# # Quickstart
#
# Fit a lasso, choose its penalty by cross-validation, and predict.
#
# The data are from 97 men about to have surgery for prostate cancer (Stamey et al., 1989). The
# response `lpsa` is the log of their prostate-specific antigen, and there are eight clinical
# predictors. We hold back the 30 test rows of Hastie, Tibshirani and Friedman's *The Elements of
# Statistical Learning*.

# %%
import matplotlib.pyplot as plt

import penreg

data = penreg.datasets.prostate()
train, test = data.query("train"), data.query("not train")
print(train.head(3).round(2))

# %% [markdown]
# ## Fit the path
#
# The lasso trades the fit to the data against the size of the coefficients, and lambda sets the
# price. One call fits the whole range of lambdas. In the formula, `.` is every other column.
# `alpha=1` is the lasso, `alpha=0` is ridge, and anything between is an elastic net.
#
# The first fit on a machine pauses to compile the solver. Later ones do not.

# %%
path = penreg.fit("lpsa ~ . - train", train, alpha=1)
print(path.summary())

# %% [markdown]
# At the largest lambda the model is only an intercept. As lambda falls the predictors enter in
# turn, led by `lcavol`, the log of the cancer's volume.

# %% Each coefficient against lambda
path.plot_path()

# %% [markdown]
# ## Choose lambda
#
# A smaller lambda always fits the training rows better, so they cannot choose it.
# Cross-validation refits the path without each tenth of the rows, and scores it on that tenth.

# %% Held-out error against lambda
cv = path.cv()
print(cv.summary())
cv.plot()

# %% [markdown]
# `lambda_min` has the least held-out error. `lambda_1se` is the largest lambda whose error is
# within one standard error of that: a smaller model that the data can hardly tell from the best.
# It is the default from here on. A dot in the table is a coefficient of exactly 0.
#
# ## Predict
#
# Coefficients are in the data's units, and new rows need no preparation.

# %%
print(cv.coef().round(3))
print(cv.predict(test.head(3)).round(2))

# %% [markdown]
# `at` picks one model from a path: by lambda, by size, or by a criterion. Lambda 0 is least
# squares.

# %%
models = {
    "least squares": path.at(0),
    "lambda_min": cv.at("min"),
    "lambda_1se": cv.at("1se"),
    "three features": path.at(n_features=3),
}
for name, model in models.items():
    print(f"{name:15} {len(model.selected)} features, test error {model.assess(test)['mse']:.3f}")

# %% [markdown]
# On these test rows, all three penalized models beat least squares on all eight predictors.
# [The next vignette](../docs/vignettes/overfitting.md) shows why. For a whole analysis, from a raw
# table to a report, see [the clinical model](../docs/vignettes/clinical.md).

# %%
plt.show()
