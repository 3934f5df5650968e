# %% [markdown]
# # Pricing: a table of rates from counts and exposure
#
# How often will a person see a doctor in a year? An insurer wants the answer as a base rate times a
# few factors, in wide bands that move the way that it expects.
#
# The data are the 5,912 people of the RAND Health Insurance Experiment, in the public domain. Each
# was covered for up to five `years`, at one of six sites, under a plan that was assigned at random.

# %%
import matplotlib.pyplot as plt

import penreg

people = penreg.datasets.doctor_visits()
train = people.sample(frac=0.75, random_state=1)
test = people.drop(train.index)
print(people[["visits", "years"]].agg(["mean", "var"]))

# %% [markdown]
# ## The model
#
# | Need | In the model |
# |---|---|
# | Exposure | `offset(log(years))` makes it a model of visits a year |
# | Counts that vary far more than a Poisson's | `"negbin"`, which estimates the excess |
# | Bands | `steps()` merges the neighbours that the data do not tell apart |
# | Few bands, not shrunk | `penalty="mcp"` leaves large jumps as they are |
# | 70 cells of site and plan | `(1 \| site:plan)` trusts each as far as its rows allow |

# %%
formula = """
    visits ~ steps(age) + sex + steps(diseases, monotone='up') + steps(health, monotone='up')
    + steps(coinsurance, monotone='down') + deductible + (1 | site:plan) + offset(log(years))
"""
cv = penreg.fit(formula, train, family="negbin", penalty="mcp").cv(folds=5)
model = cv.at("min")
print(model.summary())

# %% [markdown]
# The 20 bands of age have merged into 12, and the five rates of coinsurance into three. A θ near 1
# means that people with the same predictors still differ widely. The cells of site and plan have
# no coefficients, but a variance.
#
# ## Effects
#
# `plot_effect` draws the strongest variables on one scale. Grey bars and figures count the people.

# %% The rate ratios of each variable
model.plot_effect(most=6)

# %% [markdown]
# ## Lift
#
# On people who took no part in the fit, the tenth with the highest predictions sees a doctor about
# five times as often as the lowest. A `calibration_slope` of 1 and a `calibration_intercept` of 0
# are within their intervals, so the rates need no correction.

# %% Observed and predicted visits a year on held-out people, by tenth of exposure
held_out = model.assess(test, interval=0.95, repeats=200)
print(held_out)
held_out.plot_lift()

# %% [markdown]
# ## The table of rates
#
# `effects()` is a frame with the base rate and every ratio. `penreg.table` makes it fit to hand
# over, and `rates.to_html()` or `rates.to_latex()` writes it. The cells are left out here; they are
# in `model.effects("site:plan")`.

# %%
labels = {
    "(base)": "Visits a year, at base",
    "age": "Age",
    "sex": "Sex",
    "diseases": "Disease index",
    "health": "Health",
    "coinsurance": "Coinsurance, %",
    "deductible": "Deductible",
}
rates = penreg.table({"Rate": model.effects()}, exponentiate=True, terms=[*labels], labels=labels)
print(rates)

# %% [markdown]
# A price is the base times one ratio for each variable: here 3.85 × 0.704 × 0.781 × 1.478 × 1.236 ×
# 0.779, or 3.01 visits a year. Site 7 is new, so its cell has the ratio 1.

# %%
person = {"age": 50, "sex": "male", "diseases": 10, "health": "fair", "years": 1}
cover = {"coinsurance": 25, "deductible": "no", "plan": 5, "site": 7}
print(model.predict(person | cover))

# %% [markdown]
# The manual has more on [steps](../docs/smooths.md#steps), [random intercepts](../docs/levels.md)
# and [effects](../docs/effects.md). For amounts, take `family="tweedie"` or `"gamma"`.

# %%
plt.show()
