"""Applies an xlsx number format (ECMA-376 part 1, section 18.8.31) where it changes what a cell means.

That is a percentage, a currency, a unit or other literal text, scaling by thousands, and a digit mask such as `00000`.
A format that only rounds, groups digits or changes the notation is not applied, so the value keeps its precision.
"""

import operator
import re
from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import lru_cache
from typing import Literal, NamedTuple

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|e[+-]|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *([-+]?(?:\d+\.?\d*|\.\d+))\]")
_CURRENCY = re.compile(r"\[\$([^-\]]*)")
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_POLARITY_CHARACTERS = " \xa0()+-"

_Kind = Literal["digit", "point", "comma", "percent", "notation", "general", "text", "literal"]
_KINDS: dict[str, _Kind] = {
    "0": "digit",
    "#": "digit",
    "?": "digit",
    ".": "point",
    ",": "comma",
    "%": "percent",
    "e+": "notation",
    "e-": "notation",
    "/": "notation",
    "general": "general",
    "@": "text",
}


class _Token(NamedTuple):
    kind: _Kind
    text: str


class _Section:
    """One of a format code's semicolon-separated parts."""

    def __init__(self, source_tokens: Sequence[str]) -> None:
        conditions = [(match[1], float(match[2])) for match in map(_CONDITION.fullmatch, source_tokens) if match]
        self.condition = conditions[0] if conditions else None
        self.tokens = tokens = [token for token in map(_parse_token, source_tokens) if token.text]
        self.is_text = any(token.kind == "text" for token in tokens)
        digit_indexes = [index for index, token in enumerate(tokens) if token.kind in ("digit", "general")]
        start, end = (digit_indexes[0], digit_indexes[-1] + 1) if digit_indexes else (len(tokens), len(tokens))
        if digit_indexes and start and tokens[start - 1].kind == "point":
            start -= 1
        self._has_notation = any(token.kind in ("notation", "general") for token in tokens[start:end])
        # The denominator of a fraction such as `# ?/16` is part of the number.
        if digit_indexes and tokens[end : end + 1] == [_Token("notation", "/")] and tokens[end - 1].text == "?":
            self._has_notation, end = True, end + 1
            while end < len(tokens) and tokens[end].text.isdigit():
                end += 1
        self._mask = tokens[start:end]
        self._exponent = 2 * sum(token.kind == "percent" for token in tokens)
        while end < len(tokens) and tokens[end].kind == "comma":
            self._exponent, end = self._exponent - 3, end + 1
        self._prefix, self._suffix = _join_tokens(tokens[:start]), _join_tokens(tokens[end:])
        point_index = next((index for index, token in enumerate(self._mask) if token.kind == "point"), len(self._mask))
        self._integer_mask, self._fraction_mask = self._mask[:point_index], self._mask[point_index + 1 :]
        while self._integer_mask and self._integer_mask[-1].kind == "comma":
            self._exponent, self._integer_mask = self._exponent - 3, self._integer_mask[:-1]
        is_digit_mask = not self._has_notation and (
            self._integer_mask.count(_Token("digit", "0")) > 1 or any(token.kind == "literal" for token in self._mask)
        )
        has_affix = bool((self._prefix + self._suffix).strip(_POLARITY_CHARACTERS))
        self.changes_meaning = bool(self._exponent) or is_digit_mask or has_affix

    def format_value(self, value: float) -> str:
        """Format `value`, with a minus sign if it is negative and does not round to zero."""
        number = Decimal(format_general(abs(value))).scaleb(self._exponent)
        if self._has_notation:
            digits = format_general(float(number))
        else:
            decimal_count = sum(token.kind == "digit" for token in self._fraction_mask)
            with localcontext(rounding=ROUND_HALF_UP):
                integer, _, fraction = f"{number:.{decimal_count}f}".partition(".")
            fraction = _fill_mask(self._fraction_mask, fraction.rstrip("0"))
            digits = self._format_integer(integer.lstrip("0")) + (f".{fraction}" if fraction else "")
        minus = "-" if value < 0 and re.search("[1-9]", digits) else ""
        return f"{minus}{self._prefix}{digits if self._mask else ''}{self._suffix}".strip()

    def _format_integer(self, digits: str) -> str:
        mask = self._integer_mask
        if any(token.kind == "comma" for token in mask):
            digits = digits.zfill(mask.count(_Token("digit", "0")))
            return re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",", digits)
        overflow_count = max(0, len(digits) - sum(token.kind == "digit" for token in mask))
        reversed_mask = [_Token(token.kind, token.text[::-1]) for token in reversed(mask)]
        return digits[:overflow_count] + _fill_mask(reversed_mask, digits[overflow_count:][::-1])[::-1]


def format_general(value: float) -> str:
    """Format `value` with the 15 significant digits that a spreadsheet displays, or all digits of an integer."""
    return str(int(value)) if value % 1 == 0 else f"{value:.15g}"


def format_number(value: float, format_code: str) -> str:
    sections = [section for section in _parse_format(format_code) if not section.is_text]
    for index, section in enumerate(sections):
        if section.condition:
            symbol, threshold = section.condition
        elif index == len(sections) - 1:
            is_negative_section = index == 1 and not sections[0].condition
            symbol, threshold = ("<", 0) if is_negative_section else ("=", value)
        else:
            symbol, threshold = "<" if index else ">" if len(sections) > 2 else ">=", 0
        if _COMPARISONS[symbol](value, threshold):
            if not section.changes_meaning:
                break
            # A section that only negative numbers reach has its own notation for the sign, such as parentheses.
            formats_negation = symbol in ("<", "<=") and threshold <= 0
            return section.format_value(abs(value) if formats_negation else value)
    return format_general(value)


def format_text(text: str, format_code: str) -> str:
    """Apply the text section of `format_code`, such as `"SKU-"@`, if it has one."""
    for section in _parse_format(format_code):
        if section.is_text:
            return "".join(text if token.kind == "text" else token.text for token in section.tokens)
    return text


@lru_cache(maxsize=1024)
def _parse_format(format_code: str) -> list[_Section]:
    sections: list[list[str]] = [[]]
    for source_token in _TOKEN.findall(format_code):
        if source_token == ";":
            sections.append([])
        else:
            sections[-1].append(source_token)
    return list(map(_Section, sections))


def _parse_token(source: str) -> _Token:
    """Classify `source`. Colors, conditions, locales and padding become empty literals."""
    if kind := _KINDS.get(source.lower()):
        return _Token(kind, source)
    if len(source) == 1 or source.startswith("\\"):
        return _Token("literal", source[-1])
    if source.startswith('"'):
        return _Token("literal", source[1:-1])
    currency = _CURRENCY.match(source)
    return _Token("literal", currency[1] if currency else "")


def _join_tokens(tokens: Sequence[_Token]) -> str:
    return "".join(token.text for token in tokens)


def _fill_mask(mask: Sequence[_Token], digits: str) -> str:
    """Fill `mask` from the left. After the last of `digits`, `0` yields a zero, and `#` and `?` yield nothing."""
    remaining_digits = iter(digits)
    return "".join(
        next(remaining_digits, "0" if token.text == "0" else "") if token.kind == "digit" else token.text
        for token in mask
    )
