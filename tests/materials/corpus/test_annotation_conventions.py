"""Conventions of individual tools and corpora within the RTTM, CHAT, TextGrid and ELAN formats."""

import pympi
import pytest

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


@pytest.fixture
def directory(tmp_path):
    write_noise(tmp_path / "day.wav")
    return tmp_path


def read_labels(path):
    return [(entry.speaker, entry.text) for entry in read_manifest(path).utterances]


def read_registers(path):
    return [entry.row["register"] for entry in read_manifest(path).utterances]


def test_vocal_maturity_labels_are_key_child(directory):
    segments = [(1, 2, "FEM"), (1, 2.1, "SPEECH"), (4, 3, "CRY"), (8, 1, "NCS"), (9, 1, "CNS")]
    assert read_labels(write_text(directory / "day.rttm", format_rttm(*segments))) == [("FEM", "")]


def test_rttm_words_require_tab_separators(directory):
    text = "SPEAKER\tday\t1\t1\t1.5\tsee the big cup\t<NA>\tFA1\t<NA>\t<NA>\n"
    text += "SPEAKER\tday\t1\t3\t1\tcup up there\t<NA>\tCHI\t<NA>\t<NA>\n"
    assert read_labels(write_text(directory / "day.rttm", text)) == [("FA1", "see the big cup")]
    with pytest.raises(InputError, match="line 1: invalid RTTM line"):
        read_manifest(write_text(directory / "day.rttm", text.replace("\t", " ")))


def test_chat_postcodes_set_register(directory):
    lines = ["*MOT:\tyour cup . [+ id] |1000_2000|", "*MOT:\tany mail ? [+ od] |3000_4000|"]
    path = write_text(directory / "day.cha", format_chat(*lines, "*FAT:\tno . [+ imit] |5000_6000|"))
    assert read_registers(path) == ["child", "adult", ""]


def test_chat_keeps_excluded_words_and_drops_voice_marks(directory):
    lines = ["*MOT:\t<moo moo> [e] goes the [e] cow . |1000_2000|", "*MOT:\ta so⁑ft toy . |3000_4000|"]
    path = write_text(directory / "day.cha", format_chat(*lines))
    assert read_labels(path) == [("MOT", "moo moo goes the cow"), ("MOT", "a soft toy")]


@pytest.mark.parametrize(
    ("labels", "is_text"),
    [
        (["here is the cup", "all gone"], True),
        (["Hello!", "Look."], True),
        (["Aunt Jo", "speaker 2"], False),
        (["adult female", "adult female"], False),
    ],
)
def test_tier_named_talker_holds_text_or_names(directory, labels, is_text):
    tiers = {"talker": [(0, 2, labels[0]), (3, 5, labels[1])]}
    path = write_text(directory / "day.TextGrid", format_textgrid(tiers))
    assert read_labels(path) == [("unknown", label) if is_text else (label, "") for label in labels]


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize(
    ("descriptions", "expected"),
    [
        ({"C": "other children"}, "adult"),
        ({"C": "", "T": ""}, "adult"),
        ({"C": "child-directed", "O": "other"}, "child"),
        ({"C": "the target child or other children"}, "child"),
    ],
)
def test_elan_vocabulary_defines_addressee_code(directory, is_external, descriptions, expected):
    path = write_elan(directory / "day.eaf", {"FA1": [(1000, 2000, "come here.", "C")]})
    eaf = pympi.Eaf(path)
    eaf.add_language("und")
    eaf.linguistic_types["XDS"]["CONTROLLED_VOCABULARY_REF"] = "xds"
    eaf.add_controlled_vocabulary("xds")
    for code, description in descriptions.items():
        eaf.add_cv_entry("xds", code, [(code, "und", description)])
    if is_external:
        eaf.to_file(str(directory / "codes.ecv"))
        eaf.add_external_ref("er1", "ecv", "file:///Volumes/lab/codes.ecv")
        eaf.add_controlled_vocabulary("xds", "er1")
    path.unlink()
    eaf.to_file(str(path))
    assert read_registers(path) == [expected]
