import csv
import os
import shutil

import pympi
import pytest
from click.testing import CliRunner

from infantsim.cli.corpus_summary import summarize_corpus
from infantsim.cli.main import main
from infantsim.io import csv_reader as table
from infantsim.io import files
from infantsim.materials.corpus.manifest import read_manifest
from infantsim.settings import InputError
from support.corpus_files import (
    format_chat,
    format_rttm,
    format_textgrid,
    write_elan,
    write_noise,
    write_text,
)

WORD_INTERVALS = [(0, 1, ""), (1, 1.5, "the"), (1.5, 2, "bébé"), (2, 5, "sp"), (5, 6, "null")]
NOUN_TABLE = """\
recording_id,onset,offset,speaker,object,global_basic_level,object_present
audio_01_06,1000,2500,MOT,doggies,dog,y
audio_01_06,1000,2500,MOT,teddy+bear,teddy+bear,n
audio_01_06,3000,4000,FAT,story,NA,y
audio_01_06,5000,6000,CHI,ball,ball,y
audio_01_06,7000,8000,FAT,ball,ball,u
"""


@pytest.fixture
def corpus_directory(tmp_path):
    write_noise(tmp_path / "lab" / "day.wav")
    return tmp_path / "lab"


def read_fields(path, *fields):
    """Return `fields` of every utterance, after asserting that the exported manifest has the same digest."""
    manifest = read_manifest(path)
    output_path = path.parents[1] / "out" / "manifest.csv"
    summarize_corpus(path, output_path)
    assert read_manifest(output_path).digest == manifest.digest
    output_path.unlink()
    fields = fields or ("speaker", "start_s", "end_s", "text")
    return [
        tuple(getattr(entry, name, entry.row.get_cell(name)) for name in fields)
        for entry in manifest.utterances
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("transform", [str, str.rstrip, lambda text: text.replace("\n", "\r\n")])
def test_textgrid_words_are_grouped_into_utterances(corpus_directory, encoding, transform):
    textgrid = format_textgrid(
        {"words": WORD_INTERVALS, "phones": [(1, 1.2, "DH"), (1.2, 1.5, "@"), (2, 5, "sil")]}
    )
    path = write_text(corpus_directory / "day.TextGrid", transform(textgrid), encoding)
    assert read_fields(path) == [("unknown", 1, 2, "the bébé"), ("unknown", 5, 6, "null")]
    assert read_manifest(path).load_clips().phones(0) == ((0, 3200, "DH"), (3200, 8000, "@"))


@pytest.mark.parametrize(
    "tiers",
    [
        {"Ann - words": [(1, 2, "hi")], "NA - words": [(1.5, 3, "no")], "notes": [(0, 9, "loud")]},
        {"word@Ann": [(1, 2, "hi")], "word@NA": [(1.5, 3, "no")], "CHI_word": [(4, 5, "ba")]},
        {"Ann": [(1, 2, "hi")], " NA ": [(1.5, 3, "no")], "Comments": [(0, 9, "loud")]},
        {"Ann": [(1.1, 2, "hi")], "Ann - word": [(1, 2, "hi")], "NA - word": [(1.5, 3, "no")]},
    ],
)
def test_textgrid_tier_names_determine_speakers(corpus_directory, tiers):
    assert read_fields(write_text(corpus_directory / "day.TextGrid", format_textgrid(tiers))) == [
        ("Ann", 1, 2, "hi"),
        ("NA", 1.5, 3, "no"),
    ]


def test_textgrid_label_tiers_apply_and_uncovered_words_form_utterances(corpus_directory):
    tiers = {
        "phrase": [(1, 2, "The baby!")],
        "words": WORD_INTERVALS,
        "speaker": [(0, 10, "ann")],
        "object": [(1, 2, "baby")],
    }
    path = write_text(corpus_directory / "day.TextGrid", format_textgrid(tiers))
    assert read_fields(path, "speaker", "text", "objects") == [
        ("ann", "The baby!", ("baby",)),
        ("ann", "null", ()),
    ]


def test_aligner_directory_layout_determines_speaker_and_audio(tmp_path):
    for seed, name in enumerate(["ann", "bo"]):
        write_noise(tmp_path / "c" / "corpus" / name / "1.wav", seed=seed)
        write_text(
            tmp_path / "c" / "aligned" / name / "1.TextGrid", format_textgrid({"words": [(1, 2, name)]})
        )
    actual = read_fields(tmp_path / "c", "speaker", "file", "text")
    assert [(speaker, file.parent.name, text) for speaker, file, text in actual] == [
        ("ann",) * 3,
        ("bo",) * 3,
    ]


def test_librispeech_is_read_with_and_without_textgrids(tmp_path):
    for seed, (subset, reader_id) in enumerate([("dev-clean", 84), ("train-clean-100", 19)]):
        chapter = tmp_path / "LibriSpeech" / subset / str(reader_id) / "7"
        write_noise(chapter / f"{reader_id}-7-0000.flac", 3, seed)
        write_text(chapter / f"{reader_id}-7.trans.txt", f"{reader_id}-7-0000 CHAPTER ONE\n")
    write_text(tmp_path / "LibriSpeech" / "README.TXT", "About the corpus")
    fields = ("speaker", "end_s", "text", "split")
    assert read_fields(chapter.parents[2], *fields) == [
        ("84", 3, "CHAPTER ONE", "dev"),
        ("19", 3, "CHAPTER ONE", "train"),
    ]
    assert read_fields(chapter.parents[2] / "dev-clean", "split") == [("",)]
    write_text(chapter / "19-7-0000.TextGrid", format_textgrid({"words": [(1, 2, "chapter")]}, 3))
    assert read_fields(chapter.parents[2], *fields)[1] == ("19", 2, "chapter", "train")


def test_unannotated_audio_uses_sidecar_text(corpus_directory):
    write_noise(corpus_directory / "ann" / "a.wav", 2, 1)
    write_text(corpus_directory / "ann" / "a.lab", "look here\n")
    write_text(corpus_directory / "ann" / "._a.wav", "made by macOS")
    assert read_fields(corpus_directory) == [("unknown", 0, 10, ""), ("ann", 0, 2, "look here")]


def test_chat_reader_spans_all_bullets_and_excludes_child_speech(corpus_directory):
    lines = ["*MOT:\tlook &=gasp |1000_1500|", "\ta doggie [: dog] ! |1500_2500|", "*CHI:\tba . |3000_3500|"]
    lines += ["*FAT:\txxx . |4000_5000|", "%add:\tMOT", "*FAT:\t&=laughs . |5000_6000|", "*MOT:\tuntimed ."]
    path = write_text(corpus_directory / "renamed.cha", format_chat(*lines, "*TEL:\tthe news . |7000_8000|"))
    assert read_fields(path) == [("MOT", 1, 2.5, "look a dog"), ("FAT", 4, 5, "")]
    assert read_fields(path, "age_months", "register") == [(6.49, ""), (6.49, "adult")]
    summary = summarize_corpus(path, None)
    assert all(
        f"1 utterance: {reason}" in summary for reason in ("the child's own voice", "no speech", "no times")
    )


def test_aclew_elan_provides_speakers_words_and_registers(corpus_directory):
    tiers = {
        "FA1": [(1000, 2000, "oh &=gasps a <big dog> [!].", "T"), (3000, 4000, "0.", "C")],
        "CHI": [(2000, 3000, "0.")],
        "code": [(0, 9000, "")],
    }
    path = write_elan(corpus_directory / "clip.eaf", tiers, origin_ms=500)
    assert read_fields(path, "speaker", "start_s", "text", "register", "is_day_long") == [
        ("FA1", 1.5, "oh a big dog", "child", True),
        ("FA1", 3.5, "", "adult", True),
    ]


def test_elan_tier_names_default_to_speakers(corpus_directory):
    path = write_elan(
        corpus_directory / "day.eaf", {"Zoé": [(1000, 2000, "ça va ?")], "translation": [(1000, 2000, "ok?")]}
    )
    assert read_fields(path) == [("Zoé", 1, 2, "ça va ?")]


def test_elan_child_tiers_provide_text_and_words(corpus_directory):
    eaf = pympi.Eaf()
    eaf.add_linguistic_type("text", "Symbolic_Association", timealignable=False)
    eaf.add_linguistic_type("word", "Included_In")
    eaf.add_tier("ref@A", part="Ann")
    eaf.add_annotation("ref@A", 1000, 3000, "001")
    eaf.add_tier("tx@A", "text", parent="ref@A")
    eaf.add_ref_annotation("tx@A", "ref@A", 1500, "A dog.")
    eaf.add_tier("words@A", "word", parent="ref@A")
    eaf.add_annotation("words@A", 2000, 3000, "dog")
    eaf.to_file(str(corpus_directory / "day.eaf"))
    assert read_fields(corpus_directory) == [("Ann", 1, 3, "A dog.")]
    assert read_manifest(corpus_directory).load_clips().words(0) == ((16_000, 32_000, "dog"),)


def test_rttm_reader_excludes_key_child_and_repeated_segments(corpus_directory):
    segments = [
        (3, 1, "FEM"),
        (1, 1.5, "CHI"),
        (1, 4, "SPEECH"),
        (4, 1, "KCHI"),
        (6, 0.01, "MAL"),
        (9, 1.03, "MAL"),
    ]
    path = write_text(corpus_directory / "all.rttm", format_rttm(*segments))
    assert read_fields(path) == [("CHI", 1, 2.5, ""), ("FEM", 3, 4, ""), ("MAL", 9, 10, "")]
    assert read_fields(write_text(path, format_rttm((1, 1, "CHI"), (3, 1, "FA1")))) == [("FA1", 3, 4, "")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("nouns.csv", NOUN_TABLE),
        (
            "nouns.csv",
            "SEEDLingS\n" + NOUN_TABLE.replace(",", ";").replace("000;", ",0;").replace("500;", ",5;"),
        ),
        (
            "01_06_audio_sparse_code.csv",
            NOUN_TABLE.replace("recording_id,onset,offset", "tier,timestamp")
            .replace("audio_01_06", "*FAN")
            .replace("000,2", "000_2")
            .replace("000,4", "000_4")
            .replace("000,6", "000_6")
            .replace("000,8", "000_8"),
        ),
    ],
)
def test_noun_table_marks_present_objects_as_attended(corpus_directory, name, text):
    (corpus_directory / "day.wav").rename(corpus_directory / "01_06_audio.wav")
    assert read_fields(
        write_text(corpus_directory / name, text), "speaker", "start_s", "end_s", "objects", "attended"
    ) == [
        ("MOT", 1, 2.5, ("dog", "teddy bear"), ("dog",)),
        ("FAT", 3, 4, (), ()),
        ("FAT", 7, 8, ("ball",), ()),
    ]


