"""The parts that results are made of, and the fields by which each is recorded.

A dataclass or a named tuple is recorded by its own fields, so a new field with a default needs
nothing here, and a new class needs one line. To rename or remove a field, or to add one without a
default, see `record_migrations`.
"""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, NamedTuple

from penreg import penalties
from penreg.families import BY_NAME
from penreg.formula.table import Table
from penreg.results.unposed import INPUTS, Unposed

Fields = dict[str, Any]

#: Where each kind lives today. Records hold only the kinds, which must never change. The places
#: are text because some of the modules are slow to import.
RESULTS = {
    "Assessment": "penreg.results.assessment:Assessment",
    "BiasVariance": "penreg.teaching.simulate:BiasVariance",
    "CrossValidation": "penreg.results.cross_validation:CrossValidation",
    "Inference": "penreg.results.inference:Inference",
    "LearningCurve": "penreg.teaching.learning:LearningCurve",
    "Model": "penreg.results.model:Model",
    "Path": "penreg.results.path:Path",
    "Simulation": "penreg.teaching.simulate:Simulation",
    "Stability": "penreg.results.stability:Stability",
    "Summary": "penreg.report.summary:Summary",
}
PLACES = RESULTS | {
    "Estimator": "penreg.sklearn:_Penalized",
    # The specification
    "ArrayEncoder": "penreg.inputs.arrays:ArrayEncoder",
    "Coded": "penreg.formula.coding:Coded",
    "CodedTerm": "penreg.formula.coding:CodedTerm",
    "Description": "penreg.results.description:Description",
    "Encoder": "penreg.formula.encoder:Encoder",
    "FrameEncoder": "penreg.inputs.lazy:FrameEncoder",
    "Memory": "penreg.formula.evaluation:Memory",
    "Node": "penreg.formula.syntax:Node",
    "Options": "penreg.inputs.options:Options",
    "Plain": "penreg.formula.coding:Plain",
    "Recipe": "penreg.formula.recipe:Recipe",
    "Settings": "penreg.solver.problem.settings:Settings",
    "Specification": "penreg.results.specification:Specification",
    "Variable": "penreg.formula.variables:Variable",
    # Families
    **{kind.__name__: f"{kind.__module__}:{kind.__name__}" for kind in BY_NAME.values()},
    "BinaryGlm": "penreg.families.glm:BinaryGlm",
    "Glm": "penreg.families.glm:Glm",
    "Probit": "penreg.families.glm:_Probit",
    "WithTails": "penreg.families.glm:_WithTails",
    # Penalties
    **{kind.__name__: f"{kind.__module__}:{kind.__name__}" for kind in penalties.BY_NAME.values()},
    # The inputs
    "Chunked": "penreg.matrices.chunked:Chunked",
    "CompetingRisks": "penreg.families.fine_gray:CompetingRisks",
    "CrossProducts": "penreg.solver.problem.cross_products:CrossProducts",
    "Dense": "penreg.matrices.dense:Dense",
    "Grouping": "penreg.groupings:Grouping",
    "Grades": "penreg.families.ordinal:Grades",
    "MatchedSets": "penreg.families.conditional:MatchedSets",
    "Moments": "penreg.solver.problem.standardize:Moments",
    "Outcome": "penreg.families.outcome:Outcome",
    "Paired": "penreg.matrices.paired:Paired",
    "Problem": "penreg.solver.problem.posed:Problem",
    "Sparse": "penreg.matrices.sparse:Sparse",
    "Survival": "penreg.families.survival:Survival",
    "Training": "penreg.results.training:Training",
    "TrainingFrame": "penreg.inputs.dask_frames:TrainingFrame",
    "Weightless": "penreg.design:Weightless",
    # The steps that penreg adds to a Dask graph
    "GraphStep": "penreg.inputs.lazy:GraphStep",
    "chosen_rows": "penreg.inputs.dask_arrays:_chosen_rows",
    "design_of": "penreg.inputs.dask_frames:_design_of",
    # The solutions
    "AtTimes": "penreg.selection.scorers:AtTimes",
    "Baseline": "penreg.families.baseline:Baseline",
    "Candidates": "penreg.selection.cross_validate:Candidates",
    "Coefficients": "penreg.results.model:Coefficients",
    "Curves": "penreg.selection.curves:Curves",
    "Fold": "penreg.selection.folds:Fold",
    "FoldScores": "penreg.selection.cross_validate:FoldScores",
    "LevelEffects": "penreg.results.level_effects:LevelEffects",
    "IncidenceBaseline": "penreg.families.fine_gray:IncidenceBaseline",
    "OwnMeasure": "penreg.selection.scorers:OwnMeasure",
    "PerRow": "penreg.selection.curves:PerRow",
    "Plan": "penreg.results.plan:Plan",
    "Predictions": "penreg.assessing.predictions:Predictions",
    "Profile": "penreg.results.profiles:Profile",
    "Profiles": "penreg.results.profiles:Profiles",
    "Round": "penreg.selection.curves:Round",
    "SetIntercepts": "penreg.families.conditional:SetIntercepts",
    "Solutions": "penreg.solver.problem.solutions:Solutions",
    "Table": "penreg.report.table:Table",
    "Terms": "penreg.selection.stability:Terms",
    "Thresholds": "penreg.families.ordinal:Thresholds",
}
_KINDS = {place: kind for kind, place in PLACES.items()}
_KINDS["penreg.results.unposed:Unposed"] = "Problem"


