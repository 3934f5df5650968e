# %% [markdown]
# # Counts, quantiles and survival
#
# Paths, cross-validation and summaries work alike for [every family](../docs/families.md). The
# real data sets here ship with statsmodels or with penreg.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.api as sm

import penreg

# %% [markdown]
# ## Counts
#
# The RAND Health Insurance Experiment counted visits to a doctor, `mdvis`. `lncoins` is the log of
# the share of the bill that the patient paid, `disea` measures chronic disease, and `physlm` marks
# a physical limitation. A Poisson model makes the log of the expected count linear.

# %% The Poisson path, with both choices of lambda
visits = sm.datasets.randhie.load_pandas().data
cv = penreg.fit("mdvis ~ .", visits, family="poisson").cv()
print(cv.at("min").summary())
cv.plot_path()

# %% [markdown]
# A rate ratio is the factor by which one more unit multiplies the expected count. People who pay
# more go less often, and people with a physical limitation go more.
#
# A Poisson count has a variance equal to its mean, and these vary far more. The negative binomial
# allows for that: its variance is mean + mean²/θ, and θ is estimated.

# %%
print(f"Mean {visits['mdvis'].mean():.1f}, variance {visits['mdvis'].var():.1f}")
spread_out = penreg.fit("mdvis ~ .", visits, family="negbin").cv()
print(f"Theta {spread_out.theta:.2f}")
coefs = {"poisson": cv.coef("min"), "negative binomial": spread_out.coef("min")}
print(pd.DataFrame(coefs).round(3))

# %% [markdown]
# The two tell much the same story, since both model the same mean. They differ in how much a
# large count weighs.
#
# ## Exposure
#
# A larger county has more cases of a disease just because it has more people. An *offset* is a
# term whose coefficient is fixed at 1, and it turns a model of counts into a model of rates. These
# are breast cancer counts in 301 counties, from Rice's *Mathematical Statistics and Data Analysis*.
# Does the rate itself depend on a county's size?

# %%
counties = sm.datasets.cancer.load_pandas().data
formula = "cancer ~ log(population) + offset(log(population))"
model = penreg.fit(formula, counties, family="poisson").cv().at()
print("Selected:", model.selected)
print(f"Cases per 1,000 people: {1000 * np.exp(model.coef()['Intercept']):.2f}")
print(model.predict({"population": [1_000, 50_000]}).round(1))

# %% [markdown]
# Cross-validation sees no need for it: one rate serves. `predict` reads the offset from the new
# rows, so it returns counts.
#
# ## Quantiles
#
# Engel's 1857 data give the income and the spending on food of 235 Belgian households. The spread
# grows with income, which a model of the mean cannot show. `penreg.Quantile` fits any quantile, and
# like `family="huber"` it is not pulled far by an outlying response.

# %% Three quantiles of spending on food, against income
engel = sm.datasets.engel.load_pandas().data.sort_values("income")
ax = engel.plot.scatter("income", "foodexp", s=8, color="grey", figsize=(7, 4.6))
for tau in (0.9, 0.5, 0.1):
    model = penreg.fit("foodexp ~ income", engel, family=penreg.Quantile(tau)).at(0)
    ax.plot(engel["income"], model.predict(engel), label=f"quantile {tau}")
ax.legend()

# %% [markdown]
# ## Survival
#
# Miller's (1976) data follow 69 patients after a heart transplant at Stanford. Some were still
# alive at the end, so their time is only a lower bound; `censors` is 1 for a death. A `Surv`
# response makes the model a Cox regression.

# %%
heart = sm.datasets.heart.load_pandas().data
model = penreg.fit("Surv(survival, censors) ~ age", heart).at(0.02)
print(model.summary())

# %% [markdown]
# The hazard ratio is the factor by which one more year of age multiplies the risk of dying at any
# moment. The model also holds the baseline hazard, so it can draw a survival curve for a new row.

# %% Survival curves at three ages
patients = pd.DataFrame({"age": [30, 45, 60]}, index=["age 30", "age 45", "age 60"])
print(model.predict(patients, type="survival", times=[30, 365, 1000]).round(2))
curves = model.predict(patients, type="survival", times=np.arange(1500))
curves.T.plot(xlabel="Days", ylabel="Chance of being alive", ylim=(0, 1), figsize=(7, 4.6))

# %% [markdown]
# ## Competing risks
#
# In the Mayo Clinic's data on liver disease (Dickson et al. 1989), follow-up can end in death or in
# a transplant. `cause=` gives a Fine-Gray model: the chance of one kind of event by each time,
# given that the other may come first.

# %%
liver = penreg.datasets.pbc()
formula = "Surv(days, status, cause='transplant') ~ age + log(bilirubin) + albumin"
model = penreg.fit(formula, liver).cv().at("min")
patients = pd.DataFrame({"age": [35, 65], "bilirubin": 3, "albumin": 3.5}, ["age 35", "age 65"])
print(model.predict(patients, type="incidence", times=[1000, 3000]).round(2))

# %% [markdown]
# Transplants went to the young.
#
# ## Survival with many predictors
#
# A penalty matters more when there is much to choose from. Simulate 300 patients with 200 markers,
# of which the first four raise the hazard, in two hospitals whose baseline risks differ. `strata`
# gives each hospital its own baseline.

# %% Held-out concordance against lambda
rng = np.random.default_rng(0)
trial = pd.DataFrame(rng.normal(size=(300, 200))).add_prefix("m")
hospital = rng.choice(["north", "south"], 300)
hazard = np.exp(0.6 * trial[["m0", "m1", "m2", "m3"]].sum(axis=1) + (hospital == "north"))
death, follow_up = rng.exponential(1 / hazard), rng.exponential(2, 300)
trial = trial.assign(hospital=hospital, time=np.minimum(death, follow_up), died=death < follow_up)

path = penreg.fit("Surv(time, died) ~ . - hospital + strata(hospital)", trial, max_features=60)
cv = path.cv(measure="concordance")
print(cv.at().selected)
cv.plot()

# %% [markdown]
# Concordance is the share of comparable pairs in which the patient with the higher predicted risk
# died first; guessing gives 0.5. It climbs while the four real markers enter and then levels
# off, so `lambda_1se` keeps just those.
#
# Next: [choosing variables and trusting them](../docs/vignettes/choosing_variables.md).

# %%
plt.show()