def test_manifest_merges_case_variants_and_accepts_boolean_attended(corpus_directory):
    rows = "DAY.WAV,Ann,Ball,Yes,0,1\nday.wav,ANN,ball,no,1,2\n./day.wav,Ann,null,TRUE,2,3\n"
    path = write_text(corpus_directory / "m.csv", "file,speaker,object,attended,start_s,end_s\n" + rows)
    assert read_fields(path, "speaker", "objects", "attended") == [
        ("Ann", ("ball",), ("ball",)),
        ("Ann", ("ball",), ()),
        ("Ann", ("null",), ("null",)),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("day.TextGrid", "hello", "invalid TextGrid"),
        ("day.TextGrid", "ooBinaryFile\x08TextGrid", "Save as text file"),
        ("day.TextGrid", format_textgrid({"words": WORD_INTERVALS})[:-9], "truncated"),
        (
            "day.TextGrid",
            format_textgrid({"words": [(1, 3, "a"), (2, 4, "b")]}),
            "'a' ends at 3 s, after 'b' starts",
        ),
        ("day.TextGrid", format_textgrid({"words": [(0, 9, "")]}), "no utterances"),
        ("day.TextGrid", format_textgrid({"words": [(11, 12, "a")]}), "outside"),
        ("other.TextGrid", format_textgrid({"words": WORD_INTERVALS}), "other.wav does not exist"),
        ("day.eaf", "<ANNOTATION_DOCUMENT>", "invalid or truncated ELAN file"),
        ("day.cha", "", "not a CHAT transcript"),
        ("day.cha", format_chat("*MOT:\thi .", "there ."), "line 7: invalid CHAT line"),
        ("day.cha", format_chat("*MOT:\thi ."), "1: no times"),
        ("day.rttm", format_rttm((1, "one", "FEM")), "line 1: duration is 'one'"),
        ("day.rttm", "SPEAKER day 1 0 1\n", "line 1: invalid RTTM line"),
        ("n.csv", NOUN_TABLE.replace(",u\n", ",maybe\n"), "line 6: object_present is 'maybe'"),
        ("n.csv", "onset,offset,speaker,noun,object_present\n0,50,MOT,dog,y\n", "could be in s or ms"),
        (
            "m.csv",
            "file,speaker,object,attended\nday.wav,a,dog,y\nday.wav,b,cat,u\n",
            "line 3: attended is 'u'",
        ),
        ("m.csv", "file,speaker,object,attended\nday.wav,a,1,1\nday.wav,b,2,1\n", "type is ambiguous"),
        ("m.xlsx", "PK", "cannot be read as a workbook"),
    ],
)
def test_invalid_file_error_names_file(corpus_directory, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_manifest(write_text(corpus_directory / name, text))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("day.TextGrid", format_textgrid({"words": WORD_INTERVALS}), "also annotates .*day.wav"),
        ("m.csv", "file,speaker\nday.wav,ann\n", "both the table m.csv and annotations"),
    ],
)
def test_ambiguous_directory_is_rejected(corpus_directory, name, text, message):
    write_text(corpus_directory / "day.rttm", format_rttm((1, 1, "FEM")))
    write_text(corpus_directory / name, text)
    with pytest.raises(InputError, match=message):
        read_manifest(corpus_directory)


