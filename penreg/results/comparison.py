"""`penreg.table`: read each kind of result into a column, and choose and name the rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.arguments import explains_arguments
from penreg.errors import PenregError, listing, require_count, require_number, suggestion
from penreg.formula import Encoder
from penreg.report.contents import leading_number
from penreg.report.labels import (
    JOINT_TEST,
    Labels,
    TermName,
    covering_names,
    in_one_spelling,
    term_of,
)
from penreg.report.side_by_side import (
    FAMILY,
    NUMBERS,
    RESPONSE,
    ZERO,
    Entry,
    Style,
    rows_of,
    side_by_side,
)
from penreg.report.text import capitalized, counted
from penreg.results.assessment import Assessment
from penreg.results.cross_validation import CrossValidation
from penreg.results.effect_rows import are_effects, entries_of_effects, with_bands_merged
from penreg.results.from_statsmodels import entries_of_statsmodels, is_from_statsmodels
from penreg.results.inference import Inference
from penreg.results.model import Model
from penreg.results.path import Path
from penreg.results.shapes import is_shown_apart, shaped_rows

_USUAL_LEVEL = 0.95
# The rows that name something of the user's after these words.
_VARIANCE = "Variance: "
_FIXED_EFFECTS = "Fixed effects: "


@explains_arguments()
def table(
    results: Any,
    *,
    intervals: bool | None = None,
    exponentiate: bool = False,
    terms: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int = 3,
    stars: Sequence[float] | None = (0.05, 0.01, 0.001),
) -> report.Summary:
    """Return a summary with a column for each result, to print or to write for a paper.

    `results` is a dict by label, or a list, of models, cross-validations, inferences, assessments,
    frames from `effects()`, Series of coefficients and statsmodels results. Standard errors stand
    under the estimates, or `intervals` do, which is the default with `exponentiate`.

    `terms` chooses the rows and their order. `labels` renames columns, terms and variables; rows
    that get the same label are joined. A p-value gets a star for each of `stars` that it is below.
    """
    by_label = _by_label(results)
    # Beside other results, each band keeps its row, so that the rows line up.
    if len(by_label) == 1:
        by_label = {
            label: with_bands_merged(result) if are_effects(result) else result
            for label, result in by_label.items()
        }
    require_count("digits", digits, 0)
    for name, flag in (("intervals", intervals), ("exponentiate", exponentiate)):
        if not isinstance(flag, bool | np.bool_ | None):
            raise PenregError(f"{name} must be True or False, not {flag!r}.")
    if intervals is None:
        intervals = exponentiate
    style = Style(bool(intervals), bool(exponentiate), digits, _star_limits(stars))
    levels = [result.level for result in by_label.values() if isinstance(result, Inference)]
    entries = [
        (label, entry)
        for label, result in by_label.items()
        for entry in _entries(label, result, levels[0] if levels else _USUAL_LEVEL)
    ]
    if exponentiate:
        _require_ratios(entries)
    # Effects are named otherwise: a at b is not b at a, and a level by itself is a contrast.
    fitted = [entry for label, entry in entries if not are_effects(by_label[label])]
    columns = dict.fromkeys(row for entry in fitted for row in entry.coefficients.index)
    frames = [frame for _, entry in entries for frame in (entry.coefficients, entry.others)]
    spelling = {row: row for frame in frames for row in frame.index}
    if of_interactions := in_one_spelling(columns):
        spelling |= of_interactions
        entries = [(label, _respelled(entry, spelling)) for label, entry in entries]
    rows = list(dict.fromkeys(spelling.values()))
    names = Labels(labels, (spelling[row] for row in columns))
    remarks = []
    if terms is None:
        order = _by_term(rows, names)
    else:
        covered = _covered_rows(terms, list(spelling))
        order = list(dict.fromkeys(spelling[row] for row in covered))
        entries = [(label, _with_only(order, entry)) for label, entry in entries]
        if n_left_out := len(rows) - len(order):
            remarks.append(f"Not shown: {counted(n_left_out, 'other row')}.")
    entries = [(names(label), _renamed(label, entry, names)) for label, entry in entries]
    summary = side_by_side(entries, style, lambda row: _row_label(row, names), order, remarks)
    names.warn_if_unused()
    return summary


def _by_label(results: Any) -> dict[str, Any]:
    if not isinstance(results, Mapping):
        listed = results if isinstance(results, list | tuple) else [results]
        results = {f"({number})": result for number, result in enumerate(listed, 1)}
    if not results:
        raise PenregError("results is empty. Give a dict from a label to a result.")
    by_label = {str(label): result for label, result in results.items()}
    if len(by_label) < len(results):
        raise PenregError(f"Two labels of results read the same: {listing(results)}. Change one.")
    return by_label


def _star_limits(stars: Any) -> list[float]:
    if stars is None or stars is False:
        return []
    hint = "Give limits such as (0.1, 0.05, 0.01), or None for no stars."
    if not pd.api.types.is_list_like(stars):
        raise PenregError(f"stars must be a list of p-values, not {stars!r}. {hint}")
    return sorted({require_number("Each of stars", one, 0, 1, hint) for one in stars}, reverse=True)


def _entries(label: str, result: Any, level: float) -> list[Entry]:
    if isinstance(result, CrossValidation):
        return _of_model(result.at())
    if isinstance(result, Model):
        return _of_model(result)
    if isinstance(result, Inference):
        return [_of_inference(result)]
    if isinstance(result, Assessment):
        return [_of_assessment(result)]
    if isinstance(result, pd.Series) and pd.api.types.is_numeric_dtype(result):
        return [Entry({}, rows_of(result))]
    if are_effects(result):
        return entries_of_effects(result)
    if is_from_statsmodels(result):
        return entries_of_statsmodels(result, level)
    remedy = (
        "Give a Model, a CrossValidation, an Inference, an assessment, a frame from effects(), a "
        "Series of coefficients or a fitted statsmodels result."
    )
    if isinstance(result, Path):
        remedy = "Choose one of its models with path.cv() or path.at(...)."
    raise PenregError(
        f"{label!r} is a {type(result).__name__}, which table() cannot show. {remedy}"
    )


def _shared_facts(facts: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Stored results have their counts only in the text of their facts."""
    by_label = dict(facts)
    counts: list[str] = [name for name in ("Clusters", "Events", "Rows") if name in by_label]
    found = {name: leading_number(by_label[name]) for name in counts}
    if FAMILY in by_label:
        found[FAMILY] = by_label[FAMILY]
    return found


