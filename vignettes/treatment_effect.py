# %% [markdown]
# # A treatment effect with many controls
#
# From 2005 on, 21 US states widened the right to use deadly force in self-defence. Did that change
# their rates of homicide? The data are Cheng and Hoekstra's (2013), by way of the causaldata
# package (MIT licence): 50 states in each of 11 years.

# %% Homicide by year, in the states that pass the law and in the others
import matplotlib.pyplot as plt

import penreg

states = penreg.datasets.castle()
states["passes_law"] = states.groupby("state")["law"].transform("max") == 1
by_year = states.pivot_table("homicide", index="year", columns="passes_law")
by_year.plot(ylabel="Homicides per 100,000 people", ylim=(0, 7), figsize=(7, 4))

# %% [markdown]
# ## Fixed effects and clusters
#
# Homicide is commoner under the law, but those states always had more of it. Fixed effects,
# after the bar, compare each state with itself and take out what each year has in common. A state's
# years are not independent, so `cluster(state)` allows for that in every standard error and fold.

# %%
pooled = penreg.fit("log(homicide) ~ law + cluster(state)", states).inference()
within = penreg.fit("log(homicide) ~ law + cluster(state) | state + year", states).inference()
print(within)

# %% [markdown]
# ## Many controls
#
# The states that passed the law may also have changed in other ways. The candidates are nine
# measures and their products, a trend for each state, and a shock for each region in each year.
# That is too many for 50 states, and choosing among them by hand invites the answer one hopes for.

# %%
formula = """
    log(homicide) ~ law
    + (unemployment + poverty + log(income) + log(police) + log(prisoners) + log(welfare)
       + log(subsidies) + log(larceny) + log(car_theft))^2
    + state:year + region:factor(year) + cluster(state) | state + year
"""
path = penreg.fit(formula, states)

# %% [markdown]
# A lasso is the wrong tool for one coefficient. It shrinks it, and it drops any control that
# predicts the law well and homicide only a little, though leaving that out biases the estimate.
# Double selection keeps the controls that predict either, and then fits them without a penalty.

# %%
double = path.inference("double", terms="law")
print(double)

# %% [markdown]
# ## The table

# %%
results = {"Pooled": pooled, "Within": within, "Lasso": path.cv(), "Double": double}
table = penreg.table(results, terms="law", labels={"law": "Castle law"})
print(table)

# %% [markdown]
# Most of the pooled gap was there before the laws. Double selection puts the effect at a rise of
# about 6%, with an interval from a fall of 1% to a rise of 13%. It is causal only if the controls
# hold every confounder.
#
# `to_latex()` writes the table for a paper, as `to_markdown()` and `to_html()` do for other uses.

# %%
print(table.to_latex())

# %% [markdown]
# The manual has more on [inference](../docs/inference.md), [fixed effects](../docs/levels.md) and
# [tables](../docs/tables.md).

# %%
plt.show()