def test_manifest_cache_detects_edits_with_unchanged_size_and_mtime(corpus_directory):
    textgrid = write_text(corpus_directory / "day.TextGrid", format_textgrid({"words": WORD_INTERVALS}))
    digests = [read_manifest(corpus_directory).digest]
    for path, apply_change in [
        (
            textgrid,
            lambda: write_text(textgrid, format_textgrid({"words": WORD_INTERVALS}).replace("the", "she")),
        ),
        (corpus_directory / "day.wav", lambda: write_noise(corpus_directory / "day.wav", seed=1)),
        (
            textgrid,
            lambda: (
                write_noise(corpus_directory / "more.wav"),
                shutil.copy(textgrid, corpus_directory / "more.TextGrid"),
            ),
        ),
    ]:
        original_status = path.stat()
        apply_change()
        os.utime(path, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
        digests.append(read_manifest(corpus_directory).digest)
    assert len(set(digests)) == 4


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (files, "MAX_TEXT_BYTES", "bytes"),
        (files, "MAX_FILE_COUNT", "more than 1 files"),
        (table, "MAX_LINE_COUNT", "lines"),
    ],
)
def test_input_size_limits_are_enforced(corpus_directory, monkeypatch, module, limit, message):
    write_text(corpus_directory / "m.csv", "file,speaker\nday.wav,ann\n")
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match=message):
        read_manifest(corpus_directory)


