# %% [markdown]
# # A clinical prediction model
#
# Which patients with primary biliary cholangitis will be alive in five years? This builds a model
# from a trial's table, validates it, reports it, and saves it to score new patients.
#
# The data are the Mayo Clinic's (Dickson, Grambsch, Fleming, Fisher and Langworthy 1989; CC BY
# 4.0). Of 418 patients, 312 were randomized to a drug or a placebo. The others serve as a test.

# %%
import matplotlib.pyplot as plt

import penreg

patients = penreg.datasets.pbc()
trial = patients.dropna(subset="drug")
others = patients.drop(trial.index)

# %% [markdown]
# ## The model
#
# | Need | In the model |
# |---|---|
# | Years to death, with censoring | `Surv(...)` is a Cox model. A transplant is censoring |
# | Drug and age, whatever the data say | A `penalty_factor` of 0 |
# | 15 candidates, of unknown shape | `s(.)` lets each number's effect be zero, straight or curved |
# | Gaps in four laboratory values | `missing="mean"` fills them, in new patients too |

# %%
formula = "Surv(days / 365.25, status == 'death') ~ drug + age + s(. - id, df=4)"
path = penreg.fit(formula, trial, missing="mean", penalty_factor={"drug": 0, "age": 0})
cv = path.cv()
model = cv.at("min")
print(model.summary())

# %% [markdown]
# Only bilirubin needs a curve. Each plot is relative to the median patient, at the hollow point.

# %% The hazard ratio of the six strongest variables
model.plot_effect(most=6)

# %% [markdown]
# ## Validation and calibration
#
# The model's fit to its own rows is too good. `validate` repeats everything, from the filling of
# gaps to the choice of lambda, and scores each patient by a model that never saw them. `assess`
# scores the finished model on the other patients, who lack many of its inputs.

# %% Observed against predicted risk of death within five years
nested = cv.validate(lam="min", times=5)
external = model.assess(others, times=5, interval=0.95, repeats=200)
print(penreg.table({"Trial, nested": nested, "Other patients": external}))
nested.plot_calibration(bins=5)

# %% [markdown]
# The model ranks patients well in both. Its risks are near the observed ones, though too high for
# the healthiest. Among the other patients they spread too little, as a slope above 1 shows.
#
# ## Hazard ratios
#
# The model's ratios are shrunk towards 1, which suits prediction, and have no intervals. For the
# two effects that were named in advance, `inference` undoes the shrinkage and allows for all the
# other variables. A straight smooth's ratio is for one unit.

# %%
results = {"Model": model, "Unshrunk": path.inference(terms=["drug", "age"])}
labels = {name: name.capitalize() for name in trial} | {"alk_phos": "ALP", "ast": "AST"}
print(penreg.table(results, exponentiate=True, labels=labels))

# %% [markdown]
# The trial shows no clear effect of the drug. A curve has no one ratio, so ask for it at the values
# that matter.

# %%
bilirubin = model.effects("bilirubin", at=[1, 2, 5, 10], reference=1)
print(penreg.table({"Hazard ratio": bilirubin}, exponentiate=True, labels=labels))

# %% [markdown]
# ## A new patient
#
# The saved file holds no patient's row. It asks only for the variables that were selected, and
# gives the chance of being alive after two and five years.

# %%
model.save("pbc.json")

patient = {"age": 55, "drug": "placebo", "stage": 3, "edema": "none", "ascites": "no"}
patient |= {"hepatomegaly": "yes", "bilirubin": 3.1, "albumin": 3.2, "prothrombin": 11}
patient |= {"ast": 120, "copper": None}
print(penreg.load("pbc.json").predict(patient, type="survival", times=[2, 5]))

# %% [markdown]
# The manual has more on [smooths](../docs/smooths.md), [validation](../docs/validation.md) and
# [competing risks](../docs/families.md#competing-risks), which `Surv(..., cause=)` models.

# %%
plt.show()
