"""Decide which columns each term has, and name them."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import patsy

from penreg.arrays import Floats
from penreg.design import Layout, Pairs, Term
from penreg.errors import PenregError, listing
from penreg.formula.limits import MAX_CODED_COLUMNS
from penreg.formula.margins import has_margins, margin_labels
from penreg.formula.shapes import shaped_term
from penreg.formula.steps import jump_label
from penreg.formula.variables import Variable

# Resamples, and a script's later fits, ask patsy the same question again.
_CODINGS_KEPT = 8


class Coded(NamedTuple):
    """A variable within a product. A factor that is not `full` leaves out its first level."""

    variable: Variable
    full: bool
    #: Whether it enters by `Variable.margin`, as both members of a pair of `s()` do.
    is_margin: bool = False
    #: Whether it is measured from `Variable.origin`.
    is_centred: bool = False

    @property
    def origin(self) -> Floats:
        """What is subtracted from each of its columns."""
        origin = self.variable.origin
        return origin if self.is_centred and origin is not None else np.zeros(self.width)

    @property
    def width(self) -> int:
        if self.is_margin and self.variable.margin is not None:
            return self.variable.margin.shape[1]
        levels = self.variable.levels
        return self.variable.width if levels is None else len(levels) - (not self.full)

    @property
    def labels(self) -> list[str]:
        if self.is_margin:
            return margin_labels(self.variable)
        name, levels = self.variable.label, self.variable.levels
        if self.variable.shape == "smooth" and self.width > 1:
            return [f"{name}[line]", *(f"{name}[curve {k}]" for k in range(1, self.width))]
        if levels is None:
            return [name] if self.width == 1 else [f"{name}[{k}]" for k in range(self.width)]
        if self.variable.shape == "steps":
            bands = self.variable.bands
            return [
                f"{name}[{label}]" for label in (*map(jump_label, bands[1:]), *levels[len(bands) :])
            ]
        if self.full:
            return [f"{name}[{level}]" for level in levels]
        return [f"{name}[T.{level}]" for level in levels[1:]]


# All products of one column from each member, the first member varying fastest.
Product = tuple[Coded, ...]


class CodedTerm(NamedTuple):
    """A term's products. It has several only if a term that it contains is absent."""

    products: tuple[Product, ...]

    @property
    def label(self) -> str:
        return ":".join(coded.variable.label for coded in self.products[-1])


class Plain(NamedTuple):
    """A run of numeric columns, each a term, which go into the design as they are."""

    names: tuple[str, ...]


Block = Plain | CodedTerm


def width_of(product: Product) -> int:
    return math.prod(coded.width for coded in product)


def code_terms(
    terms: Sequence[tuple[Variable, ...]], intercept: bool, onehot: bool
) -> list[CodedTerm]:
    """Return the products of each term. Pairs share their members, as there may be a million."""
    member = functools.cache(Coded)
    has_higher_orders = any(len(term) > 2 for term in terms)

    def by_itself(term: tuple[Variable, ...]) -> CodedTerm | None:
        """Code a pair whose coding neither depends on other terms nor bears on them."""
        is_margin = has_margins(term)
        are_numbers = len(term) == 2 and term[0].levels is None and term[1].levels is None
        if not (is_margin or (are_numbers and not has_higher_orders)):
            return None
        return CodedTerm(((member(term[0], True, is_margin), member(term[1], True, is_margin)),))

    coded = list(map(by_itself, terms))
    others = [term for term, known in zip(terms, coded, strict=True) if known is None]
    rest = iter(_coded_together(others, intercept, onehot))
    return [known or next(rest) for known in coded]


