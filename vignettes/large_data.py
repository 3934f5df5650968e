# %% [markdown]
# # Wide data, large data and saved models
#
# The data here are simulated, and small enough to run in seconds. The calls are the same for data
# larger than memory; [the manual](../docs/large-data.md) has measurements at that size. This
# vignette needs Dask and Zarr, which `pip install ".[docs]"` brings.

# %%
import tempfile
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import sparse

import penreg

scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
rng = np.random.default_rng(0)

# %% [markdown]
# ## The best ten of 20,000
#
# Take 1,000 patients and 20,000 genetic markers, each 0, 1 or 2. The first ten raise the risk of a
# disease. With more columns than rows an ordinary regression fits perfectly and says nothing, but
# a lasso path can simply stop at the size that you want.
#
# `fit_xy` takes a matrix in place of a formula. An `int8` matrix stays one byte an entry.

# %% The path, with the ten real markers in colour
genotypes = rng.binomial(2, 0.3, size=(1000, 20_000)).astype(np.int8)
sick = 1.5 * (genotypes[:, :10] - 0.6).sum(axis=1) + rng.logistic(size=1000) > 0
causes = [f"x{j}" for j in range(10)]

path = penreg.fit_xy(genotypes, sick, family="binomial", max_features=130)
print("Best 10:", path.at(n_features=10).selected)
print("Real among the best 100:", len(set(causes) & set(path.at(n_features=100).selected)))
path.plot_path(highlight=causes)

# %% [markdown]
# The ten real markers enter first. Ask for 100 and you get 100, of which 90 are noise: the size is
# your choice, not evidence.
#
# ## The same from disk
#
# Store the matrix in chunks of columns, and pass it as a Dask array. penreg scans the chunks for
# promising columns, and holds only those in memory.

# %%
da.from_array(genotypes, chunks=(1000, 5000)).to_zarr(folder / "genotypes.zarr")
on_disk = da.from_zarr(folder / "genotypes.zarr")
from_disk = penreg.fit_xy(on_disk, sick, family="binomial", max_features=130)
print(from_disk)
print("Same coefficients:", np.allclose(from_disk.coef(), path.coef(), atol=1e-3))

# %% [markdown]
# ## Sparse matrices
#
# A SciPy sparse matrix is never made dense. This one, like word counts in 20,000 documents, would
# take 3.2 GB if it were.

# %%
words = sparse.random_array((20_000, 20_000), density=0.001, format="csc", random_state=rng)
rating = 5 * words[:, :5].sum(axis=1) + rng.normal(0, 0.5, 20_000)
print(penreg.fit_xy(words, rating, max_features=20).at(n_features=5).selected)

# %% [markdown]
# ## Many rows
#
# A Dask DataFrame takes a formula. Each partition is encoded where it lies, and only sums over its
# rows come back.

# %%
n = 200_000
sales = pd.DataFrame(
    {
        "price": rng.uniform(5, 50, n),
        "region": rng.choice(["east", "north", "west"], n),
        "weekday": rng.integers(1, 8, n),
    }
)
sales["sold"] = 30 - 5 * np.log(sales["price"]) + 2 * (sales["region"] == "west")
sales["sold"] += rng.normal(0, 3, n)
dd.from_pandas(sales, npartitions=4).to_parquet(folder / "sales")

cv = penreg.fit("sold ~ log(price) + region + weekday", dd.read_parquet(folder / "sales")).cv()
model = cv.at("min")
print(model.coef().round(2))

# %% [markdown]
# The fit recovers the 30, the -5 and the 2 that made the data.
#
# ## Save, load and score
#
# A `Model` holds no training rows. It saves as a small JSON file with all that it needs to read
# raw rows: the formula, the levels and the coefficients. Loading runs no code from the file.

# %%
model.save(folder / "sales.json")
loaded = penreg.load(folder / "sales.json")
order = {"price": 12.5, "region": "west", "weekday": 3}
print(loaded.predict(order).round(2))
print("Identical predictions:", loaded.predict(sales).equals(model.predict(sales)))
scratch.cleanup()

# %% [markdown]
# [The saved format](../docs/reference/model-file.md) is documented, so other programs can read it.

# %%
plt.show()
