"""Leave the products of a large design unformed, and hold only the columns that they multiply."""

from collections.abc import Callable, Sequence

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.formula.coding import Plain, Product, width_of
from penreg.matrices.paired import Paired

Piece = Plain | Product

_MOST_ENTRIES_FORMED = 2**23
_LEAST_SAVING = 3
_ONES = range(1)


def _halves(piece: Piece) -> list[Piece]:
    """Return the two pieces that a pair multiplies. Any other piece stays whole."""
    if isinstance(piece, Plain) or len(piece) != 2:
        return [piece]
    return [piece[:1], piece[1:]]


def width_of_piece(piece: Piece) -> int:
    return len(piece.names) if isinstance(piece, Plain) else width_of(piece)


def _members_of(pieces: Sequence[Piece]) -> dict[Piece, range]:
    """Return the pieces that pairs multiply and all others, with their places after the ones."""
    members: dict[Piece, range] = {}
    start = 1
    for piece in pieces:
        for member in _halves(piece):
            if member not in members:
                members[member] = range(start, start + width_of_piece(member))
                start = members[member].stop
    return members


def entries_if_unformed(pieces: Sequence[Piece], n_rows: int, n_entries: int) -> int | None:
    """Return what a design of so many entries would hold unformed; None if that does not pay."""
    if n_entries <= _MOST_ENTRIES_FORMED:
        return None
    held = n_rows * (1 + sum(map(len, _members_of(pieces).values())))
    return held if _LEAST_SAVING * held <= n_entries else None


def unformed(
    pieces: Sequence[Piece], n_rows: int, write: Callable[[Piece, Floats], Floats]
) -> Paired:
    """Return the design of these pieces. `write` fills zeros with the columns of one."""
    members = _members_of(pieces)
    vectors = np.zeros((1 + sum(map(len, members.values())), n_rows))
    vectors[0] = 1
    for member, places in members.items():
        write(member, vectors[places.start : places.stop].T)
    left: list[int] = []
    right: list[int] = []
    for piece in pieces:
        halves = [members[half] for half in _halves(piece)]
        first, second = halves if len(halves) == 2 else (_ONES, halves[0])
        for place in second:
            left += first
            right += [place] * len(first)
    return Paired(vectors, _indices(left), _indices(right))


def _indices(places: list[int]) -> Indices:
    return np.array(places, dtype=np.intp)