def _of_model(model: Model) -> list[Entry]:
    description = model._description
    encoder = description.encoder
    facts = _shared_facts(description.facts) | {
        RESPONSE: encoder.response_name,
        "Method": capitalized(model._penalty_name) if model.lam else "Unpenalized",
        "Lambda": f"{model.lam:.4g}",
        "Selected": f"{model.n_features:,}",
        "Deviance explained": f"{round(model.deviance_explained, 3) + 0.0:.1%}",
    }
    if isinstance(encoder, Encoder):
        fixed = [one for one in encoder.recipe.groupings if one not in encoder.recipe.random]
        facts |= {_FIXED_EFFECTS + grouping.label: "Yes" for grouping in fixed}
    others = {_VARIANCE + name: value for name, value in model.variances.items()}
    if model.thresholds is not None:
        others |= {f"Threshold: {name}": value for name, value in model.thresholds.items()}
    if hasattr(model, "theta"):
        others["Theta"] = model.theta
    references = description.layout.reference_levels
    # The reference of steps has a row, since it may have merged with its neighbours.
    steps = {term.name for term in description.layout.shaped.values() if term.kind == "steps"}
    entry = Entry(
        facts,
        others=rows_of(pd.Series(others, dtype=float)),
        ratio_name=description.family.ratio_name,
        references={name: level for name, level in references.items() if name not in steps},
    )
    coef = model.coef()
    if isinstance(coef, pd.Series):
        return [replace(entry, coefficients=_coefficients(model, coef))]
    return [
        replace(entry, coefficients=_coefficients(model, values), output=str(output))
        for output, values in coef.items()
    ]


