import pytest

from infantsim.cli.corpus_summary import summarize_corpus
from infantsim.materials.corpus.manifest import read_manifest
from infantsim.settings import InputError
from support.corpus_files import format_rttm, write_noise, write_text

ITS_TEXT = """<?xml version="1.0" encoding="UTF-8" ?>
<!DOCTYPE ITS SYSTEM "its.dtd" >
<ITS fileName="day" version="4.6.0"><ProcessingUnit>
<ChildInfo dob="2020-01-01" chronologicalAge="P6M" />
<Recording num="1" startClockTime="2020-07-16T07:00:00Z" startTime="PT0.00S" endTime="PT5.00S"><Pause>
<Segment spkr="TVN" startTime="PT0.00S" endTime="PT1.00S" /></Pause><Conversation>
<Segment spkr="FAN" startTime="PT1.00S" endTime="PT2.50S" />
<Segment spkr="CHN" startTime="PT2.50S" endTime="PT5.00S" /></Conversation></Recording>
<Recording num="2" startClockTime="2020-07-16T12:00:00Z" startTime="PT5.00S" endTime="PT10.00S"><Pause>
<Segment spkr="CXN" startTime="PT5.00S" endTime="PT6.25S" />
<Segment spkr="SIL" startTime="PT6.25S" endTime="PT10.00S" /></Pause></Recording>
</ProcessingUnit></ITS>
"""


@pytest.fixture
def its_path(tmp_path):
    write_noise(tmp_path / "day.wav")
    return write_text(tmp_path / "renamed.its", ITS_TEXT)


def read_segments(its_path):
    return [
        (segment.speaker, segment.span, segment.is_day_long) for segment in read_manifest(its_path).utterances
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lena_reader_keeps_only_adult_and_other_child_segments(its_path, encoding):
    write_text(its_path, ITS_TEXT.replace("\n", "\r\n"), encoding)
    assert (
        read_segments(its_path)
        == read_segments(its_path.parent)
        == [("FAN", (16_000, 40_000), True), ("CXN", (80_000, 100_000), True)]
    )
    summary = summarize_corpus(its_path, None, [])
    assert "the child's own voice" in summary and "overlap and silence: 2" in summary


@pytest.mark.parametrize(
    ("old", "new", "age_months"),
    [
        ("", "", 6.47),
        ("2020-01-01", "2019-01-01", 6),
        ("2020-01-01", "xxxx-xx-xx", 6),
        (' chronologicalAge="P6M"', "", 6.47),
        ('dob="2020-01-01" chronologicalAge="P6M"', 'dob="2020-07-16"', None),
        ('dob="2020-01-01" chronologicalAge', "algorithmAge", 6),
        (
            '<ChildInfo dob="2020-01-01" chronologicalAge',
            '<PrimaryChild DOB="2020-01-08"/><ChildInfo algorithmAge',
            6.24,
        ),
    ],
)
def test_lena_age_uses_dates_only_if_consistent_with_stated_age(its_path, old, new, age_months):
    write_text(its_path, ITS_TEXT.replace(old, new))
    assert {segment.age_months for segment in read_manifest(its_path).utterances} == {age_months}


@pytest.mark.parametrize(
    ("name", "text"),
    [("day.rttm", format_rttm((1, 1, "FA1"))), ("speech.csv", "file,speaker\nday.wav,FA1\n")],
)
def test_other_annotations_take_precedence_over_lena(its_path, name, text):
    write_text(its_path.with_name(name), text)
    assert [speaker for speaker, _, _ in read_segments(its_path.parent)] == ["FA1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ITS_TEXT[: ITS_TEXT.index("<Segment")], "line 6: malformed XML"),
        (ITS_TEXT.replace("PT2.50S", "PT2,50S"), "line 7: endTime is 'PT2,50S'"),
        ("<html />", "not a LENA file"),
    ],
)
def test_lena_reader_reports_location_of_invalid_content(its_path, text, message):
    with pytest.raises(InputError, match=message):
        read_manifest(write_text(its_path, text))
