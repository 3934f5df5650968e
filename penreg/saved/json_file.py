"""A model as one JSON file. docs/reference/model-file.md defines the format."""

import json
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from penreg import penalties
from penreg.errors import PenregError, listing
from penreg.families import Family, Nuisance
from penreg.families.saved import read_family, write_family
from penreg.formula import Encoder, Function, given_functions
from penreg.formula.limits import beyond_memory
from penreg.inputs.arrays import ArrayEncoder
from penreg.inputs.lazy import FrameEncoder
from penreg.reading.entries import Entries, write_labels
from penreg.reading.parameters import read_named, write_named
from penreg.results.description import Description
from penreg.results.effect_terms import Variables
from penreg.results.level_effects import LevelEffects
from penreg.results.model import Coefficients, Model
from penreg.results.profiles import Profiles
from penreg.saved.json_migrations import VERSION, migrate

FORMAT = "penreg model"
_BYTES_PER_COLUMN = 100


def save(model: Model, file: str | os.PathLike[str]) -> None:
    # Follow a link, so that it is the link's target that is replaced.
    target = Path(os.path.realpath(_path(file)))
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise PenregError(f"Cannot save to {str(file)!r}. Name a file in a folder that exists.")
    text = _as_text(_write_model(model))
    draft = target.with_name(f".penreg-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x", encoding="ascii", newline="\n") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(file: str | os.PathLike[str], functions: Mapping[str, Function] | None = None) -> Model:
    """Return the model that `Model.save` wrote. Nothing in the file is run as code.

    If the formula calls a function of your own, give it by name: `functions={"hinge": hinge}`.
    """
    functions = given_functions(functions)
    content = _path(file).read_bytes()
    try:
        saved = json.loads(content, object_pairs_hook=_without_repeats, parse_constant=_not_json)
    except (ValueError, RecursionError) as error:
        raise PenregError(
            f"{str(file)!r} is damaged, or is not a saved penreg model: it is not whole, valid "
            f"JSON ({error}). Restore it, or save the model again."
        ) from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise PenregError(f"{str(file)!r} is not a saved penreg model. Make one with Model.save.")
    entries = Entries(saved)
    if (version := entries.count("version", 1)) > VERSION:
        raise PenregError(
            f"{str(file)!r} was saved by a newer penreg, in format version {version}, and this "
            f"release reads up to version {VERSION}. Upgrade penreg."
        )
    migrate(entries, version)
    return _read_model(entries, functions)


def _path(file: Any) -> Path:
    if not isinstance(file, str | os.PathLike):
        raise PenregError(f"file must be a path such as 'model.json', not {type(file).__name__}.")
    return Path(file).expanduser()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError("an entry is given twice")
    return entries


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")


def _as_text(saved: dict[str, Any]) -> str:
    """Give each entry of the top two levels a line, so that files read and compare well."""

    def entry(key: str, value: Any, indent: str) -> str:
        if isinstance(value, dict) and indent == " ":
            inner = ",\n".join(entry(*item, "  ") for item in value.items())
            return f' "{key}": {{\n{inner}\n }}'
        try:
            return f'{indent}"{key}": {json.dumps(value, allow_nan=False)}'
        except ValueError:
            raise PenregError(f"Cannot save a model whose {key!r} is not finite.") from None

    return "{\n" + ",\n".join(entry(*item, " ") for item in saved.items()) + "\n}\n"


def _write_model(model: Model) -> dict[str, Any]:
    description, coefficients = model._description, model._coefficients
    encoder, used = description.encoder, coefficients.columns.tolist()
    nuisance = model._nuisance
    return {
        "format": FORMAT,
        "version": VERSION,
        "family": write_family(description.family),
        "outputs": write_labels(description.outputs),
        "classes": write_labels(description.classes),
        "fit": {
            "lambda": float(model.lam),
            "alpha": float(model.alpha),
            "gamma": float(model.gamma),
            "df": float(model.df),
            "n_features": int(model.n_features),
            "deviance_explained": float(model.deviance_explained),
            "chosen_by": model.chosen_by,
            "penalty": _write_penalty(description.penalty),
            "selected_groups": model._selected_groups,
            "group": description.groups is not None,
            "hierarchy": description.is_hierarchical,
            "adaptive": bool(description.is_adaptive),
            "facts": [{"label": label, "text": text} for label, text in description.facts],
        },
        "formula": encoder.to_dict() if isinstance(encoder, Encoder) else None,
        "matrix": _write_matrix(encoder, used) if isinstance(encoder, ArrayEncoder) else None,
        "coefficients": {
            "columns": used,
            "names": [description.layout.columns[j] for j in used],
            "means": coefficients.means.tolist(),
            "sds": coefficients.spreads.tolist(),
            "by_output": [
                {"intercept": float(intercept), "slopes": slopes.tolist()}
                for intercept, slopes in zip(
                    coefficients.intercepts, coefficients.slopes, strict=True
                )
            ],
        },
        "levels": model._levels.write(),
        "profiles": None if model._profiles is None else model._profiles.write(),
        **({} if nuisance is None else {nuisance.entry: nuisance.write()}),
    }


