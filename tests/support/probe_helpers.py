"""Probe construction, synthetic manifests and stub learners for the word-object probes."""

import csv
from functools import cache

import numpy as np
import soundfile

from infantsim.contracts import Upbringing
from infantsim.materials.language import load_language
from infantsim.registry import ProbeRef
from infantsim.seeds import generator
from support.stub_learners import make_stub_learner

OBJECTS = (
    *("dog", "ball", "banana", "book", "bottle", "cat", "hat", "candy", "spoon", "moon", "shoe", "milk"),
    *("apple", "duck", "truck", "car", "carrot", "bear", "chair", "baby", "cake", "table", "fish", "hair"),
)
OBJECT_COUNT = len(OBJECTS)
ENVIRONMENT = Upbringing(OBJECTS)
TONES = {"low": 400, "middle": 1000, "high": 2000}
TONE_ENVIRONMENT = Upbringing(tuple(TONES))


def make_probe(name, environment=ENVIRONMENT, **settings):
    probe_type = ProbeRef(name).load_class()
    return probe_type(probe_type.settings_type.from_table(settings), environment)


@cache
def get_nouns(objects=OBJECTS, language="en"):
    return [load_language(language).get_noun(name) for name in objects]


def detect_nouns(played, objects=OBJECTS, language="en"):
    """Return the mask of the objects that a clip names."""
    text = f" {' '.join(played.words)} "
    return np.array([f" {noun} " in text for noun in get_nouns(objects, language)])


def make_object_learner(score_clip, objects=OBJECTS):
    """Build a learner whose `match` and `activate` both return `score_clip(played)`."""
    return make_stub_learner(
        len(objects), match=score_clip, activate=lambda played: played.repeat_frame(score_clip(played))
    )


def make_duration_learner(namings, fractions=(1,)):
    """Build a learner that has memorized the length of every token, or these fractions of it."""
    lengths = np.outer([len(clip.audio) for clip in namings.clips], fractions).round()
    return make_object_learner(lambda played: (lengths == len(played.clip.audio)).any(axis=1) @ namings.named)


def get_trial_values(outcome, measure, **columns):
    """Return the values of the matching trials, by item."""
    expected = {"measure": measure} | columns
    return {trial["item"]: trial["value"] for trial in outcome.trials if expected.items() <= trial.items()}


def write_tone_manifest(directory, rows, name="stimuli.csv"):
    """Write a manifest with a noisy tone per row. `hz` and `seconds` define the tone; other keys are columns."""
    rng = generator("record", name)
    records = []
    for index, row in enumerate(rows):
        file = row.get("file", f"{name}-{index}.wav")
        if "hz" in row:
            times = np.arange(round(16_000 * row.get("seconds", 0.3))) / 16_000
            audio = 0.3 * np.sin(2 * np.pi * row["hz"] * times) + 0.01 * rng.standard_normal(len(times))
            soundfile.write(directory / file, audio, 16_000)
        columns = {key: value for key, value in row.items() if key not in ("hz", "seconds")}
        records.append({"file": file, "speaker": "ann"} | columns)
    with (directory / name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for record in records for key in record))
        writer.writeheader()
        writer.writerows(records)
    return directory / name


def make_tone_rows(token_count=5, **columns):
    return [{"hz": hz, "object": name} | columns for name, hz in TONES.items() for _ in range(token_count)]


def score_tones(played):
    """Return 1 for the object whose tone is played. A tone that is 100 Hz off scores 0.5."""
    audio = played.observation["audio"]
    hz = np.abs(np.fft.rfft(audio)).argmax() * 16_000 / len(audio)
    return np.maximum(1 - np.abs(hz - np.array(list(TONES.values()))) / 200, 0).round(1)
