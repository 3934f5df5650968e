"""Open the pickles of release 0.1.0 (commit 49d4e34), which hold penreg's own objects of then.

Pickle looks up each class by its module and name. If either is gone, it is given a stand-in. If a
class of today has that place, pickle fills it with the old fields, so it must not be abstract,
have slots, or be a named tuple of other fields. Either way such an object is only a bag of fields:
when pickle comes to the result that holds it, it is read into the parts of a version 1 record.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from penreg.formula import migration
from penreg.formula.table import Table
from penreg.inputs.lazy import GraphStep
from penreg.results.predictors import with_recovered_shares
from penreg.results.unposed import INPUTS
from penreg.saved import parts
from penreg.saved.parts import Fields
from penreg.saved.record import mapped
from penreg.saved.record_migrations import migrated
from penreg.selection import measures
from penreg.selection.curves import Round, weighting_of

#: Every name that a pickle of the release can hold. A module that `import penreg` does not load
#: must keep its names for as long as it exists.
NAMES = {
    "penreg.design": ("Layout", "Surv"),
    "penreg.families.base": ("Outcome",),
    "penreg.families.binomial": ("Binomial",),
    "penreg.families.cox": ("Cox", "Events", "Survival"),
    "penreg.families.gamma": ("Gamma",),
    "penreg.families.gaussian": ("Gaussian", "MultiGaussian"),
    "penreg.families.glm": ("BinaryGlm", "Glm", "_Probit", "_WithTails"),
    "penreg.families.multinomial": ("Multinomial",),
    "penreg.families.poisson": ("Poisson",),
    "penreg.families.risk_sets": ("RiskSets",),
    "penreg.formula.coding": ("Coded", "CodedTerm", "Plain"),
    "penreg.formula.encoder": ("Encoder",),
    "penreg.formula.recipe": ("Recipe",),
    "penreg.formula.syntax": ("Node",),
    "penreg.formula.table": ("Table",),
    "penreg.formula.variables": ("Variable",),
    "penreg.inputs.arrays": ("ArrayEncoder",),
    "penreg.inputs.dask_arrays": ("_chosen_rows",),
    "penreg.inputs.dask_frames": ("TrainingFrame", "_design_of"),
    "penreg.inputs.lazy": ("FrameEncoder",),
    "penreg.learning": ("LearningCurve",),
    "penreg.matrices.base": ("Stored",),
    "penreg.matrices.chunked": ("Chunked",),
    "penreg.matrices.chunked_passes": ("Chunks", "Placements"),
    "penreg.matrices.dense": ("Dense",),
    "penreg.matrices.rounded": ("Rounded",),
    "penreg.matrices.scaling": ("Scaling",),
    "penreg.matrices.sparse": ("Sparse",),
    "penreg.matrices.standardized": ("Standardized",),
    "penreg.penalty": ("Penalty",),
    "penreg.report.summary": ("Summary",),
    "penreg.report.table": ("Table",),
    "penreg.results.assessment": ("Assessment",),
    "penreg.results.cross_validation": ("CrossValidation",),
    "penreg.results.description": ("Description",),
    "penreg.results.inference": ("Inference",),
    "penreg.results.model": ("Coefficients", "Model"),
    "penreg.results.path": ("Path", "Request"),
    "penreg.results.stability": ("Stability",),
    "penreg.results.survival": ("Baseline",),
    "penreg.results.training": ("Training",),
    "penreg.selection.cross_validate": ("Candidates", "FoldScores"),
    "penreg.selection.curves": ("Curves", "_Lazy"),
    "penreg.selection.folds": ("Fold",),
    "penreg.selection.stability": ("Terms",),
    "penreg.simulate": ("BiasVariance", "Simulation"),
    "penreg.sklearn": ("PenalizedClassifier", "PenalizedRegressor"),
    "penreg.solver.coordinates": ("Coordinates",),
    "penreg.solver.cross_products": ("CrossProducts",),
    "penreg.solver.losses": ("GramLoss",),
    "penreg.solver.passes": ("OnePass",),
    "penreg.solver.problem": ("Problem",),
    "penreg.solver.row_loss": ("RowLoss",),
    "penreg.solver.screening": ("Point",),
    "penreg.solver.settings": ("Settings",),
    "penreg.solver.solutions": ("Solutions",),
    "penreg.solver.standardize": ("Moments",),
    "penreg.solver.wide_ridge": ("WideRidge",),
}
TUPLES = {
    "Coded": ("variable", "full"),
    "CodedTerm": ("products",),
    "Fold": ("label", "test", "train"),
    "Penalty": ("starts", "lasso", "ridge", "lower", "upper", "units"),
    "Plain": ("names",),
    "Point": ("lam", "x", "gradient", "loss"),
    "Stored": ("dense", "begins", "places", "data", "lines_are_rows"),
}
#: The kind of part that a class is read as, where that is not its name.
_KINDS = {"_Lazy": "PerRow", "_Probit": "Probit", "_WithTails": "WithTails"}
#: Attributes that were caches, or are made again from the others.
_DERIVED = {
    "ArrayEncoder": ("layout",),
    "CrossValidation": ("_table",),
    "Curves": ("choices",),
    "Dense": ("is_plain", "shape", "rounded"),
    "Description": ("index",),
    "Encoder": ("formula", "layout", "response_name"),
    "FrameEncoder": ("formula", "layout", "response_name"),
    "Path": ("_df", "_models"),
    "Recipe": ("plain", "predictors"),
    "Survival": ("events",),
    "Variable": ("code_of_level",),
}


def open_released_pickles() -> None:
    """Give pickle every name of the release, and let each result take its old fields."""
    sys.meta_path.append(_GoneModules())
    for module in NAMES.keys() & sys.modules.keys():
        _add_stand_ins(sys.modules[module])
    for kind in parts.RESULTS:
        parts.definition_of(kind).__setstate__ = _take_released_state


class _GoneModules(MetaPathFinder, Loader):
    """Python asks this last, so it makes only the modules that have no file any more."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in NAMES else None

    def exec_module(self, module: ModuleType) -> None:
        _add_stand_ins(module)


