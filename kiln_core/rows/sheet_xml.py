"""What a workbook's XML says about a sheet's cells, beyond the values that calamine reads."""

import re
import zipfile
from dataclasses import dataclass, field
from functools import reduce
from xml.etree import ElementTree

from kiln_core.rows.files import DataFile

Position = tuple[int, int]  # A row and a column, counting from 0.

_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# Libraries that cannot calculate leave a formula's value out, or write 0.
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"[^>/]*><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v>0?</v>)?</c>',
)


@dataclass
class SheetDetails:
    #: The address of each formula that has no saved value.
    uncalculated: dict[Position, str] = field(default_factory=dict)
    #: How many digits a format such as 000 pads each cell's number to.
    padded: dict[Position, int] = field(default_factory=dict)
    #: The corners of merged cells, for the format in which calamine cannot find them.
    merged: list[tuple[Position, Position]] | None = None


def sheet_details(file: DataFile, sheet: str) -> SheetDetails:
    try:
        with zipfile.ZipFile(file.path) as book:
            if file.suffix == ".ods":
                return SheetDetails(merged=_merged_in_ods(book.read("content.xml"), sheet))
            return _xlsx_details(book, sheet)
    except (zipfile.BadZipFile, KeyError):  # An .xls file, or parts under names of their own.
        return SheetDetails(merged=[] if file.suffix == ".ods" else None)


def _xlsx_details(book: zipfile.ZipFile, sheet: str) -> SheetDetails:
    details, workbook = SheetDetails(), ElementTree.fromstring(book.read("xl/workbook.xml"))
    settings = workbook.find("{*}calcPr")
    is_uncalculated = settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")
    padding = _padding_styles(ElementTree.fromstring(book.read("xl/styles.xml")))
    if not (is_uncalculated or padding):
        return details
    ids = {each.get("name"): each.get(_RELATION) for each in workbook.iterfind("{*}sheets/*")}
    relations = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    target = {each.get("Id"): each.get("Target", "") for each in relations}[ids[sheet]]
    xml = book.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if is_uncalculated and b"</f>" in xml:
        addresses = (address.decode() for address in _UNCALCULATED.findall(xml))
        details.uncalculated = {_position(address): address for address in addresses}
    for style, digits in padding.items():
        for address in re.findall(rb'<c r="(\w+)" s="%d"' % style, xml):
            details.padded[_position(address.decode())] = digits
    return details


def _padding_styles(styles: ElementTree.Element) -> dict[int, int]:
    """Return the number of each style whose format is only zeros, with how many it has."""
    digits = {
        each.get("numFmtId"): len(code)
        for each in styles.iterfind("{*}numFmts/*")
        if re.fullmatch("00+", code := each.get("formatCode", ""))
    }
    formats = (each.get("numFmtId") for each in styles.iterfind("{*}cellXfs/*"))
    return {style: digits[id] for style, id in enumerate(formats) if id in digits}


def _position(address: str) -> Position:
    letters = address.rstrip("0123456789")
    column = reduce(lambda total, letter: total * 26 + ord(letter) - ord("@"), letters, 0)
    return int(address[len(letters) :]) - 1, column - 1


def _merged_in_ods(content: bytes, sheet: str) -> list[tuple[Position, Position]]:
    if not re.search(rb'number-rows-spanned="(?!1")', content):
        return []
    tables = ElementTree.fromstring(content).iter(f"{_ODS}table")
    table = {each.get(f"{_ODS}name"): each for each in tables}[sheet]
    merged, top = [], 0
    for row in table.iter(f"{_ODS}table-row"):
        column = 0
        for cell in row:
            if (span := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                merged.append(((top, column), (top + span - 1, column)))
            column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS}number-rows-repeated", 1))
    return merged
