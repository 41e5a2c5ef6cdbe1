"""Numbers, as the spreadsheets of many countries write them."""

import math
import re
import unicodedata
from decimal import Decimal

from greenroom.loading.faults import BadCell
from greenroom.loading.sheet_cells import TypedCell, require_sound
from greenroom.runtime.documents import read_number

_SPACES = " \u00a0\u202f\u2009"
SYMBOLS = "$€£¥₹₩₽₺₪"
_PLAIN = re.compile("-?[0-9]{1,18}")
_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,15}\.(?![0-9]{3}$)[0-9]{1,15}")
_LEADING_ZEROS = re.compile("(?<![^-])0+(?=[0-9])")
_LONGEST = 300
_EITHER = re.compile("[1-9][0-9]{0,2}[.,][0-9]{3}")
_DRESSED = re.compile(
    f"(?P<before>[-−+{SYMBOLS}{_SPACES}]*+)(?P<digits>[0-9.,](?:.*[0-9.,])?)"
    f"(?P<after>[-{SYMBOLS}{_SPACES}]*+)"
)
# What a spreadsheet leaves of a long number, such as a barcode: 4.00638E+12.
ROUNDED = re.compile(r"[0-9](?:[.,][0-9]{1,5})?E\+[1-9][0-9]")
_FOREIGN = re.compile(r"[\uff01-\uff5e\u3000\uffe1\uffe5\uffe6]|(?![0-9])\d")
_MONEY_IN_INTEGER = "is money, and the field takes a whole number. Write it in its unit"


def with_plain_digits(cell: str) -> str:
    """Full-width characters and the digits of other scripts become the usual ones.

    Normalizing the whole cell would also turn 5² into 52.
    """

    def plain(found: re.Match[str]) -> str:
        return (
            str(int(found[0])) if found[0].isdecimal() else unicodedata.normalize("NFKC", found[0])
        )

    return cell if cell.isascii() else _FOREIGN.sub(plain, cell)


def _spelling(mark: str, other: str) -> re.Pattern[str]:
    # In threes, or as in India: 12,34,567.
    grouped = (
        f"[1-9][0-9]{{0,2}}(?P<gap>[{other}'’{_SPACES}])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
        f"|[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}}"
    )
    return re.compile(
        f"(?=[{mark}]?[0-9])(?P<whole>{grouped}|[0-9]*)"
        f"(?:[{mark}](?P<part>[0-9]*))?(?P<power>[eE][-+]?[0-9]{{1,3}})?"
    )


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def ambiguity(cell: str) -> str:
    mark, other = (",", ".") if "," in cell else (".", ",")
    return (
        f'is ambiguous. Give --decimal "{mark}" if "{mark}" comes before the decimals, '
        f'or --decimal "{other}" if it separates thousands'
    )


def _as_number(text: str) -> float:
    # A long number keeps its text, which must be JSON, and so have no leading zeros.
    return read_number(_LEADING_ZEROS.sub("", text))


class NumberReader:
    """Reads one column. `marks` gathers the decimal marks that its cells have shown for certain.

    `1,234` is refused. `1.234` is what programs write too, so it is read as they mean it, and
    `assumed` is set: the rest of the file decides whether that stands.
    """

    def __init__(self, decimal: str | None, *, whole: bool) -> None:
        self._decimal = decimal
        self._whole = whole
        self._takes_points = decimal != "," and not whole
        self._symbol = ""
        self.marks: set[str] = set()
        self.assumed = False

    def __call__(self, cell: str) -> int | float:
        if isinstance(cell, TypedCell) and cell.number is not None:
            return self._from_workbook(cell, cell.number)
        # Shops' exports put an apostrophe before a minus, so that it begins no formula.
        cell = with_plain_digits(cell).removeprefix("'")
        if _PLAIN.fullmatch(cell):
            return int(cell)
        if self._takes_points and _PLAIN_DECIMAL.fullmatch(cell):
            self.marks.add(".")
            return _as_number(cell)
        sign, digits = self._undress(cell)
        found = self._match(digits, is_bare=digits == cell.lstrip("-+"))
        text = sign + (re.sub("[^0-9]", "", found["whole"]) or "0")
        if found["part"] is None and not found["power"]:
            return int(text)
        text += f".{found['part'] or 0}{found['power'] or ''}"
        if not math.isfinite(float(text)):
            raise BadCell("is too large a number")
        if not self._whole:
            return _as_number(text)
        if ROUNDED.fullmatch(digits):
            raise BadCell("has been rounded by a spreadsheet. Format the column to show all digits")
        if (exact := Decimal(text)) != int(exact):
            raise BadCell("is not a whole number")
        return int(exact)

    def _from_workbook(self, cell: TypedCell, number: int | float) -> int | float:
        require_sound(cell, needs_all_digits=self._whole)
        if self._whole and cell.is_money:
            raise BadCell(_MONEY_IN_INTEGER)
        if self._whole and type(number) is not int:
            raise BadCell("is not a whole number")
        return number

    def _undress(self, cell: str) -> tuple[str, str]:
        """The sign and the digits, without a currency's symbol or an accountant's brackets."""
        if cell.endswith("%"):
            raise BadCell("may mean a fraction or hundredths. Format the column as plain numbers")
        bracketed = cell.startswith("(") and cell.endswith(")")
        found = len(cell) <= _LONGEST and _DRESSED.fullmatch(cell[1:-1] if bracketed else cell)
        if not found:
            raise BadCell("is not a number")
        around = found["before"] + found["after"] + "-" * bracketed
        signs = [each for each in around if each in "-−+"]
        symbols = [each for each in around if each in SYMBOLS]
        if len(signs) > 1 or len(symbols) > 1:
            raise BadCell("is not a number")
        if symbols and self._whole:  # Such a field often counts cents.
            raise BadCell(_MONEY_IN_INTEGER)
        if symbols:
            self._symbol = self._symbol or symbols[0]
            if symbols[0] != self._symbol:
                raise BadCell(f"is in another currency than the {self._symbol} above it")
        return "-" if signs and signs != ["+"] else "", found["digits"]

    def _match(self, digits: str, *, is_bare: bool) -> re.Match[str]:
        if self._decimal:
            if found := _SPELLINGS[self._decimal].fullmatch(digits):
                return found
            raise BadCell(f'is not a number with --decimal "{self._decimal}"')
        is_ambiguous = _EITHER.fullmatch(digits)
        # No program writes "1.234 €", and a spreadsheet in Germany means 1234 by it.
        if is_ambiguous and (self._whole or "," in digits or not is_bare):
            raise BadCell(ambiguity(digits))
        for mark, spelling in _SPELLINGS.items():
            if found := spelling.fullmatch(digits):
                if is_ambiguous:
                    self.assumed = True
                elif found["part"] or found["gap"] in (".", ","):  # 1.234.567 shows it too.
                    self.marks.add(mark)
                return found
        raise BadCell("is not a number")