def kind_named(definition: Any) -> str | None:
    """Return the kind of one of penreg's classes or functions, and None for any other."""
    return _KINDS.get(f"{definition.__module__}:{definition.__qualname__}")


def kind_of(value: Any) -> str | None:
    """A user's subclass of an estimator is recorded as one; any other is left to pickle."""
    return getattr(type(value), "_recorded_as", None) or kind_named(type(value))


def definition_of(kind: str) -> Any:
    return resolve_name(PLACES[kind])


def fields_of(kind: str, part: Any) -> Fields:
    return _FORMS.get(kind, _DECLARED).read(part)


def built(kind: str, fields: Fields) -> Any:
    return _FORMS.get(kind, _DECLARED).build(definition_of(kind), **fields)


class _Form(NamedTuple):
    """How to read a part's fields, and how to build it from its class and those fields."""

    read: Callable[[Any], Fields]
    build: Callable[..., Any]


def _declared_fields(part: Any) -> Fields:
    if dataclasses.is_dataclass(part):
        return {one.name: getattr(part, one.name) for one in dataclasses.fields(part) if one.init}
    return part._asdict()


def _constructed(cls: type, /, **fields: Any) -> Any:
    return cls(**fields)


def _attributes(part: Any) -> Fields:
    """Return all attributes but those that are computed when they are first needed."""
    return {
        name: value
        for name, value in vars(part).items()
        if not isinstance(getattr(type(part), name, None), cached_property)
    }


def _with_attributes(cls: type, /, **fields: Any) -> Any:
    part: Any = object.__new__(cls)
    vars(part).update(fields)
    return part


def _path_fields(path: Any) -> Fields:
    fields = _declared_fields(path)
    del fields["_models"]
    return fields


def _path(cls: type, _posed: Fields, **fields: Any) -> Any:
    return cls(_posed=Unposed(fields["_training"], **_posed), **fields)


def _problem_fields(problem: Any) -> Fields:
    return {name: getattr(problem, name) for name in INPUTS}


def _chunked_fields(matrix: Any) -> Fields:
    chunks = matrix._chunks
    assert matrix.shape == chunks._array.shape, "No result holds a part of a Dask array."
    return {"array": chunks._array, "checksums": chunks._checksums, "origins": chunks._origins}


def _chunked(cls: type, array: Any, checksums: Any, origins: Any) -> Any:
    matrix = cls(array)
    matrix._chunks._checksums.update(checksums)
    matrix._chunks._origins.update(origins)
    return matrix


def _training_frame_fields(frame: Any) -> Fields:
    return {"frame": frame._frame, "lengths": frame.lengths, "checksums": frame.checksums}


def _training_frame(cls: type, frame: Any, **fields: Any) -> Any:
    meta = Table(frame._meta)
    return _with_attributes(cls, _frame=frame, columns=frame.columns, _meta=meta, **fields)


def _estimator_fields(estimator: Any) -> Fields:
    return {"subclass": type(estimator), "state": estimator.__getstate__()}


def _estimator(cls: type, subclass: type, state: Fields) -> Any:
    """A parameter that is newer than the record has its default."""
    estimator = _with_attributes(subclass, **vars(cls()))
    estimator.__setstate__(state)
    return estimator


_DECLARED = _Form(_declared_fields, _constructed)
_ENCODER = _Form(lambda encoder: {"recipe": encoder.recipe}, _constructed)
_FORMS = {
    "Chunked": _Form(_chunked_fields, _chunked),
    "Dense": _Form(lambda dense: {"values": dense.values, "origin": dense.origin}, _constructed),
    "Encoder": _ENCODER,
    "Estimator": _Form(_estimator_fields, _estimator),
    "FrameEncoder": _ENCODER,
    "Paired": _Form(
        lambda paired: {
            name: getattr(paired, name) for name in ("vectors", "left", "right", "origin")
        },
        _constructed,
    ),
    "Path": _Form(_path_fields, _path),
    "PerRow": _Form(
        lambda rows: {"arrays": rows._arrays, "make": rows._make},
        lambda cls, arrays, make: cls(*arrays, make=make),
    ),
    # Its path poses it.
    "Problem": _Form(_problem_fields, lambda _, **inputs: inputs),
    "Sparse": _Form(
        lambda sparse: {"values": sparse.in_scipy(), "origin": sparse.origin},
        lambda cls, values, origin: cls.of(values, origin),
    ),
    "Training": _Form(_attributes, _with_attributes),
    "TrainingFrame": _Form(_training_frame_fields, _training_frame),
    "Variable": _Form(_attributes, _with_attributes),
}