def _read_model(saved: Entries, functions: Mapping[str, Function]) -> Model:
    family, fit = read_family(saved.part("family")), saved.part("fit")
    kind = family.nuisance_class
    nuisance = None if kind is None else kind.read(saved.part(kind.entry))
    saved.require("matrix", saved.is_null("matrix") != saved.is_null("formula"))
    encoder: Encoder | ArrayEncoder
    if saved.is_null("formula"):
        encoder = _read_matrix(saved.part("matrix"), saved.part("coefficients"))
    else:
        encoder = _read_formula(saved.part("formula"), functions, family, nuisance)
    description = Description(
        encoder,
        family,
        *_read_outputs(saved, family),
        encoder.layout.term_of_column if fit.of_type("group", bool) else None,
        fit.of_type("adaptive", bool),
        tuple((f.of_type("label", str), f.of_type("text", str)) for f in fit.parts("facts")),
        read_named(fit.part("penalty"), penalties.BY_NAME),
        is_hierarchical=fit.of_type("hierarchy", bool),
    )
    if nuisance is not None:
        saved.require(nuisance.entry, nuisance.suits(description.classes))
    coefficients = _read_coefficients(saved.part("coefficients"), description)
    # Groups that overlap can outnumber the columns.
    most_features = len(encoder.layout.columns) if fit.is_null("selected_groups") else np.inf
    return Model(
        fit.number("lambda", 0),
        fit.number("alpha", 0, 1),
        fit.number("gamma", 0, 1),
        fit.number("df"),
        fit.count("n_features", 0, most_features),
        fit.number("deviance_explained", high=1),
        fit.of_type("chosen_by", str, type(None)),
        description,
        coefficients,
        nuisance,
        None if fit.is_null("selected_groups") else tuple(fit.list_of("selected_groups", str)),
        LevelEffects.read(saved.part("levels"), encoder),
        None if saved.is_null("profiles") else _read_profiles(saved.part("profiles"), encoder),
    )


def _read_profiles(saved: Entries, encoder: Encoder | ArrayEncoder) -> Profiles:
    variables = Variables(encoder)
    n_levels = [len(grouping.code_of_level) for grouping in variables.groupings.values()]
    profiles = Profiles.read(saved, variables.labelled, n_levels)
    saved.require("columns", profiles.columns.keys() <= variables.names.keys())
    return profiles


def _write_penalty(penalty: penalties.Penalty) -> dict[str, Any]:
    if type(penalty) is not penalties.BY_NAME.get(penalty.name):
        raise PenregError(
            f"The model's {type(penalty).__name__} is a custom penalty, and a saved model holds no "
            "code. Pickle the model."
        )
    return write_named(penalty)


def _read_outputs(saved: Entries, family: Family) -> tuple[tuple[Any, ...], tuple[Any, ...] | None]:
    outputs, classes = saved.labels("outputs") or (), saved.labels("classes")
    saved.require("outputs", len(outputs) >= 1 if family.has_many_outputs else len(outputs) == 1)
    saved.require("classes", family.allows_classes(outputs, classes))
    return outputs, classes


def _read_formula(
    saved: Entries, functions: Mapping[str, Function], family: Family, nuisance: Nuisance | None
) -> Encoder:
    if absent := [name for name in saved.list_of("functions", str) if name not in functions]:
        raise PenregError(
            f"The model's formula calls your function {listing(absent)}, and a saved model holds "
            f"no code. Pass it: load(file, functions={{{absent[0]!r}: ...}})."
        )
    try:
        encoder = FrameEncoder.from_dict(saved.saved, functions)
    except PenregError as error:
        if "damaged" in str(error):
            raise
        raise PenregError(f"The saved model is damaged: its formula is refused. {error}") from None
    variables = encoder.recipe.variables
    saved.require("variables", len(set(variables)) == len(variables))
    has_strata = nuisance is not None and nuisance.has_strata
    saved.require("survival", saved.of_type("survival", bool) == family.reads_survival)
    saved.require("strata", bool(saved.of_type("strata", list)) == has_strata)
    return encoder


def _write_matrix(encoder: ArrayEncoder, used: list[int]) -> dict[str, Any]:
    return {
        "n_columns": len(encoder.columns),
        "names": list(encoder.columns) if encoder.is_named else None,
        "intercept": encoder.intercept,
        "offset": encoder.has_offset,
        "response_name": encoder.response_name,
        # What fills a column without a coefficient cannot matter.
        "fill": None if encoder.means is None else encoder.means[used].tolist(),
    }


def _read_matrix(saved: Entries, coefficients: Entries) -> ArrayEncoder:
    count, is_named = saved.count("n_columns", 1, 2**63), not saved.is_null("names")
    if size := beyond_memory(_BYTES_PER_COLUMN * count):
        raise PenregError(f"The saved model has {count:,} columns. Their names would take {size}.")
    names = saved.list_of("names", str) if is_named else [f"x{j}" for j in range(count)]
    saved.require("names", not is_named or len(set(names)) == len(names) == count)
    means = None
    if not saved.is_null("fill"):
        used, means = _read_columns(coefficients, count), np.zeros(count)
        means[used] = saved.numbers("fill", len(used))
    return ArrayEncoder(
        tuple(names),
        is_named,
        saved.of_type("intercept", bool),
        saved.of_type("response_name", str),
        saved.of_type("offset", bool),
        means,
    )


def _read_columns(saved: Entries, n_columns: int) -> list[int]:
    used = saved.list_of("columns", int)
    saved.require("columns", len(set(used)) == len(used) and all(0 <= j < n_columns for j in used))
    return used


def _read_coefficients(saved: Entries, description: Description) -> Coefficients:
    names, outputs = description.layout.columns, saved.parts("by_output")
    used = _read_columns(saved, len(names))
    saved.require("names", saved.list_of("names", str) == [names[j] for j in used])
    saved.require("by_output", len(outputs) == len(description.outputs))
    intercepts = np.array([output.number("intercept") for output in outputs])
    if not description.has_intercept:
        allowed = description.family.reported_intercepts(intercepts, has_intercept=False)
        saved.require("by_output", np.array_equal(intercepts, allowed))
    return Coefficients(
        np.array(used, dtype=np.intp),
        np.array([output.numbers("slopes", len(used)) for output in outputs]),
        intercepts,
        saved.numbers("means", len(used)),
        saved.numbers("sds", len(used), low=0),
    )
