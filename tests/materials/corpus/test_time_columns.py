from datetime import time

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infantsim.materials.corpus.manifest import load_manifest
from infantsim.settings import InputError
from support.corpus_files import write_noise, write_text

EXPECTED_SPANS_S = [(1.0, 2.5), (4.0, 6.0)]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("times")
    write_noise(path / "day.wav")
    write_noise(path / "long.wav", 2000, rate_hz=100)
    return path


def load_rows(directory, columns, *rows, audio="day.wav"):
    lines = [f"file,speaker,{columns}", *(f"{audio},s{index},{row}" for index, row in enumerate(rows))]
    return load_manifest(write_text(directory / "m.csv", "\n".join(lines)))


def get_spans_s(manifest):
    return [(utterance.start_s, utterance.end_s) for utterance in manifest.utterances]


@pytest.mark.parametrize(
    ("columns", "first", "second"),
    [
        *(
            (columns, "1,2.5", "4,6")
            for columns in (
                "onset,offset",
                "onset_s,offset_s",
                "tmin,tmax",
                "xmin,xmax",
                "Start_S,End_S",
                "Start time (s),End time (s)",
                "beginTime,endTime",
                "from,to",
                "t_start,t_stop",
            )
        ),
        ("onset,offset", "1000,2500", "4000,6000"),
        ("start_ms,end_ms", "1000,2500", "4000,6000"),
        ("segment_onset,segment_offset", "1000,2500", "4000,6000"),
        ("start_sample,end_sample", "16000,40000", "64000,96000"),
        ("start_s,duration_s", "1,1.5", "4,2"),
        ("offset,duration", "1,1.5", "4,2"),
        ("onset_s,duration_ms", "1,1500", "4,2000"),
        ("start,end", "00:00:01.000,00:00:02.500", "0:04,0:06"),
        ("start_s,end_s", "1 s,2500 ms", "4,6"),
        ("Begin Time - ss.msec,End Time - ss.msec", "1.0,2.5", "4.0,6.0"),
    ],
)
def test_time_columns_give_same_corpus_as_canonical_names(directory, columns, first, second):
    expected_digest = load_rows(directory, "start_s,end_s", "1,2.5", "4,6").digest
    manifest = load_rows(directory, columns, first, second)
    assert (get_spans_s(manifest), manifest.digest) == (EXPECTED_SPANS_S, expected_digest)


@given(
    st.lists(st.tuples(st.integers(0, 5000), st.integers(100, 5000)), min_size=1, max_size=4), st.booleans()
)
def test_unit_of_unlabeled_times_is_inferred(directory, intervals_ms, is_seconds):
    scale = 1000 if is_seconds else 1
    rows = [f"{start / scale},{(start + length) / scale}" for start, length in intervals_ms]
    expected = [(start / 1000, (start + length) / 1000) for start, length in intervals_ms]
    assert get_spans_s(load_rows(directory, "onset,offset", *rows)) == expected


@pytest.mark.parametrize(
    ("columns", "row", "message"),
    [
        ("onset", "1", "onset has no counterpart"),
        ("time", "1", "time appears to hold times"),
        ("t1,t2", "1,2", "t1 appears to hold times"),
        ("timestamp", "1000_2000", "timestamp appears to hold times"),
        ("start_frame,end_frame", "100,200", "start_frame appears to hold times"),
        ("word_onset,word_offset", "1,2", "word_onset appears to hold times"),
        ("strat_s,end_s", "1,2", "Did you mean start_s"),
        ("onset,offset", "0,300", "could be in s or ms"),
        ("onset,offset", "16000,40000", "could be in s or ms, or in samples"),
        ("onset,offset,begin,stop", "1,2,5,6", "onset and begin disagree"),
        ("start_s,end_s,onset,offset", ",,1,2", "line 2: onset has a time, but start_s is empty"),
        ("duration", "3", "line 2: duration is 3, but long.wav lasts 2000 s"),
        ("age_months", "217", "Expected an age from 0 to 216"),
    ],
)
def test_unclear_time_column_is_rejected(directory, columns, row, message):
    with pytest.raises(InputError, match=message):
        load_rows(directory, columns, row, audio="long.wav")


def test_other_columns_remain_metadata(directory):
    manifest = load_rows(directory, "start_s,end_s,target_onset_ms,onset", "1,2.5,300,b", "4,6,250,d")
    assert get_spans_s(manifest) == EXPECTED_SPANS_S
    assert manifest.utterances[0].extra_cells == {"target_onset_ms": "300", "onset": "b"}
    assert get_spans_s(load_rows(directory, "duration,length,start_date", "10.0,4,2024-01-31")) == [(0, 10)]


def test_missing_values_written_by_r_are_empty_cells(directory):
    columns = "start_s,end_s,age_months,text,object,attended,split,tier,register,left_out"
    expected_digest = load_rows(directory, columns, "," * 9, "4,6" + "," * 8).digest
    manifest = load_rows(directory, columns, ",".join(["NA"] * 10), "4,6" + ",NA" * 8)
    assert (get_spans_s(manifest), manifest.digest) == ([(0, 10), (4, 6)], expected_digest)


def test_noun_table_accepts_same_time_columns(directory):
    manifest = load_rows(directory, "noun,object_present,tmin,tmax", "dog,y,1,2.5", "cup,n,4,6")
    assert get_spans_s(manifest) == EXPECTED_SPANS_S


def test_workbook_manifest_is_used_unless_exported_beside_it(tmp_path):
    write_noise(tmp_path / "day.wav")
    workbook = openpyxl.Workbook()
    workbook.active.append(["file", "speaker", "onset", "offset"])
    workbook.active.append(["day.wav", 1, time(0, 0, 1), time(0, 0, 2, 500_000)])
    workbook.active.append(["day.wav", 2, 4, 6.0])
    workbook.save(tmp_path / "m.xlsx")
    assert get_spans_s(load_manifest(tmp_path)) == EXPECTED_SPANS_S
    load_rows(tmp_path, "start_s,end_s", "7,8")
    assert get_spans_s(load_manifest(tmp_path)) == [(7, 8)]
    assert "m.xlsx" in load_manifest(tmp_path).skipped_files.format_note()


def test_single_missing_time_must_not_span_other_rows(directory):
    assert get_spans_s(load_rows(directory, "onset,offset", "NA,2.5", "4,NA")) == [(0, 2.5), (4, 10)]
    for rows in (["1,2.5", "NA,6"], ["4,6", "1,NA"]):
        with pytest.raises(InputError, match="line 3: one time is missing"):
            load_rows(directory, "start_s,end_s", *rows)
