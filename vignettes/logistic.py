# %% [markdown]
# # Logistic regression
#
# For a response with two classes, `family="binomial"` models the log of the odds as a linear
# function of the predictors.

# %%
import matplotlib.pyplot as plt
import pandas as pd
import statsmodels.api as sm

import penreg

# %% [markdown]
# ## Probabilities, labels and a boundary
#
# In the prostate data of Stamey et al. (1989), `svi` says whether the cancer has invaded the
# seminal vesicles. Predict it from the cancer's volume and the antigen level, with no penalty yet.

# %%
data = penreg.datasets.prostate().drop(columns="train")
data["svi"] = data["svi"].map({0: "clear", 1: "invaded"})
model = penreg.fit("svi ~ lcavol + lpsa", data, family="binomial").at(0)
print(model.summary())

# %% [markdown]
# The summary names the event. An odds ratio is the factor by which one more unit multiplies its
# odds. A prediction comes in three forms:

# %%
new = pd.DataFrame({"lcavol": [1.0, 2.5, 3.0], "lpsa": [2.0, 3.0, 4.5]})
print(new.assign(**{t: model.predict(new, type=t) for t in ("link", "response", "class")}).round(3))

# %% [markdown]
# The class changes where the probability is one half. There the log odds are 0, which is a
# straight line in the two predictors.

# %% A straight decision boundary between the two classes
model.plot_boundary(data)

# %% [markdown]
# ## When the classes separate
#
# Remove the men on the wrong side of that line, and it splits the rest perfectly. That sounds
# like good news, but now a steeper slope always fits better, so there is no best fit.

# %%
separable = data[model.predict(data, type="class") == data["svi"]]
lambdas = [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
path = penreg.fit("svi ~ lcavol + lpsa", separable, family="binomial", alpha=0, lambdas=lambdas)
print(path.coef().round(1))
try:
    path.at(0)
except penreg.PenregError as error:
    print(error)

# %% [markdown]
# Every positive lambda has a finite solution, and the coefficients keep growing as it falls. With
# many columns separation is the usual case, which is one reason to penalize.
#
# ## Choosing and assessing a classifier
#
# These are 944 respondents of the 1996 American National Election Studies, as statsmodels ships
# them. `selfLR`, `ClinLR` and `DoleLR` place the respondent and the two candidates on a scale from
# liberal (1) to conservative (7). Offer the lasso every predictor and every product of two. With
# `hierarchy=True`, a product enters only with both of its parts.

# %%
voters = sm.datasets.anes96.load_pandas().data.drop(columns="popul")
voters["vote"] = voters["vote"].map({0: "Clinton", 1: "Dole"})
train = voters.sample(600, random_state=0)
test = voters.drop(index=train.index)

cv = penreg.fit("vote ~ (. - PID)^2", train, family="binomial", hierarchy=True).cv()
print(cv.selected)
assessment = cv.assess(test)
print(assessment)

# %% Held-out deviance, and the ROC curve on the test rows
_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
cv.plot(ax=left)
assessment.plot_roc(ax=right)

# %% [markdown]
# `class` is the share of wrong labels. `auc` is the chance that a random Dole voter gets a higher
# probability than a random Clinton voter. Either can choose lambda, as in `cv(measure="auc")`.
#
# ## Several classes
#
# `family="multinomial"` gives each class its own coefficients. With `Multinomial(grouped=True)`, a
# predictor enters for all classes or for none.

# %%
names = ["Democrat", "Independent", "Republican"]
voters["party"] = pd.cut(voters["PID"], [-1, 1, 4, 6], labels=names)
path = penreg.fit("party ~ . - PID - vote", voters, family=penreg.Multinomial(grouped=True))
model = path.cv().at()
print(model.coef().round(3))
print(model.predict(voters.head(3)).round(2))

# %% [markdown]
# Each row of coefficients sums to zero, so read it as a comparison between the classes. The more
# conservative the respondent, the more the odds move from Democrat to Republican.
#
# These classes have an order. `family="ordinal"` uses it, and needs only one coefficient for each
# predictor: its exponential multiplies the odds of being further towards Republican.

# %%
print(penreg.fit("party ~ . - PID - vote", voters, family="ordinal").cv().at().summary())

# %% [markdown]
# Next: [formulas, factors, splines and groups](../docs/vignettes/formulas.md).

# %%
plt.show()
