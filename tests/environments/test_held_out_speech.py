"""The home environment keeps validation clips and the probes' sentences out of the training input."""

import numpy as np
import pytest
import soundfile

from infantsim import InputError
from infantsim.materials.language import load_language
from tests.support.home_env import collect_utterances, make_home_env

DAYS = range(100, 103)


def write_corpus(directory, objects):
    """Write one noise clip per entry of `objects`, and return the manifest's path."""
    rng = np.random.default_rng(0)
    soundfile.write(directory / "speech.wav", rng.normal(0, 0.1, 8000 * len(objects)), 16_000)
    rows = [f"speech.wav,s{i % 2},{name},{i / 2},{(i + 1) / 2}" for i, name in enumerate(objects)]
    (directory / "corpus.csv").write_text("\n".join(["file,speaker,object,start_s,end_s", *rows]))
    return directory / "corpus.csv"


def test_synthesized_validation_clips_are_new_and_training_is_unchanged():
    everything, train, validation = (
        collect_utterances(DAYS, sample=0.01, naming_scale=20, objects=4, bank_hours=0.05, clip_split=split)
        for split in ("all", "train", "validation")
    )
    assert train.equals(everything)
    assert set(validation.recording).isdisjoint(train.recording)
    assert validation.text.isin(train.text).mean() < 0.3
    assert (validation.named != "").any()


def test_recorded_splits_partition_rows_and_keep_every_object_in_training(tmp_path):
    path = write_corpus(tmp_path, ["ball"] * 21 + ["cup"] * 11 + ["dog"] + [""] * 10)
    train, validation = (
        collect_utterances(
            DAYS, recordings=path, naming_rates="uniform", naming_scale=4, sample=0.2, clip_split=split
        )
        for split in ("train", "validation")
    )
    assert set(validation.recording).isdisjoint(train.recording)
    assert validation.groupby("named").recording.nunique().to_dict() == {"": 1, "ball": 2, "cup": 1}
    assert set(train.named) == {"", "ball", "cup", "dog"}


def test_corpus_with_one_recording_per_object_has_no_validation_split(tmp_path):
    with pytest.raises(InputError, match="too few recordings to hold any out"):
        make_home_env(recordings=write_corpus(tmp_path, ["ball", "cup"]), clip_split="validation")


def test_transcript_lines_that_contain_test_sentences_are_excluded(tmp_path):
    language = load_language("en")
    pair = next(pair for pair in language.minimal_pairs() if "'" in pair.good)
    allowed = ["Where is the ball?", "Spot the cup, now.", "Hello there."]
    excluded = [language.test_sentences("ball")[0].upper(), "Oh, think about the cup, sweetie!"]
    excluded += [language.test_prose()[3], pair.good.replace("'", "’"), pair.bad]
    (path := tmp_path / "lines.txt").write_text("\n".join(excluded + allowed), encoding="utf-8")
    settings = {"transcripts": path, "objects": ["ball", "cup"], "naming_scale": 10, "sample": 0.05}
    assert set(collect_utterances(DAYS, **settings).text) == set(allowed)
    notes = make_home_env(**settings).settings.simplifications()
    assert "Utterance texts that contain a test sentence are excluded (5)." in notes