def _add_stand_ins(module: ModuleType) -> None:
    for name in NAMES[module.__name__]:
        if not hasattr(module, name):
            setattr(module, name, _stand_in(module.__name__, name))


def _stand_in(module: str, name: str) -> type:
    if name in parts.RESULTS:
        return parts.definition_of(name)
    return type(name, (_Tuple,) if name in TUPLES else (), {"__module__": module})


class _Tuple(tuple[Any, ...]):
    def __new__(cls, *values: Any) -> "_Tuple":
        return super().__new__(cls, values)


def _take_released_state(result: Any, state: Fields) -> None:
    vars(result).update(vars(_Reader().part(type(result).__name__, state)))


def take_estimator_state(estimator: Any, state: Fields) -> None:
    """Set an estimator's attributes. A parameter that the release lacked has its default."""
    defaults = vars(parts.definition_of("Estimator")())
    if "model_" in state:
        defaults |= {"_weights_column": None, "_column_labels": None}
    vars(estimator).update(defaults | state)


def _is_penregs(cls: type) -> bool:
    return cls.__module__.startswith("penreg.")


class _Reader:
    """Reads the objects under one result, and keeps those that were shared shared."""

    def __init__(self) -> None:
        self._parts: dict[int, Any] = {}

    def read(self, old: Any) -> Any:
        if isinstance(old, type) and _is_penregs(old):
            return parts.definition_of(old.__name__)
        name = type(old).__name__
        # Pickle has already come to any result that lies within another.
        if not _is_penregs(type(old)) or name in parts.RESULTS:
            return mapped(self.read, old)
        if id(old) not in self._parts:
            self._parts[id(old)] = self.part(name, _state(old))
        return self._parts[id(old)]

    def part(self, name: str, state: Fields) -> Any:
        fields = {key: value for key, value in state.items() if key not in _DERIVED.get(name, ())}
        return _built(_KINDS.get(name, name), _CONVERSIONS.get(name, _unchanged)(self, fields))


def _state(old: Any) -> Fields:
    if isinstance(old, tuple):
        return dict(zip(TUPLES[type(old).__name__], old, strict=False))
    return vars(old)


def _built(kind: str, fields: Fields) -> Any:
    return parts.built(kind, migrated(kind, fields, version=1))


def _unchanged(reader: _Reader, old: Fields) -> Fields:
    return reader.read(old)


def _problem(reader: _Reader, old: Fields) -> Fields:
    return reader.read({name: old[name] for name in INPUTS})


def _path(reader: _Reader, old: Fields) -> Fields:
    """The release kept no shares of levels, but those of main effects are the columns' means."""
    request = _state(old.pop("_request"))
    fields = reader.read(old)
    description, inputs = fields["_description"], fields["_posed"]
    settings = inputs["settings"]
    fields["_specification"] = _specification(request, description, settings)
    has_groups = settings.groups is not None or description.family.groups_outputs
    fields["_df_are_counts"] = settings.alpha == 1 and not has_groups
    origin = inputs["matrix"].origin
    means = inputs["moments"].means + (0.0 if origin is None else origin)
    encoder = with_recovered_shares(description.encoder, np.arange(len(means)), means)
    return fields | {"_description": replace(description, encoder=encoder)}


