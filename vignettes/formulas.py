# %% [markdown]
# # Formulas, factors, splines and groups
#
# A formula turns a table into the model's columns, and does the same to new rows later.
# [The manual](../docs/formulas.md) has the whole language.
#
# Who watches the news? In the 1996 American National Election Studies, as statsmodels ships them,
# `TVnews` is the number of times a week that each of 944 people did.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.api as sm

import penreg

survey = sm.datasets.anes96.load_pandas().data
schooling = ["no diploma", "high school", "college", "graduate"]
data = survey[["TVnews", "age", "income", "popul"]].assign(
    education=pd.cut(survey["educ"], [0, 2, 3, 5, 7], labels=schooling),
    party=pd.cut(survey["PID"], [-1, 1, 4, 6], labels=["Dem", "Ind", "Rep"]).astype(str),
)
print(data.head(3))

# %% [markdown]
# ## Factors and transforms
#
# Text and categories become a column for each level but the first, which is the reference.
# Functions apply where they are written. Here `.` takes every column, and `popul` is swapped for
# its log.

# %%
path = penreg.fit("TVnews ~ . - popul + log1p(popul)", data)
print(path.summary(0.03))

# %% [markdown]
# A mistake is shown in its place.

# %%
try:
    penreg.fit("TVnews ~ age + educaton", data)
except penreg.PenregError as error:
    print(error)

# %% [markdown]
# ## Splines
#
# `ns(age, df=4)` is a natural spline: four columns that together draw a smooth curve. Its knots are
# learned from the training rows and reused for new ones.

# %% News watching against age, by a line and by a spline
curves = {
    "line": penreg.fit("TVnews ~ age", data).at(0),
    "spline": penreg.fit("TVnews ~ ns(age, df=4)", data).at(0),
}
ages = pd.DataFrame({"age": np.arange(19, 92)})
_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
ax.plot(data.groupby("age")["TVnews"].mean(), ".", color="grey", label="mean at each age")
for name, model in curves.items():
    ax.plot(ages["age"], model.predict(ages), label=name)
ax.set(xlabel="Age", ylabel="Times a week")
ax.legend()

# %% [markdown]
# Older people watch more. The spline follows the line for most of the way, and flattens at both
# ends.
#
# ## Let the fit choose the shapes
#
# With `ns` you choose which variables curve, and how much. `s(.)` leaves that to lambda: each
# number comes out zero, straight or curved, and each factor enters whole.

# %%
print(penreg.fit("TVnews ~ s(.)", data).cv().at("min").summary())

# %% [markdown]
# Here only age helps to predict, and its bend is too slight to pay for itself.
# [Smooths](../docs/smooths.md) can also be monotone, and can interact.
#
# ## Select terms, not columns
#
# The plain lasso sees only columns. It may keep part of a spline or one level of a factor, and
# which level depends on the reference, an arbitrary choice. `group=True` fits the group lasso, in
# which each term of the formula enters whole.

# %% The group lasso's path
formula = "TVnews ~ ns(age, df=4) + education + party + income + log1p(popul)"
print("Lasso:      ", penreg.fit(formula, data).at(n_features=3).selected)
grouped = penreg.fit(formula, data, group=True)
print("Group lasso:", grouped.at(n_features=3).selected)
grouped.plot_path()

# %% [markdown]
# Change the reference level, and the lasso's predictions move. The group lasso's do not.

# %%
other = formula.replace("party", "relevel(party, 'Ind')")
for group in (False, True):
    first, second = (penreg.fit(f, data, group=group).predict(data, 0.03) for f in (formula, other))
    print(f"group={group}: predictions differ by up to {(first - second).abs().max():.3f}")

# %% [markdown]
# ## Force a term in, or bound it
#
# A `penalty_factor` of 0 keeps a term in every model, as for a variable that you must adjust for.
# `lower` and `upper` bound coefficients. All three take names of terms or columns.

# %%
path = penreg.fit("TVnews ~ .", data, penalty_factor={"education": 0}, lower={"income": 0})
print(path.cv().coef().round(3))

# %% [markdown]
# ## Gaps and new levels
#
# By default, incomplete rows are dropped with a warning. `missing="mean"` fills in numbers, and
# gives a factor's gaps a level of their own. The summary says what was done.

# %%
gappy = data.copy()
gappy.loc[::20, "age"] = np.nan
gappy.loc[::50, "party"] = None
model = penreg.fit("TVnews ~ age + party", gappy, missing="mean").at(0.02)
print(model.summary())

# %% [markdown]
# A level that the model has never seen is an error, unless you ask for the factor's average effect,
# or for NaN.

# %%
new = pd.DataFrame({"age": [30, None, 70], "party": ["Dem", "Rep", "Green"]})
print(new.assign(predicted=model.predict(new, unseen="average")).round(2))

# %% [markdown]
# Next: [counts and survival](../docs/vignettes/counts_and_survival.md).

# %%
plt.show()
