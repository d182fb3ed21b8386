"""Finds a worksheet's hidden rows, which openpyxl's streaming reader does not report."""

from contextlib import closing
from pathlib import Path


def find_hidden_rows(path: Path, sheet_title: str) -> set[int]:
    """Return the 1-based numbers of the rows that are hidden manually, by a filter or by a collapsed group."""
    # openpyxl is slow to import.
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    row_tag, row_number, hidden_rows = f"{{{SHEET_MAIN_NS}}}row", 0, set()
    with path.open("rb") as file, closing((reader := ExcelReader(file, read_only=True, keep_links=False)).archive):
        reader.read_manifest()
        reader.read_workbook()
        part_name = next(part.target for sheet, part in reader.parser.find_sheets() if sheet.name == sheet_title)
        with reader.archive.open(part_name) as sheet_xml:
            for _, element in iterparse(sheet_xml):
                if element.tag == row_tag:
                    row_number = int(float(element.get("r", row_number + 1)))
                    if element.get("hidden") in ("1", "true"):
                        hidden_rows.add(row_number)
                    element.clear()
    return hidden_rows
