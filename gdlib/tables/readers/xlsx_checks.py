"""What calamine does not report about an xlsx sheet: stray cells and uncalculated formulas."""

import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree import ElementTree

# A sheet is loaded as a full rectangle, which may be this much larger than its filled cells.
MAX_EMPTY_CELLS = 10_000_000
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
_FORMULA_CELL = re.compile(
    rb'<(?:\w+:)?c (?=[^>]*?\br="(?P<column>[A-Z]+)(?P<row>\d+)")(?P<attributes>[^>]*)>\s*'
    rb"<(?:\w+:)?f\b[^>]*(?:/>|(?<!/)>[^<]*<[^>]*>)\s*"
    rb"(?P<value_tag><(?:\w+:)?(?:v|is)\b[^>]*>(?P<value>[^<]*))?"
)
_IS_TEXT_RESULT = re.compile(rb'\bt="(str|inlineStr)"')
_NEEDS_CALCULATION = re.compile(rb'fullCalcOnLoad="(1|true)"')
_CHUNK_BYTES = 1 << 22


def find_stray_cells(path: Path, titles: Collection[str]) -> dict[str, str]:
    """Return the sheets that are too empty to load, each with its far corner."""
    corners = (
        (title, _far_corner(archive, member))
        for title, archive, member in _iter_sheets(path, titles)
    )
    return {title: corner for title, corner in corners if corner}


def find_uncalculated_cells(path: Path, title: str) -> list[tuple[int, int]]:
    """Return the zero-based row and column of each formula that has no stored result.

    openpyxl stores no result. XlsxWriter stores 0 for each, and asks for a calculation on load.
    """
    empty: list[tuple[int, int]] = []
    zeros: list[tuple[int, int]] = []
    for _, archive, member in _iter_sheets(path, [title]):
        has_placeholders = bool(_NEEDS_CALCULATION.search(archive.read("xl/workbook.xml")))
        for cell in _iter_formula_cells(archive, member):
            position = int(cell["row"]) - 1, _parse_column(cell["column"]) - 1
            is_text = cell["value_tag"] and _IS_TEXT_RESULT.search(cell["attributes"])
            if not (cell["value"] or is_text):
                empty.append(position)
            elif has_placeholders and cell["value"] == b"0":
                zeros.append(position)
            else:
                has_placeholders, zeros = False, []
    return sorted(empty + zeros)


def _iter_formula_cells(archive: zipfile.ZipFile, member: str) -> Iterator[re.Match[bytes]]:
    rest = b""
    with archive.open(member) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            rows, _, rest = (rest + chunk).rpartition(b"row>")
            if b"<f" in rows or b":f" in rows:
                yield from _FORMULA_CELL.finditer(rows)


def _iter_sheets(path: Path, titles: Collection[str]) -> Iterator[tuple[str, zipfile.ZipFile, str]]:
    """Yield each sheet's title, the open archive and its member; nothing unless `path` is xlsx."""
    if not (zipfile.is_zipfile(path) and zipfile.Path(path, "xl/workbook.xml").exists()):
        return
    with zipfile.ZipFile(path) as archive:
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        members = {link.get("Id"): link.get("Target", "") for link in links}
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).findall(".//{*}sheet"):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            member = "xl/" + members.get(link, "").removeprefix("/").removeprefix("xl/")
            if sheet.get("name") in titles and member in archive.namelist():
                yield sheet.attrib["name"], archive, member


def _parse_column(letters: bytes) -> int:
    """Return 1 for A, and 27 for AA."""
    return sum((letter - ord("A") + 1) * 26**n for n, letter in enumerate(reversed(letters)))


def _far_corner(archive: zipfile.ZipFile, member: str) -> str | None:
    def area(letters: bytes, row: bytes | int) -> int:
        return int(row) * _parse_column(letters)

    last_column, last_row, filled = b"A", 0, 0
    with archive.open(member) as stream:
        chunk = stream.read(_CHUNK_BYTES)
        if (stated := _DIMENSION.search(chunk)) and area(*stated.groups()) <= MAX_EMPTY_CELLS:
            return None
        while chunk:  # the stated size also counts cells that hold only a format
            if cells := _FILLED_CELL.findall(chunk):
                letters = {last_column, *(column for column, _ in cells)}
                last_column = max(letters, key=_parse_column)
                last_row, filled = max(last_row, int(cells[-1][1])), filled + len(cells)
            chunk = stream.read(_CHUNK_BYTES)
    is_too_empty = area(last_column, last_row) > MAX_EMPTY_CELLS + 10 * filled
    return f"{last_column.decode()}{last_row}" if is_too_empty else None
