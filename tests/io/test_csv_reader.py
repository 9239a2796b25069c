import csv
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infantsim.io.csv_reader import read_table
from infantsim.lab.stimuli.item_files import COLUMNS, read_items
from infantsim.lab.stimuli.item_recordings import is_item_file
from infantsim.settings import InputError

CANONICAL_CSV = 'word,rate\nbébé,1.125\n"look, a ball",0.5\nNA,2\n'


def parse_rates(directory, text):
    path = directory / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return [
        (row["word"], row.parse_number("rate")) for row in read_table(path, ["word", "rate"], ["start_s"])
    ]


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_CSV,
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace("\n", "\r"),
        CANONICAL_CSV.replace(",1", "\t1")
        .replace(",r", "\tr")
        .replace(",0", "\t0")
        .replace(",2", "\t2")
        .encode("utf-16"),
        "Rates at home\n\n" + CANONICAL_CSV,
        '"Rates, by word",\n5" tapes,\n,\n' + CANONICAL_CSV,
        "sep=;\nRates, at home, in May;\nword;rate\nbébé;1,125\nlook, a ball;0,5\nNA;2\n",
        CANONICAL_CSV.replace("é", "e\u0301").rstrip(),
        "\n" + CANONICAL_CSV.replace("\n", "\n,\n\n"),
        CANONICAL_CSV.replace("\n", ",,\n"),
        'Word , RATE\n bébé , 1.125\n "look, a ball" , .5\nNA, 2e0\n',
        "word;rate\nbébé;1.125\nlook, a ball;0.5\nNA;2\n",
        "word;rate\nbébé;1,125\nlook, a ball;0,5\nNA;2\n",
        "rate\tword\tnote\n1.125\tbébé\t\n0.5\tlook, a ball\tx\n2\tNA\t\n",
        '"","word","rate"\n"1","bébé",1.125\n"2","look, a ball",0.5\n"3","NA",2\n',
    ],
)
def test_read_table_accepts_common_csv_dialects(tmp_path, text):
    assert parse_rates(tmp_path, text) == [("bébé", 1.125), ("look, a ball", 0.5), ("NA", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("word,rate\n", "no rows"),
        (
            CANONICAL_CSV.encode("cp1252"),
            'line 2 has the byte 0xE9, as in Windows-1252.*Save As.*"CSV UTF-8"',
        ),
        ("ball,1\n" + CANONICAL_CSV, "line 1: this row precedes the header"),
        ("Rates\n\n" + CANONICAL_CSV + "cup,x\n", "line 7: rate is 'x'"),
        ("noun,count\na,1\n", "line 1: there is no column word"),
        ("word,rtae\na,1\n", "Did you mean rate"),
        ("word,rate,strat_s\na,1,2\n", "Did you mean start_s"),
        ("word,rate,Rate\na,1,2\n", "two columns are named rate"),
        ("word,rate\na,1\nlook, a ball,2\n", "line 3: the row has 3 cells"),
        ('word,rate\n"a\nb",1\n"c,2\n', "line 4: unbalanced quotes"),
        ("word,rate,\na,1,5\n", "'5' is in an unnamed column"),
        (CANONICAL_CSV + CANONICAL_CSV, "line 5: the header is repeated"),
        ("word;rate\na;1,125\nb;2\n", "line 2: rate is '1,125'"),
        ("word;rate\na;1,125\nb;2,5\nc;1.5\n", "line 2: rate is '1,125'"),
        (CANONICAL_CSV + "Total,99\n", "line 5: 'Total' appears to be a summary row"),
        ("word,rate\na,1\nAverage,7\nb,2\n", "line 3: 'Average' appears to be a summary row"),
        ("word,rate,note\na,1,x\nb,2,y\nMean,1.5,both\n", "line 4: 'Mean' appears to be a summary row"),
        (CANONICAL_CSV.replace("NA", "NA\0"), "line 4: remove the control character"),
        ("word,rate\na,\n", "rate is empty"),
        *((f"word,rate\na,{cell}\n", f"rate is '{cell}'") for cell in ("nan", "inf", "1e999", "1_0", "2 s")),
    ],
)
def test_read_table_rejects_malformed_input_with_line_number(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_rates(tmp_path, text)


@pytest.mark.parametrize("title", ["", "Rates\n\n", "Rates,,\n", '"Rates, at home"\n'])
def test_header_is_detected_without_known_columns(tmp_path, title):
    (tmp_path / "t.csv").write_text(title + ',noun,count\n1,"a, b, c",2\n2,d,3\n')
    assert dict(read_table(tmp_path / "t.csv", [])[0]) == {"noun": "a, b, c", "count": "2"}


@given(
    st.lists(
        st.tuples(
            st.text("aé,;\t\n'\" ", min_size=1).map(lambda text: f"x{text}x"),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
)
def test_read_table_round_trips_csv_writer_output(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("word", "rate"), *rows])
    assert parse_rates(tmp_path_factory.mktemp("table"), text.getvalue()) == rows


@pytest.mark.parametrize(
    "rows",
    [
        "a,1\nb,2\nc,6\nTotal,9\nAverage,3\n",
        "TOTAL:,9\na,1\nb,2\nc,6\n",
        "a,1\nb,2\nFood total,3\nc,6\nGrand Total,9\n",
        "a,1\nb,2\nc,6\n\nmean,3.0\nSD,2.65\nMedian,2\nmin,1\nMax,6\nN,3\nsum,9\n",
        "a,1\nb,2\nc,6\nTotal (all words),9\nMoyenne,3\n",
    ],
)
def test_summary_rows_are_skipped(tmp_path, rows):
    assert parse_rates(tmp_path, "word,rate\n" + rows) == [("a", 1), ("b", 2), ("c", 6)]


def test_words_that_resemble_summary_labels_are_data(tmp_path):
    rows = [("a", 1), ("mean", 0.25), ("dim sum", 2), ("b", 6), ("Max", 3)]
    assert parse_rates(tmp_path, "word,rate\n" + "".join(f"{word},{rate}\n" for word, rate in rows)) == rows


def test_missing_markers_are_empty_only_in_nullable_columns(tmp_path):
    (tmp_path / "t.csv").write_text("word,rate\nNA,NA\nb,#N/A\n")
    rows = read_table(tmp_path / "t.csv", ["word", "rate"], nullable=["rate"])
    assert [tuple(row.values()) for row in rows] == [("NA", ""), ("b", "")]


def test_workbook_is_read_from_worksheet_with_expected_columns(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    workbook.active.append(["Notes", "collected in May"])
    sheet = workbook.create_sheet("data")
    for row in [
        ["Rates"],
        [],
        ["Word", "rate", "group"],
        ["bébé", 1.125, "x"],
        [7, 2],
        ["a, b", "#DIV/0!", True],
    ]:
        sheet.append(row)
    sheet.merge_cells("C4:C5")
    workbook.save(path)
    assert [(row.line_number, *row.values()) for row in read_table(path, ["word", "rate"])] == [
        (4, "bébé", "1.125", "x"),
        (5, "7", "2", "x"),
        (6, "a, b", "#DIV/0!", "True"),
    ]
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(InputError, match="worksheets 'data', 'data Copy'"):
        read_table(path, ["word", "rate"])


@pytest.mark.parametrize("name", ["items.xlsx", "items.csv"])
def test_item_file_may_be_workbook_or_titled_utf16_text(tmp_path, name):
    rows = [["Vowels"], list(COLUMNS), ["a", 0.25, 0.5, "æ", "b", "t", "s1"]]
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "items.xlsx")
    (tmp_path / "items.csv").write_text("\n".join(",".join(map(str, row)) for row in rows), "utf-16")
    (item,) = read_items(tmp_path / name)
    assert is_item_file(tmp_path / name) and (item.onset_s, item.offset_s, item.label.phone) == (
        0.25,
        0.5,
        "æ",
    )
