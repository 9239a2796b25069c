"""Converts the worksheets of Excel and OpenDocument workbooks to CSV text, through python-calamine."""

import csv
import io
import unicodedata
from datetime import timedelta
from pathlib import Path

from infantsim.io.files import validate_text_size
from infantsim.settings import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_worksheets(path: Path) -> dict[str, str]:
    """Return the visible, non-empty worksheets by name. A formula yields the value that was saved with it."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    validate_text_size(path)
    worksheets, has_merged_ranges = {}, path.suffix.lower() != ".ods"
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for metadata in workbook.sheets_metadata:
                if (metadata.typ, metadata.visible) != (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible):
                    continue
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=has_merged_ranges)
                cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                rows = [list(map(_format_cell, row)) for row in cells]
                merged_ranges = sheet.merged_cell_ranges if has_merged_ranges else []
                for (top, left), (bottom, _) in merged_ranges:  # a merged cell applies to all of its rows
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                if any(map(any, rows)):
                    csv.writer(stream := io.StringIO(), lineterminator="\n").writerows(rows)
                    worksheets[metadata.name] = unicodedata.normalize("NFC", stream.getvalue())
    except (CalamineError, OSError) as error:
        message = f"{path} cannot be read as a workbook ({error}). Save it as .xlsx, without a password."
        raise InputError(message) from None
    return worksheets


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes:.0f}:{seconds:09.6f}"
    return str(getattr(value, "value", value))  # the attribute holds an error code, such as #DIV/0!
