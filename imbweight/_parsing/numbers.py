"""Parse formatted numbers: currencies, units, digit groups and either decimal mark."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple
from unicodedata import category

from .values import MAX_LENGTH

_PARTS = re.compile(r"(\D*?)([.,]?\d(?:[\d.,' ]*\d)?(?:[eE][+-]?\d+)?)(\D*)", re.ASCII)
# The minus sign, the en dash, the apostrophe and three narrow or no-break spaces.
_TO_ASCII = str.maketrans("\u2212\u2013\u2019\u00a0\u2009\u202f", "--'   ")
# Full-width forms, as East Asian input methods type them.
_TO_ASCII |= {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
# Digits are grouped in threes or, in India, in twos before the last three.
_DIGITS_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}([{separator}' ])(?:\d{{3}}\1)*\d{{3}}"
        rf"|[1-9]\d?(?:[{separator}]\d\d)+[{separator}]\d{{3}})"
        rf"(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?"
    )
    for mark, separator in (".,", ",.")
}
_UNIT_SUFFIX = re.compile(r"[°/]?[^\W\d_]+([/ ][a-z]+|/[^\W\d_]+)*\.?|[%‰°]")
_CURRENCY_CODE = re.compile(r"[^\W\d_]{2,3}\.? ")
_CENTS = re.compile(r"[.,]\d\d$")


class FormattedNumber(NamedTuple):
    """The parts of a number that is formatted as text.

    Attributes
    ----------
    sign : int
        1 or -1.
    digits : str
        The digits, with their separators.
    unit : str
        The prefix and the suffix, without the sign.
    may_be_code : bool
        Whether the text could also be an alphanumeric code, such as "12A" or "5G".
    """

    sign: int
    digits: str
    unit: str
    may_be_code: bool

    def to_float(self, decimal_mark: str) -> float | None:
        """Return the value, or None if the digits do not fit `decimal_mark`.

        If `decimal_mark` is "", the value must be the same under every mark that fits.
        """
        if not decimal_mark:
            if not self.unit and self.digits.replace(".", "", 1).isdigit():
                return self.to_float(".")  # "1.234" is a float literal.
            candidates = {self.to_float("."), self.to_float(",")} - {None}
            return candidates.pop() if len(candidates) == 1 else None
        if not _DIGITS_BY_DECIMAL_MARK[decimal_mark].fullmatch(self.digits):
            return None
        digits = self.digits.replace("," if decimal_mark == "." else ".", "")
        digits = digits.replace(",", ".").replace(" ", "").replace("'", "")
        return self.sign * float(digits)


def split_number(text: str) -> FormattedNumber | None:
    """Split a formatted number into its parts; None if the text is not a number."""
    if len(text) > MAX_LENGTH:
        return None
    parts = _PARTS.fullmatch(text if text.isascii() else text.translate(_TO_ASCII))
    if not parts:
        return None
    prefix, digits, suffix = parts.groups()
    affixes = _parse_affixes(prefix, suffix, bool(_CENTS.search(digits)))
    if affixes is None:
        return None
    sign, unit = affixes
    may_be_code = suffix[:1].isalpha() and digits.isdigit()
    return FormattedNumber(sign, digits, unit, may_be_code)


@lru_cache(1024)
def _parse_affixes(prefix: str, suffix: str, has_cents: bool) -> tuple[int, str] | None:
    """Return the sign and the unit; None if the affixes make the text a label.

    A word after a number is a unit, as in "36 months". A word before it makes a label,
    as in "shop 12", so the only valid prefix is a currency.
    """
    prefix = prefix.lstrip()
    suffix = suffix.strip()
    sign = 1
    if "(" in prefix and ")" in suffix:  # Accounting notation for a negative amount.
        sign = -1
        prefix = prefix.replace("(", "")
        suffix = suffix.replace(")", "")
    elif prefix.startswith(("-", "+")) or prefix.endswith(("-", "+")):
        sign = -1 if "-" in prefix else 1
        prefix = prefix.strip("+-")
    elif suffix == "-" or suffix.startswith("- "):  # A trailing minus, as in SAP.
        sign = -1
        suffix = suffix.removeprefix("-")
    is_currency_code = has_cents and _CURRENCY_CODE.fullmatch(prefix)
    prefix = prefix.strip()
    suffix = suffix.strip()
    if prefix and not (is_currency_code or _has_currency_sign(prefix)):
        return None
    if suffix and not (_UNIT_SUFFIX.fullmatch(suffix) or _has_currency_sign(suffix)):
        return None
    # "1 year" and "2 years" have the same unit, but "m" and "ms" do not.
    if len(suffix) > 2:
        suffix = suffix.removesuffix("s")
    return sign, prefix + suffix


def _has_currency_sign(affix: str) -> bool:
    return len(affix) <= len("USD $") and "Sc" in map(category, affix)


def infer_decimal_mark(numbers: list[FormattedNumber]) -> str | None:
    """Return a column's decimal mark: "" if no number has one, None if ambiguous."""
    marked = [
        number for number in numbers if "." in number.digits or "," in number.digits
    ]
    if not marked:
        return ""
    match_counts = Counter(
        mark
        for number in marked
        for mark, pattern in _DIGITS_BY_DECIMAL_MARK.items()
        if pattern.fullmatch(number.digits)
    )
    if match_counts["."] != match_counts[","]:
        return max(".,", key=match_counts.__getitem__)
    # Both marks fit, as for "1,234". A format with three fixed decimals cannot produce
    # "987", so a bare integer in the column implies a thousands separator.
    has_integer = any(
        number.digits.isdigit() and int(number.digits) for number in numbers
    )
    if not any("," in number.digits for number in marked):
        return "," if has_integer and marked[0].unit else "."
    is_currency = any(_has_currency_sign(number.unit) for number in marked)
    return "." if has_integer or is_currency else None