def _specification(request: Fields, description: Any, settings: Any) -> Any:
    """Return the options as the settings have them. Too little is known to learn a formula anew."""
    names = ("alpha", "lambda_scale", "standardize", "adaptive", "max_features", "tol")
    options = request | {name: getattr(settings, name) for name in names}
    options["family"] = description.family
    options["penalty_factor"] = settings.factors
    options["group"] = settings.groups
    if settings.bounds is not None:
        options["lower"], options["upper"] = settings.bounds
    call = dict(description.facts).get("Call", "")
    return _built("Specification", {"call": call, "options": _built("Options", options)})


def _training(reader: _Reader, old: Fields) -> Fields:
    unknown = dict.fromkeys(("_row_labels", "weights", "filled_cells"))
    return reader.read(old) | unknown | {"weightless": ()}


def _model(reader: _Reader, old: Fields) -> Fields:
    fields = reader.read(old)
    fields["_nuisance"] = fields.pop("_baseline")
    return fields


def _variable(reader: _Reader, old: Fields) -> Fields:
    fields = reader.read(old)
    fields["memory"] = _built("Memory", {"numbers": migration.flattened(fields.pop("state"))})
    code = migration.restated(fields["node"], fields["own"])
    if code != fields["node"].code:
        columns = Table(pd.DataFrame(columns=list(fields["inputs"])))
        restored = parts.definition_of("Variable").restored
        fields["node"] = restored(code, fields["label"], columns, fields["own"]).node
    return fields


def _sparse(reader: _Reader, old: Fields) -> Fields:
    from scipy import sparse

    lines = _state(old["lines"])
    storage = sparse.csr_array if lines["lines_are_rows"] else sparse.csc_array
    values = storage((lines["data"], lines["places"], lines["begins"]), shape=old["shape"])
    return {"values": values, "origin": old["origin"]}


def _chunked(reader: _Reader, old: Fields) -> Fields:
    chunks = vars(old["_chunks"])
    array = chunks["_array"]
    if array.name.startswith("penreg_encode-"):
        array = _with_todays_encoder(reader, array)
    return {"array": array, "checksums": chunks["_checksums"], "origins": chunks["_origins"]}


def _with_todays_encoder(reader: _Reader, design: Any) -> Any:
    """Return the lazy design of a formula, whose tasks hold the encoder."""
    from dask.task_spec import Task

    tasks = dict(design.dask)
    keys = [(design.name, k, 0) for k in range(design.numblocks[0])]
    encoder = reader.read(tasks[keys[0]].func.args[0])
    step = GraphStep(parts.definition_of("design_of"), (encoder,))
    for key in keys:
        task = tasks[key]
        tasks[key] = Task(key, partial(step, *task.func.args[1:]), *task.args)
    return type(design)(tasks, design.name, design.chunks, dtype=float)


def _training_frame(reader: _Reader, old: Fields) -> Fields:
    return {"frame": old["_frame"], "lengths": old["lengths"], "checksums": old["checksums"]}


def _per_row(reader: _Reader, old: Fields) -> Fields:
    return {"arrays": old["_arrays"], "make": reader.read(old["_make"])}


def _cross_validation(reader: _Reader, old: Fields) -> Fields:
    """The release always chose by "1se", and did not keep how much each fold counts."""
    fields = reader.read(old)
    curves = fields["_curves"]
    weights = next(iter(fields["_paths"].values()))._posed.outcome.weights
    if curves.scheme == "exact leave-one-out":
        weighting = [Round(weights)]
    else:
        is_ranking = fields["measure"] in measures.RANKINGS
        weighting = weighting_of(curves.rounds, curves.scores, weights, is_ranking)
    return fields | {"_curves": replace(curves, weighting=weighting), "_default": "1se"}


_CONVERSIONS: dict[str, Callable[[_Reader, Fields], Fields]] = {
    "Chunked": _chunked,
    "CrossValidation": _cross_validation,
    "Path": _path,
    "Model": _model,
    "Problem": _problem,
    "Sparse": _sparse,
    "Training": _training,
    "TrainingFrame": _training_frame,
    "Variable": _variable,
    "_Lazy": _per_row,
}
