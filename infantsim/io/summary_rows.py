"""Identifies the rows of totals and averages that spreadsheet users add to a table."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, median, pstdev, stdev

from infantsim.io.files import make_file_error

Record = tuple[int, list[str]]
"""A line number and its cells."""
Statistic = Callable[[list[float]], float]

_TOTAL = r"(?:sub-?)?total(?:s|e|es)?|totaal|totaux|sum|summe|somme|suma|summa|gesamt\w*|yhteensä|[σ∑]|合計|合计|总计"
_MEAN = r"average|avg|mean|moyenne|mittelwert|durchschnitt|promedio|gemiddelde|keskiarvo|平均"
_STATISTICS_BY_LABEL: dict[str, tuple[Statistic, ...]] = {
    rf"(?:.+\s(?=total))?(?:{_TOTAL})(?:[\s(_].*)?": (sum,),
    rf"(?:.+\s(?=average)|(?:grand|overall|weighted)\s)?(?:{_MEAN})(?:[\s(_].*)?": (fmean,),
    r"median(?:[\s(_].*)?": (median,),
    r"sd|st\.? ?dev|std|standard deviation": (stdev, pstdev),
    r"overall|summary|pooled|all \w+": (sum, fmean),
    r"minimum": (min,),
    r"maximum": (max,),
}
_STATISTICS_BY_WORD: dict[str, tuple[Statistic, ...]] = {
    "all": (sum, fmean),
    "count": (len,),
    "n": (len,),
    "min": (min,),
    "max": (max,),
}
"""Labels that are also ordinary words or names. They denote data unless the row's value matches."""
_LABEL = re.compile("|".join(f"(?:{label})" for label in (*_STATISTICS_BY_LABEL, *_STATISTICS_BY_WORD)))
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+")
_NON_TEXT = re.compile(r"[\W\d]*|NA|[+-]?[\d.]+[eE][+-]?\d+")
_MAX_LABEL_LENGTH = 60


def remove_summary_rows(path: Path, records: list[Record], distinct_cells: Iterable[str]) -> list[Record]:
    """Drop the rows whose value is the labeled statistic of other rows, and reject doubtful summary rows."""
    labels = {
        cell
        for cell in distinct_cells
        if len(cell) <= _MAX_LABEL_LENGTH and _LABEL.fullmatch(_normalize_label(cell))
    }
    texts_by_index = {}
    for index, (_, cells) in enumerate(records if labels else []):
        if not labels.isdisjoint(cells):
            texts = [cell for cell in cells if not _NON_TEXT.fullmatch(cell) or cell in labels]
            if texts[0] in labels:
                texts_by_index[index] = texts
    data_indices = [index for index in range(len(records)) if index not in texts_by_index]
    if not texts_by_index or not data_indices:
        return records
    summary_indices, group_start = set(), 0
    for index, (label, *other_texts) in texts_by_index.items():
        line_number, cells = records[index]
        is_last = index > data_indices[-1]
        if other_texts:
            is_doubtful = is_last and not label.islower() and len(label.split()) <= 2
        else:
            scopes = [data_indices, [i for i in data_indices if group_start <= i < index]]
            if any(_matches_statistic(label, cells, [records[i][1] for i in scope]) for scope in scopes):
                summary_indices.add(index)
                group_start = index
                continue
            is_doubtful = is_last or index < data_indices[0] or not label.islower()
        if is_doubtful and _normalize_label(label) not in _STATISTICS_BY_WORD:
            message = f"{label!r} appears to be a summary row. Remove it or, if it is data, write it in "
            raise make_file_error(
                path, message + "lowercase and move it between two other rows.", line_number
            )
    return [record for index, record in enumerate(records) if index not in summary_indices]


def _normalize_label(cell: str) -> str:
    return cell.casefold().strip(" :.=*")


def _matches_statistic(label: str, cells: list[str], rows: Sequence[list[str]]) -> bool:
    """Return whether some number in `cells` is the labeled statistic of its column, to its printed precision."""
    candidates = (_STATISTICS_BY_LABEL | _STATISTICS_BY_WORD).items()
    statistics = next(
        value for pattern, value in candidates if re.fullmatch(pattern, _normalize_label(label))
    )
    for column_index, cell in enumerate(cells):
        column = [text for row in rows for text in row[column_index : column_index + 1]]
        values = [float(text.replace(",", ".")) for text in column if _NUMBER.fullmatch(text)]
        if _NUMBER.fullmatch(cell) and len(values) > 1:
            number = cell.replace(",", ".")
            tolerance = 0.5 * 10.0 ** -len(number.partition(".")[2]) + 1e-9 * abs(float(number))
            if any(abs(statistic(values) - float(number)) <= tolerance for statistic in statistics):
                return True
    return False