def _coefficients(model: Model, coef: pd.Series) -> pd.DataFrame:
    description = model._description
    n_intercepts = int(description.has_intercept)
    rows = rows_of(coef, word=np.where(coef == 0, ZERO, ""))
    is_apart = np.append(np.zeros(n_intercepts, dtype=bool), is_shown_apart(description.layout))
    if not is_apart.any():
        return rows
    return pd.concat([rows[~is_apart], shaped_rows(description, coef.to_numpy()[n_intercepts:])])


def _of_inference(result: Inference) -> Entry:
    frame = result.to_frame()
    remarks = []
    if "p_adjusted" in frame:
        frame["p_value"] = frame["p_adjusted"]
        has_joint = result._tests is not None and (result._tests["df"] > 1).any()
        others = "intervals and joint tests" if has_joint else "intervals"
        remarks.append(f"p-values are adjusted for multiple tests, and {others} are not.")
    facts = _shared_facts(result.facts)
    facts["Method"] = capitalized(result.title.removeprefix("Inference by ").removeprefix("the "))
    if result._response is not None:
        facts[RESPONSE] = result._response
    facts |= {_FIXED_EFFECTS + name: "Yes" for name in result._fixed_effects}
    if result.selected is not None:
        facts["Controls selected"] = f"{len(result.selected):,}"
    is_missing = frame["estimate"].isna()
    words = np.where(is_missing & (result.method == "split"), ZERO, "")
    if result.method == "split":
        remarks.append(f"estimated on {len(result.rows):,} of the rows; the rest chose the terms.")
        remarks += [note for note in result.notes if note.startswith("Selected but not refitted")]
    errors = {name: frame[name] for name in ("se", "lower", "upper", "p_value")}
    rows = rows_of(frame["estimate"], word=words, **errors)
    curves = dict(result._curves)
    if rows.index.isin(list(curves)).any():
        rows = _with_smooths_as_tests(rows, curves, result.by_term()["p_value"])
        remarks.append("a curve shows the p-value of its joint test.")
    if result._tests is not None:
        rows = _with_joint_tests(rows, result._tests.drop(index=curves.values(), errors="ignore"))
    return Entry(
        facts,
        rows,
        level=result.level,
        ratio_name=result._ratio_name,
        references=_references_of(frame.index, dict(result._references)),
        remarks=remarks,
    )


def _with_smooths_as_tests(
    rows: pd.DataFrame, term_of_curve: Mapping[str, str], p_values: pd.Series
) -> pd.DataFrame:
    """Put one row in place of each smooth's columns, which mean nothing alone."""
    is_curve = rows.index.isin(list(term_of_curve))
    rows = rows.rename(index=term_of_curve)
    rows.loc[is_curve, NUMBERS] = np.nan
    of_terms = p_values.reindex(rows.index[is_curve])
    rows.loc[is_curve, "p_value"] = of_terms.to_numpy()
    rows.loc[is_curve, "word"] = [_p_value_word(p_value) for p_value in of_terms]
    return rows[~rows.index.duplicated()]


