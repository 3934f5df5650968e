"""Answer the benchmark's requests with adelie or scikit-learn at its defaults. See __init__.py.

This runs as a script, in an environment that need not have penreg. Neither tool standardizes,
so that is done here, inside the time.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

# A group with more columns than rows has directions without any.
LEAST_VARIANCE = 1e-10


class Server:
    """The loaded job, and the way to and from the standardized problem."""

    X: Any
    # Returns the last path as intercepts [lambda, output] and slopes [lambda, column, output].
    last_path: Callable[[], tuple[np.ndarray, np.ndarray]]

    def load(self, request: dict[str, Any]) -> None:
        self.folder = Path(request["folder"])
        self.family, self.alpha = request["family"], request["alpha"]
        self.arrays = arrays = {
            name: np.fromfile(self.folder / name).reshape(shape, order="F")
            for name, shape in request["shapes"].items()
        }
        if "X" in arrays:
            self.X = np.asarray(arrays.pop("X"), order=request["order"])
        else:
            parts = arrays["data"], arrays["indices"].astype("i4"), arrays["indptr"].astype("i4")
            self.X = sparse.csc_matrix(parts, request["shape"])
        weights = arrays.get("weights", np.ones(self.X.shape[0]))
        self.y, self.shares = arrays["y"], weights / weights.sum()
        self.held_out = [arrays["folds"] == fold for fold in np.unique(arrays["folds"])]

    def standardize(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """Return the scaled columns, centred unless sparse, with their centres and scales."""
        means = self.X.T @ self.shares
        if sparse.issparse(self.X):
            sds = np.sqrt(self.X.power(2).T @ self.shares - means**2)
            sds[sds == 0] = 1
            Z = self.X.copy()
            Z.data /= np.repeat(sds, np.diff(Z.indptr))
            return Z, np.zeros_like(means), sds
        Z = np.subtract(self.X, means, order="F")
        sds = np.sqrt(np.einsum("ij,ij,i->j", Z, Z, self.shares))
        sds[sds == 0] = 1
        Z /= sds
        return Z, means, sds

    def response_scale(self) -> float:
        """Dividing y and lambda by this gives glmnet's gaussian elastic net."""
        if self.family != "gaussian":
            return 1.0
        return np.sqrt(self.shares @ (self.y - self.shares @ self.y) ** 2)

    def solutions(self, request: dict[str, Any]) -> dict[str, Any]:
        intercepts, slopes = self.last_path()
        chosen = [k for k in request["positions"] if k < len(slopes)]
        values = np.concatenate([intercepts[chosen, None], slopes[chosen]], axis=1)
        values.ravel(order="F").tofile(self.folder / "solutions")
        return {"reached": len(slopes), "shape": values.shape}