def test_corpus_command_works_without_audio_and_escapes_formulas(tmp_path):
    tiers = {"=cmd() - words": [(1, 2, "@SUM(1)"), (2, 3, "-dogs")], "=cmd() - phones": [(1, 2, "@")]}
    path, output_path = write_text(tmp_path / "a.TextGrid", format_textgrid(tiers)), tmp_path / "m.csv"
    result = CliRunner().invoke(main, ["corpus", str(path), "--out", str(output_path), "--objects", "dog,do"])
    assert result.exit_code == 0
    assert (
        "Objects (1): dog (1)" in result.output
        and "Missing audio that a study requires (1): a.wav" in result.output
    )
    with output_path.open(encoding="utf-8", newline="") as file:
        rows = [(row["file"], row["speaker"], row["tier"], row["text"]) for row in csv.DictReader(file)]
    expected_cells = [
        ("utterance", "'@SUM(1) -dogs"),
        ("word", "'@SUM(1)"),
        ("phone", "'@"),
        ("word", "'-dogs"),
    ]
    assert rows == [("a.wav", "'=cmd()", *entry) for entry in expected_cells]
    write_noise(tmp_path / "a.wav")
    (utterance,) = read_manifest(output_path).utterances
    assert (utterance.speaker, utterance.text, utterance.objects) == ("=cmd()", "@SUM(1) -dogs", ("dog",))


def test_corpus_command_rejects_overwriting_input(corpus_directory):
    path = write_text(corpus_directory / "m.csv", "file,speaker\nday.wav,ann\n")
    for input_path in (path, corpus_directory):
        with pytest.raises(InputError, match="is an input file"):
            summarize_corpus(input_path, path)