def _coded_together(
    terms: Sequence[tuple[Variable, ...]], intercept: bool, onehot: bool
) -> list[CodedTerm]:
    """Ask patsy where a factor needs all of its levels. It sees two-level stand-ins."""

    def numeric_part(term: tuple[Variable, ...]) -> frozenset[Variable]:
        return frozenset(variable for variable in term if variable.levels is None)

    coded: dict[tuple[Variable, ...], tuple[Product, ...]] = {
        term: (tuple(Coded(variable, True) for variable in term),) for term in terms
    }
    # Steps always start from their first band, and take no part in the coding of other terms.
    stepped = {t: ((Coded(t[0], False),),) for t in terms if len(t) == 1 and t[0].shape == "steps"}
    if stepped:
        others = [term for term in terms if term not in stepped]
        rest = iter(_coded_together(others, intercept, onehot))
        return [CodedTerm(stepped[term]) if term in stepped else next(rest) for term in terms]
    # Only terms that share their numeric part bear on each other's coding.
    shared = {numeric_part(term) for term in terms if any(v.levels is not None for v in term)}
    # Main effects beside an intercept, the usual case, are not worth the millisecond it takes.
    if intercept and not onehot and shared == {frozenset()} and max(map(len, terms)) == 1:
        return [CodedTerm(((Coded(term[0], term[0].levels is None),),)) for term in terms]
    if shared and not onehot:
        coded.update(_ask_patsy([t for t in terms if numeric_part(t) in shared], intercept))
    return [CodedTerm(coded[term]) for term in terms]


def _ask_patsy(
    terms: list[tuple[Variable, ...]], intercept: bool
) -> dict[tuple[Variable, ...], tuple[Product, ...]]:
    variables = list(dict.fromkeys(itertools.chain.from_iterable(terms)))
    place_of = {variable: place for place, variable in enumerate(variables)}
    codings = _codings(
        tuple(tuple(place_of[variable] for variable in term) for term in terms),
        tuple(variable.levels is not None for variable in variables),
        intercept,
    )
    return {
        term: tuple(tuple(Coded(variables[k], full) for k, full in each) for each in products)
        for term, products in zip(terms, codings, strict=True)
    }


@functools.lru_cache(maxsize=_CODINGS_KEPT)
def _codings(
    terms: tuple[tuple[int, ...], ...], are_factors: tuple[bool, ...], intercept: bool
) -> list[list[list[tuple[int, bool]]]]:
    """Return each term's products, as the places of their members and whether each is full."""
    aliases = [patsy.LookupFactor(f"v{place}") for place in range(len(are_factors))]
    place_of = {alias: place for place, alias in enumerate(aliases)}
    number, factor = np.zeros(2), pd.Categorical.from_codes([0, 1], ["a", "b"])
    stand_ins = {one.name(): factor if are_factors[place_of[one]] else number for one in aliases}
    asked = [patsy.Term([aliases[place] for place in term]) for term in terms]
    (info,) = patsy.design_matrix_builders(
        [[patsy.INTERCEPT] * intercept + asked],
        lambda: iter([stand_ins]),
        patsy.EvalEnvironment([]),
    )

    def product(subterm: patsy.SubtermInfo) -> list[tuple[int, bool]]:
        reduced = {f for f, coding in subterm.contrast_matrices.items() if coding.matrix.size == 2}
        return [(place_of[f], f not in reduced) for f in subterm.factors]

    return [list(map(product, info.term_codings[term])) for term in asked]