def _with_joint_tests(rows: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    """Add a row for each term of several columns, named as if it were one more level."""
    p_values = tests.loc[tests["df"] > 1, "p_value"]
    if p_values.empty:
        return rows
    terms = {name for row in rows.index for name in covering_names(row)}
    p_values = p_values[p_values.index.isin(terms)].add_suffix(JOINT_TEST)
    words = [_p_value_word(p_value) for p_value in p_values]
    return pd.concat([rows, rows_of(p_values * np.nan, p_value=p_values, word=words)])


def _p_value_word(p_value: float) -> str:
    if np.isnan(p_value):
        return "no test"
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _of_assessment(result: Assessment) -> Entry:
    frame = result.to_frame()
    facts = dict(result._facts)
    errors = {name: frame[name] for name in ("se", "lower", "upper") if name in frame}
    percent = leading_number(facts.get("Intervals", ""))
    remarks = [f"validated ({facts['Validation']})."] if "Validation" in facts else []
    return Entry(
        _shared_facts(result._facts),
        others=rows_of(result.measures, **errors),
        level=float(percent) / 100 if percent else None,
        remarks=[*remarks, *result._notes],
    )


def _require_ratios(entries: list[tuple[str, Entry]]) -> None:
    lacking = [label for label, one in entries if len(one.coefficients) and not one.ratio_name]
    if lacking or not any(one.ratio_name for _, one in entries):
        raise PenregError(
            "exponentiate=True needs coefficients that are logs of odds, rate or hazard ratios, "
            f"and those of {listing(dict.fromkeys(lacking or dict(entries)))} are not known to be. "
            "Leave exponentiate out, or put only the results with ratios in this table."
        )


def _respelled(entry: Entry, spelling: Mapping[str, str]) -> Entry:
    return replace(entry, coefficients=entry.coefficients.rename(index=spelling))


def _by_term(rows: list[str], labels: Labels) -> list[str]:
    """Return the rows as they first appear, but with those of one term together."""
    rows_of_term: dict[TermName, list[str]] = {labels(term_of("Intercept")): []}
    for row in rows:
        # Variances stand together, and so do thresholds.
        kind, has_kind, _ = row.partition("[")[0].partition(": ")
        rows_of_term.setdefault(labels(term_of(kind if has_kind else row)), []).append(row)
    return [row for together in rows_of_term.values() for row in together]


def _covered_rows(terms: Any, rows: list[str]) -> list[str]:
    wanted = [str(term) for term in (terms if pd.api.types.is_list_like(terms) else [terms])]
    if not wanted:
        raise PenregError("terms is empty. Name the rows to show, or leave it out for all.")
    rows_by_name: dict[str, list[str]] = {}
    for row in rows:
        for name in {one.replace(" ", "") for one in covering_names(row)}:
            rows_by_name.setdefault(name, []).append(row)
    covered = []
    for term in wanted:
        if term.replace(" ", "") not in rows_by_name:
            hint = suggestion(term, rows_by_name) or f" They have {listing(rows)}."
            raise PenregError(f"terms has {term!r}, which none of the results has.{hint}")
        covered += rows_by_name[term.replace(" ", "")]
    return list(dict.fromkeys(covered))


def _references_of(rows: Iterable[str], references: Mapping[str, str]) -> dict[str, str]:
    """Return the reference levels of the factors that have a row."""
    names = {name for row in rows for name in covering_names(row)}
    return {name: level for name, level in references.items() if name in names}


def _with_only(rows: list[str], entry: Entry) -> Entry:
    return replace(
        entry,
        coefficients=entry.coefficients[entry.coefficients.index.isin(rows)],
        others=entry.others[entry.others.index.isin(rows)],
        references=_references_of(rows, entry.references),
    )


def _row_label(row: str, labels: Labels) -> str:
    for start in _VARIANCE, _FIXED_EFFECTS:
        if row.startswith(start):
            return start + labels(row.removeprefix(start))
    return labels(row)


def _renamed(label: str, entry: Entry, labels: Labels) -> Entry:
    def renamed(frame: pd.DataFrame) -> pd.DataFrame:
        if labels:
            frame = frame.rename(index=lambda row: _row_label(row, labels))
        if frame.index.has_duplicates:
            repeated = listing(frame.index[frame.index.duplicated()].unique())
            raise PenregError(f"{label!r} has several rows named {repeated}. Label each apart.")
        return frame

    return replace(
        entry,
        facts={
            name: labels(value) if name == RESPONSE else value
            for name, value in entry.facts.items()
        },
        coefficients=renamed(entry.coefficients),
        others=renamed(entry.others),
        output=None if entry.output is None else labels(entry.output),
        references={labels(factor): level for factor, level in entry.references.items()},
    )
