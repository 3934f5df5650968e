"""Tell numbers that were written as text from the labels of a factor."""

import re
from collections import Counter

import numpy as np

from penreg.arrays import Mask
from penreg.formula.values import Factor

# A number as people write it: 1,5  1 234.5  12%  $3  (4)  <0.1  '7
_WRITTEN_NUMBER = re.compile(
    r"""['=]?"?[-+−–(<>≤≥~]{0,2}\s?[$€£¥]?\s?[-−]?[.,]?\d[\d.,'’\s]*"""
    r"""(?:[eE][-+]?\d+)?[%$€£¥]?[-)*"]?"""
)
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")

_AMOUNT = r"[-+−]?[.,]?\d(?:[\d.,’]|\s(?=\d{3}))*"
# Any other word before a whole number makes a name, such as "week 12".
_CURRENCY = (
    r"[A-Z]{0,2}[$€£¥₹₩₽₺₪₫₱₦฿]|(?i:Rs|Rp|kr|Fr|zł)\.?|RM|USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD"
    r"|NZD|HKD|SGD|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|BRL|MXN|ARS|CLP|COP|ZAR|NGN|KES|EGP|AED|SAR"
    r"|ILS|PKR|BDT|IDR|MYR|THB|PHP|VND|KRW|TWD"
)
_WORD_BEFORE_DECIMALS = r"[^\W\d]{1,8}\.?(?=\s\d+[.,]\d)"
# Ranks and ranges, such as "11th" and "20 to 24", are classes.
_UNIT = r"(?!(?:st|nd|rd|th|to)\b)(?:[^\W\d]|[°%‰/'\"$€£¥₹])\D{0,15}?(?:(?<=m)\^?[23])?"
# 60 bhp  USD 12  $1.2K  85 m2  2h 30min
_WITH_UNIT = re.compile(
    rf"[<>≤≥~-]?\s?(?:(?:{_CURRENCY}|{_WORD_BEFORE_DECIMALS})\s?)?{_AMOUNT}\s?"
    rf"(?P<unit>{_UNIT})?(?:(?<=\D){_AMOUNT}\s?{_UNIT})?"
)
_FEW_LEVELS = 10
# K, M and B can share a column. More endings make codes, such as the seats 12A to 12F.
_MOST_UNITS = 3


def cells_to_blame(factor: Factor) -> list[str] | None:
    """Return the labels that keep a column of numbers from being read so, or None for a factor."""
    labels = factor.labels
    is_number = np.array([_WRITTEN_NUMBER.fullmatch(label) is not None for label in labels], bool)
    others = [label for label, number in zip(labels, is_number, strict=True) if not number]
    if len(labels) <= _FEW_LEVELS:
        is_suspect = _few_are_numbers(factor, is_number, others)
    else:
        is_suspect = is_number.mean() > 0.5 or _are_most(factor, is_number | _have_units(labels))
    if not is_suspect:
        return None
    return others or [label for label in labels if not _PLAIN_NUMBER.fullmatch(label)]


def _few_are_numbers(factor: Factor, is_number: Mask, others: list[str]) -> bool:
    # Classes such as 0, 1, 2, 3+ or <65, >65 are a factor; 0, 1, n/a is not.
    rest = [label for label in factor.labels if not label.isdecimal()]
    is_classes = bool(rest) and all(
        re.search(r"\d", label) and (label in others or label[0] in "<>≤≥") for label in rest
    )
    is_most_labels = is_number.sum() >= max(2, len(others))
    return bool(is_most_labels or _share_of_cells(factor, is_number) > 0.5) and not is_classes


def _have_units(labels: list[str]) -> Mask:
    matches = [_WITH_UNIT.fullmatch(label) for label in labels]
    units = [match and (match["unit"] or "").strip().casefold() for match in matches]
    tally = Counter(unit for unit in units if unit is not None)
    common = {unit for unit, _ in tally.most_common(_MOST_UNITS)}
    has_unit = np.array([unit in common for unit in units], dtype=bool)
    is_codes = has_unit.sum() < 0.8 * tally.total()
    return np.zeros_like(has_unit) if is_codes else has_unit


def _are_most(factor: Factor, is_quantity: Mask) -> bool:
    """Tell whether many different quantities make up most cells, or most labels."""
    if is_quantity.sum() <= _FEW_LEVELS:
        return False
    return bool(max(_share_of_cells(factor, is_quantity), is_quantity.mean()) > 0.5)


def _share_of_cells(factor: Factor, is_chosen: Mask) -> float:
    return float(factor.counts @ is_chosen / max(factor.counts.sum(), 1))