def layout_of(blocks: Sequence[Block], intercept: bool) -> Layout:
    _check_size([block for block in blocks if isinstance(block, CodedTerm)])
    columns: list[str] = []
    terms: list[str] = []
    widths: list[int] = []
    references: dict[str, str] = {}
    terms_of_variable: dict[str, list[int]] = {}
    shaped: dict[int, Term] = {}
    labels_of = functools.cache(lambda coded: coded.labels)
    names_of = functools.cache(lambda variable: {variable.label, *variable.inputs})
    for block in blocks:
        if isinstance(block, Plain):
            columns += block.names
            terms += block.names
            widths += [1] * len(block.names)
            continue
        start = len(columns)
        label = block.label
        for product in block.products:
            names = labels_of(product[0])
            for coded in product[1:]:
                names = [f"{fast}:{slow}" for slow in labels_of(coded) for fast in names]
            # Where they are equal, one text serves for both.
            columns += [label] if names == [label] else names
            for coded in product:
                if coded.variable.levels and not coded.full:
                    references[coded.variable.label] = coded.variable.levels[0]
        variables = [coded.variable for coded in block.products[-1]]
        position = len(terms)
        for name in sorted(set().union(*map(names_of, variables))):
            terms_of_variable.setdefault(name, []).append(position)
        places = range(start, len(columns))
        if len(variables) != 2 and (term := shaped_term(label, places, variables)):
            shaped[position] = term
        terms.append(label)
        widths.append(len(places))
    term_of_column = np.arange(len(terms), dtype=np.intp)
    if len(columns) > len(terms):
        term_of_column = np.repeat(term_of_column, widths)
    if any(isinstance(block, CodedTerm) for block in blocks) or "Intercept" in columns:
        _tell_apart(columns, terms, term_of_column, blocks)
    return Layout(
        tuple(columns),
        tuple(terms),
        term_of_column,
        intercept,
        references,
        terms_of_variable,
        shaped,
        _pairs_of(blocks),
    )


def _pairs_of(blocks: Sequence[Block]) -> Pairs:
    main_effects: dict[Variable | str, int] = {}
    positions: list[int] = []
    members: list[Coded] = []
    higher_orders: list[int] = []
    plain: list[tuple[int, Plain]] = []
    position = 0
    for block in blocks:
        if isinstance(block, Plain):
            plain.append((position, block))
            position += len(block.names)
            continue
        product = block.products[-1]
        if len(product) == 1:
            main_effects[product[0].variable] = position
        elif len(product) == 2:
            positions.append(position)
            members += product
        else:
            higher_orders.append(position)
        position += 1
    if positions:
        for start, block in plain:
            main_effects.update(zip(block.names, itertools.count(start)))

    @functools.cache
    def parent_of(variable: Variable) -> int:
        is_column = variable.node.kind == "name" and variable.levels is None
        return main_effects.get(variable.node.value if is_column else variable, -1)

    width_of_member = functools.cache(lambda coded: coded.width)
    return Pairs(
        np.array(positions, dtype=np.intp),
        np.array([parent_of(coded.variable) for coded in members], dtype=np.intp).reshape(-1, 2),
        np.array([coded.is_margin for coded in members[::2]], dtype=bool),
        np.array(list(map(width_of_member, members)), dtype=np.intp).reshape(-1, 2),
        tuple(higher_orders),
    )


def _check_size(terms: list[CodedTerm]) -> None:
    widths = [sum(map(width_of, term.products)) for term in terms]
    if sum(widths) > MAX_CODED_COLUMNS:
        raise PenregError(
            f"The formula's factors and interactions expand to {sum(widths):,} columns, and the "
            f"limit is {MAX_CODED_COLUMNS:,}. The largest term is "
            f"{terms[widths.index(max(widths))].label}: drop it, or merge rare levels."
        )


def _tell_apart(
    columns: list[str], terms: list[str], term_of_column: np.ndarray, blocks: Sequence[Block]
) -> None:
    """Put back-ticks on a data column that is named like the intercept or like another term."""
    if len({"Intercept", *columns}) > len(columns) and len(set(terms)) == len(terms):
        return
    column_count, term_count = Counter(["Intercept", *columns]), Counter(terms)
    is_plain = [
        isinstance(block, Plain)
        for block in blocks
        for _ in (block.names if isinstance(block, Plain) else [block])
    ]
    for column, (term, name) in enumerate(zip(term_of_column, columns, strict=True)):
        if is_plain[term] and max(column_count[name], term_count[name]) > 1:
            columns[column] = terms[term] = f"`{name}`"
    for names in (["Intercept", *columns], terms):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise PenregError(
                f"Two parts of the model would both be named {listing(repeated)}. Rename the "
                "column or the level."
            )
