"""Choose what a plot of effects shows: the variables, their values, and a line for what."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError, listing, require_count
from penreg.formula.values import label_of
from penreg.report.plot_effects import Panel, plot_panel, plot_panels
from penreg.report.text import capitalized
from penreg.results.effect_values import Values
from penreg.results.effects import Effect, Effects, require_one_variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINES = 6
_LINES_IN_A_PANEL = 3
_PANELS = 9
_LEVELS = 30
_LEVELS_IN_A_PANEL = 12


def plot_effect(
    effects: Effects, variable: Any, by: Any, reference: Any, most: int | None, ax: "Axes | None"
) -> Any:
    if most is not None:
        require_count("most", most, 1)
    ratio_name = effects.description.family.ratio_name
    scale = _scale_label(effects)
    if isinstance(variable, str | int):
        values = effects.asked_values(effects.resolved(variable), None, reference)
        panel = _panel(effects, effects.of(values), by, most or _LEVELS, _LINES)
        return plot_panel(panel, scale, is_ratio=ratio_name is not None, ax=ax)
    require_one_variable(by=by, reference=reference, ax=ax)
    remark = ""
    if variable is None:
        each = sorted(effects.of_all(), key=lambda own: -max(effect.size for effect in own))
        most = most or _PANELS
        if len(each) > most:
            remark = f"The {most:,} strongest of {len(each):,} variables."
        each = each[:most]
    else:
        each = [effects.of(effects.values_of(name)) for name in effects.listed(variable)]
    if not each:
        raise PenregError("The model has no effect to plot. Choose a smaller lambda.")
    panels = [_panel(effects, own, None, _LEVELS_IN_A_PANEL, _LINES_IN_A_PANEL) for own in each]
    return plot_panels(panels, scale, is_ratio=ratio_name is not None, remark=remark)


def _scale_label(effects: Effects) -> str:
    description = effects.description
    family = description.family
    if family.ratio_name is not None:
        return capitalized(family.ratio_name.replace("_", " "))
    probe = np.array([[0.5, 2.0]])
    if not np.array_equal(family.mean(probe), probe):
        return "Effect on the linear predictor"
    return "Effect" if family.has_many_outputs else f"Effect on {description.outputs[0]}"


def _panel(
    effects: Effects, own: list[Effect], by: Any, most_levels: int, most_lines: int
) -> Panel:
    place = _chosen_partner(effects, own, by)
    values, partner, changes = own[place]
    remarks = []
    if others := [one.partner.name for one in own if one.partner not in (None, partner)]:
        remarks.append(f"At the reference of {listing(others, 2)}.")
    shown = values.shown(effects.variables)
    marks = None
    if values.are_numbers and len(shown) > 2:
        marks = shown
        values = values.finer()
        changes = effects.of(values)[place].changes
    elif len(shown) > most_levels and not _are_bands(shown) and not _are_steps(values, shown):
        sizes = np.nan_to_num(np.abs(changes), posinf=0).max(axis=(0, 1))
        places = _foremost(values, values.known_weights * sizes**2, most_levels)
        remarks.append(f"{len(places):,} of {len(shown):,} levels, by weight and size of effect.")
        if values.reference is None:
            places = places[np.argsort(-changes[0, 0, places], kind="stable")]
        values = values.taken(places)
        changes = changes[:, :, places]

    labels = [""]
    if partner is not None:
        places = _foremost(partner, partner.known_weights, most_lines)
        if len(places) < len(partner.points):
            remarks.append(f"{len(places)} of {len(partner.points):,} levels of {partner.name!r}.")
        labels = [_text(value) for value in partner.taken(places).shown(effects.variables)]
        changes = changes[:, places]
    if effects.description.family.has_many_outputs:
        outputs = effects.description.outputs
        labels = [
            f"{output}, {held}" if held else str(output) for output in outputs for held in labels
        ]
    shown = values.shown(effects.variables)
    if len(shown) > most_levels and _are_steps(values, shown):
        shown = _bands_around(np.array(shown, dtype=float))
    kind = "curve" if marks else "bands" if _are_bands(shown) else "levels"
    return Panel(
        name=values.name,
        kind=kind,
        values=[_text(value) for value in shown] if kind == "levels" else shown,
        weights=values.weights,
        reference=values.reference,
        lines=changes.reshape(len(labels), -1),
        labels=labels,
        legend_title=None if partner is None else partner.name,
        marks=marks or [],
        remarks=remarks,
    )


def _chosen_partner(effects: Effects, own: list[Effect], by: Any) -> int:
    """Return the place in `own` of the effect by `by`, or by the partner that changes it most."""
    names = [None if effect.partner is None else effect.partner.name for effect in own]
    if by is not None:
        name = effects.resolved(by, "by")
        if name not in names:
            others = f" It does with {listing(names[1:])}." if names[1:] else ""
            raise PenregError(
                f"{own[0].values.name!r} does not interact with {name!r} in this model, so its "
                f"effect is the same at every value of that.{others}"
            )
        return names.index(name)
    # Several outputs already have a line each.
    if len(own) == 1 or effects.description.family.has_many_outputs:
        return 0
    sizes = [effect._replace(changes=effect.changes - own[0].changes).size for effect in own[1:]]
    return 1 + int(np.argmax(sizes))


def _are_bands(shown: list[Any]) -> bool:
    """Say whether these are neighbouring intervals, with an inner one to give the axis a scale."""
    if len(shown) < 3 or not all(isinstance(value, pd.Interval) for value in shown):
        return False
    return [band.right for band in shown[:-1]] == [band.left for band in shown[1:]]


def _are_steps(values: Values, shown: list[Any]) -> bool:
    """Say whether these are the rising numbers of a `steps()`, each of which is a band."""
    if values.factor is None or not values.factor.node.calls("steps") or len(shown) < 3:
        return False
    numbers = pd.to_numeric(pd.Series(map(str, shown)), errors="coerce")
    return bool((numbers.diff()[1:] > 0).all())


def _bands_around(numbers: Floats) -> list[pd.Interval]:
    """A value between two of the numbers joins the nearer."""
    middles = (numbers[:-1] + numbers[1:]) / 2
    return list(pd.IntervalIndex.from_breaks([-np.inf, *middles, np.inf]))


def _foremost(values: Values, scores: Floats, most: int) -> Indices:
    """Return the places of the reference and of the highest scores, in the levels' own order."""
    scores = np.where(np.arange(len(scores)) == values.reference, np.inf, scores)
    return np.sort(np.argsort(-scores, kind="stable")[:most])


def _text(value: Any) -> str:
    if isinstance(value, pd.Interval):
        return f"{str(value)[0]}{value.left:g}, {value.right:g}{str(value)[-1]}"
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
    return label_of(value)