class Adelie(Server):
    def about(self, request: dict[str, Any]) -> dict[str, Any]:
        import adelie

        self.ad = adelie
        return {"version": version("adelie"), "threads": True}

    def glm(self) -> Any:
        glm, y, weights = self.ad.glm, self.y, self.shares
        match self.family:
            case "gaussian":
                return glm.gaussian(y / self.response_scale(), weights=weights)
            case "mgaussian":
                return glm.multigaussian(np.ascontiguousarray(y), weights=weights)
            case "multinomial_grouped":
                return glm.multinomial(1.0 * (y[:, None] == np.unique(y)), weights=weights)
            case "probit":
                return glm.binomial(y, weights=weights, link="probit")
            case "cox":
                return glm.cox(np.zeros(len(y)), y[:, 0], y[:, 1], weights=weights)
        return getattr(glm, self.family)(y, weights=weights)

    def orthonormalize(self, Z: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
        """Make each group orthonormal in place, and return the matrices that did it."""
        bases = []
        for block in np.split(Z, starts[1:], axis=1):
            variances, axes = np.linalg.eigh(block.T @ block / len(Z))
            is_real = variances > LEAST_VARIANCE
            bases.append(axes / np.sqrt(np.where(is_real, variances, np.inf)))
            block[:] = block @ bases[-1]
        return bases

    def prepare(self, request: dict[str, Any]) -> tuple[Any, Any, Callable[[Any], Any]]:
        """Return the matrix, the family, and a function that fits the path for a family."""
        Z, means, sds = self.standardize()
        glm, scale, threads = self.glm(), self.response_scale(), request["threads"]
        outputs = glm.y.shape[1] if glm.is_multi else 1
        # adelie divides the loss by the number of outputs.
        options = {"lmda_path": np.array(request["lambdas"]) / scale / outputs, "alpha": self.alpha}
        bases = []
        if "group" in self.arrays:
            options["groups"] = np.unique(self.arrays["group"], return_index=True)[1]
            bases = self.orthonormalize(Z, options["groups"])
            options["penalty"] = np.sqrt([basis.any(axis=0).sum() for basis in bases])
        else:
            options["penalty"] = np.ones(len(sds))
        matrix = self.ad.matrix.sparse if sparse.issparse(Z) else self.ad.matrix.dense
        Z = matrix(Z, n_threads=threads)

        def fit(glm: Any) -> Any:
            if "lower" in self.arrays:
                lower, upper = (self.arrays[end] * sds / scale for end in ("lower", "upper"))
                boxes = map(self.ad.constraint.box, lower[:, None], upper[:, None])
                options["constraints"] = list(boxes)
            state = self.ad.grpnet(
                Z, glm, n_threads=threads, early_exit=False, progress_bar=False, **options
            )
            self.last_path = lambda: in_units(state)
            return state

        def in_units(state: Any) -> tuple[np.ndarray, np.ndarray]:
            betas = state.betas @ sparse.block_diag(bases).T if bases else state.betas
            slopes = scale * betas.toarray().reshape(-1, len(sds), outputs) / sds[:, None]
            return scale * state.intercepts.reshape(-1, outputs) - means @ slopes, slopes

        return Z, glm, fit

    def path(self, request: dict[str, Any]) -> None:
        _, glm, fit = self.prepare(request)
        fit(glm)

    def cv(self, request: dict[str, Any]) -> None:
        """cv_grpnet takes neither lambdas nor folds. Like it, weigh each fold by zero in turn."""
        deadline = time.perf_counter() + request["limit"]
        Z, glm, fit = self.prepare(request)
        fit(glm)
        for rows in self.held_out:
            if time.perf_counter() > deadline:
                raise TimeoutError
            state = fit(glm.reweight(self.shares * ~rows / self.shares[~rows].sum()))
            scored = glm.reweight(self.shares * rows / self.shares[rows].sum())
            for eta in self.ad.diagnostic.predict(
                Z, state.betas, state.intercepts, n_threads=request["threads"]
            ):
                scored.loss(eta)


class Sklearn(Server):
    def about(self, request: dict[str, Any]) -> dict[str, Any]:
        from sklearn import linear_model

        self.models = linear_model
        return {"version": version("scikit-learn"), "threads": True}

    def path(self, request: dict[str, Any]) -> None:
        Z, means, sds = self.standardize()
        scale, centre = self.response_scale(), self.shares @ self.y
        options = {"alphas": np.array(request["lambdas"]) / scale, "l1_ratio": self.alpha}
        if sparse.issparse(Z):
            means = self.X.T @ self.shares
            options |= {"X_offset": means, "X_scale": sds}
        _, coef, _ = self.models.enet_path(Z, (self.y - centre) / scale, **options)

        def in_units() -> tuple[np.ndarray, np.ndarray]:
            slopes = scale * coef.T.reshape(coef.shape[-1], len(sds), -1) / sds[:, None]
            return centre - means @ slopes, slopes

        self.last_path = in_units

    def cv(self, request: dict[str, Any]) -> None:
        model = self.models.ElasticNetCV if self.y.ndim == 1 else self.models.MultiTaskElasticNetCV
        scale = self.response_scale()
        model(
            alphas=np.array(request["lambdas"]) / scale,
            l1_ratio=self.alpha,
            cv=[(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in self.held_out],
            n_jobs=request["threads"],
        ).fit(self.standardize()[0], self.y / scale)


def main() -> None:
    warnings.simplefilter("ignore")
    server = {"adelie": Adelie, "sklearn": Sklearn}[sys.argv[1]]()
    for line in sys.stdin:
        request = json.loads(line)
        start = time.perf_counter()
        try:
            answer = getattr(server, request["action"])(request) or {}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print("\n@" + json.dumps(answer | {"seconds": time.perf_counter() - start}), flush=True)


if __name__ == "__main__":
    main()
