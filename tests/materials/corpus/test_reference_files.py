"""Compares the readers with independent parsers, on the test files of third-party annotation tools."""

import csv
import re
from collections import Counter
from xml.etree import ElementTree

import pytest

from infantsim.cli.corpus_summary import summarize_corpus
from infantsim.materials.corpus.manifest import read_manifest

EXPECTED_CHAT_WORDS = {
    "10-03": ["du us go on sunday"],
    "age": ["hey man what in the world isn't this going to", "hey a/c what in the universe is in this fé"],
    "bullet-dependent": ["ryoote agete"] * 2,
    "chinese-character": ["笑"],
    "completion": ["haieieio foobar bazball"],
    "compound": ["wai4 yu3"],
    "engn4175": ["actually met him"],
    "event": ["who are you", "", "", "", ""],
    "formmarkers": [" ".join("a" * 20)],
    "headers": ["foo"] * 2,
    "media": ["foo bar"],
    "mor-example": ["the people are making cakes", "hi"],
    "omission": ["abcd efg hijk lmnop", "Winnie the Pooh"],
    "participants": ["hey man what in the world isn't this", "test numeric speaker id"],
    "punctuation": ["hey man what in the world isn't this"] * 3,
    "quotation": ["and more", "wij hebben een kikker gevangen"],
    "replacement": ["foo"],
    "retrace-in-group": ["after"],
    "role-LENA": ["foo"],
    "simple": ["hey man what in the world isn't this"],
    "snd": ["ryoote agete"],
    "unintelligible": ["and and"],
    "words-continued": ["hey man what in the world isn't this"] * 2,
    "zero": ["only at beginning", "at end", "everywhere you can see"],
}


@pytest.fixture
def converter(reference_data, tmp_path):
    """A function that yields every matching file with the rows that `infantsim corpus` writes for it."""

    def convert_files(pattern, min_count):
        paths = sorted((reference_data / "formats").rglob(pattern))
        assert len(paths) >= min_count
        for path in paths:
            summarize_corpus(path, tmp_path / "out.csv")
            with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
                yield path, list(csv.DictReader(file))

    return convert_files


def test_chat_reader_matches_reference_files(converter):
    for path, rows in converter("*.cha", 26):
        tiers = re.findall(r"^\*(\S+):\t(.*(?:\n\t.*)*)", path.read_text("utf-8"), re.MULTILINE)
        assert [row["speaker"] for row in rows] == [speaker for speaker, _ in tiers]
        for row, (_, text) in zip(rows, tiers, strict=True):
            times = [
                str(int(ms) / 1000) for pair in re.findall("\x15(\\d+)_(\\d+)", text) for ms in pair
            ] or [""]
            assert (row["start_s"], row["end_s"]) == (times[0], times[-1])
        texts = [row["text"] for row in rows]
        if path.stem in EXPECTED_CHAT_WORDS:
            assert texts == EXPECTED_CHAT_WORDS[path.stem]
        else:
            assert all(re.fullmatch("[a-zA-Zþðí' -]*", text) for text in texts), path


def parse_intervals(path):
    """Parse as Praat does: a file is a sequence of quoted strings and standalone numbers; the rest is comment."""
    data = path.read_bytes()
    text = data.decode("utf-16" if data[0] > 0xFD else "utf-8")
    values = iter(re.findall(r'"(?:[^"]|"")*"|(?<=\s)-?[\d.]+(?=\s)', text + "\n")[5:])
    for kind in values:
        name, _, _, count = (next(values) for _ in range(4))
        for _ in range(int(count)):
            *times, label = (next(values) for _ in range(3 if kind == '"IntervalTier"' else 2))
            if len(times) == 2:
                yield name, *map(float, times), " ".join(label[1:-1].replace('""', '"').split())


def test_textgrid_reader_matches_reference_files(converter):
    for path, rows in converter("*.TextGrid", 13):
        expected = [
            entry
            for entry in parse_intervals(path)
            if entry[-1] not in ("", "sil", "sp", "<SIL>", "{OOV}", "ns")
        ]
        for tier in ("word", "phone"):
            actual = [
                (float(row["start_s"]), float(row["end_s"]), row["text"])
                for row in rows
                if row["tier"] == tier
            ]
            assert actual == sorted(entry[1:] for entry in expected if tier in entry[0]), path
        if path.stem == "textgrid":
            assert sorted(row["speaker"] for row in rows) == sorted(
                entry[0].strip('" ') for entry in expected
            )
        assert len({row["speaker"] for row in rows}) == {"textgrid": 5, "2speakers": 2}.get(path.stem, 1)


def test_elan_reader_matches_reference_files(converter):
    for path, rows in converter("*.eaf", 3):
        root = ElementTree.parse(path).getroot()
        times_ms = {slot.get("TIME_SLOT_ID"): int(slot.get("TIME_VALUE")) for slot in root.iter("TIME_SLOT")}
        segments = [
            (
                tier.get("TIER_ID"),
                times_ms[entry.get("TIME_SLOT_REF1")] / 1000,
                times_ms[entry.get("TIME_SLOT_REF2")] / 1000,
            )
            for tier in root.iter("TIER")
            for entry in tier.iter("ALIGNABLE_ANNOTATION")
            if len(tier.get("TIER_ID")) == 3
        ]
        assert sorted((row["speaker"], float(row["start_s"]), float(row["end_s"])) for row in rows) == sorted(
            segments
        )
        assert all(re.fullmatch("[a-zA-Z' -]*", row["text"]) for row in rows)
        if path.stem == "example":
            assert Counter(row["register"] for row in rows) == {"child": 86, "adult": 42, "": 168}
            assert "that's not cool" in [row["text"] for row in rows]


def test_arctic_directory_round_trips_through_manifest(reference_data, tmp_path):
    directory = reference_data / "aligned_arctic"
    manifest = read_manifest(directory)
    with (directory / "alignments.csv").open(encoding="utf-8") as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    assert len(manifest.utterances) == 310
    assert Counter(part.text for entry in manifest.utterances for part in entry.parts) == Counter(labels)
    summarize_corpus(directory, tmp_path / "out.csv")
    assert read_manifest(tmp_path / "out.csv").digest == manifest.digest
