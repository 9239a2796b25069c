"""The preference and discrimination probes on recorded stimuli."""

import shutil

import numpy as np
import pytest

from infantsim.contracts import Upbringing
from infantsim.lab.base import discrimination
from infantsim.settings import InputError
from support.probe_helpers import get_trial_values, make_probe, write_tone_manifest
from support.stub_learners import get_score, make_random_learner, make_stub_learner, run_probe

LOG_MEL_LEARNER = make_stub_learner(represent=lambda played: played.observation["log_mel"])
SPEAKERS = ("ann", "bob", "cy", "di")


def make_rows(column, pitches, speakers=SPEAKERS):
    return [
        {"hz": hz + 10 * n, column: label, "speaker": speaker}
        for label, hz in pitches.items()
        for n, speaker in enumerate(speakers)
    ]


@pytest.mark.parametrize(
    ("name", "column", "preferred", "other"),
    [
        ("ids_preference", "Register", "IDS", "adult"),
        ("phonotactic_preference", "probability", "High", "low"),
    ],
)
def test_recorded_preference_matches_published_formula(tmp_path, name, column, preferred, other):
    tenths = [(preferred, 2), (preferred, 4), (preferred, 6), (other, 1), (other, 2), (other, 3)]
    rows = [{"hz": 300, column: category, "seconds": n / 10} for category, n in tenths]
    learner = make_stub_learner(surprise=lambda played: played.repeat_frame(len(played.clip.audio)))
    outcome = run_probe(make_probe(name, stimuli=write_tone_manifest(tmp_path, rows)), learner)
    assert get_score(outcome, "effect_size") == pytest.approx(0.8 * 2 / 2.5**0.5)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (make_rows("style", {"child": 300}), "no column register"),
        (make_rows("register", {"child": 300, "baby": 400}), "line 6: register='baby' is invalid"),
        (make_rows("register", {"child": 300, "adult": 400})[:-1], "line 5: speaker 'di' has only"),
        (make_rows("register", {"child": 300, "adult": 400}, ["ann", "bob"]), "too few stimuli"),
    ],
)
def test_preference_rejects_invalid_manifest(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        make_probe("ids_preference", stimuli=write_tone_manifest(tmp_path, rows))


def test_recorded_tones_use_listed_contrasts(tmp_path):
    stimuli = write_tone_manifest(tmp_path, make_rows("tone", {"1": 400, "2": 2000, "3": 400, "4": 900}))
    outcome = run_probe(
        make_probe("tone_discrimination", stimuli=stimuli, contrasts=[["1", "2"], ["1", "3"]]),
        LOG_MEL_LEARNER,
    )
    effects = get_trial_values(outcome, "effect_size")
    assert effects["1-2"] > 5
    assert effects["1-3"] == pytest.approx(0, abs=0.2)
    assert effects["1-3"] < get_score(outcome, "effect_size") < effects["1-2"] / 2


@pytest.mark.parametrize(
    ("language", "measure"), [("en", "effect_size_native"), ("fr", "effect_size_non_native")]
)
def test_recorded_vowels_are_native_if_environment_has_language(tmp_path, language, measure):
    stimuli = write_tone_manifest(tmp_path, make_rows("vowel", {"u": 300, "y": 1800}))
    (score,) = run_probe(
        make_probe("vowel_discrimination", stimuli=stimuli, language=language), LOG_MEL_LEARNER
    ).scores
    assert (score.measure, score.test_language) == (measure, language)
    assert score.value > 5


TWO_VOWEL_ROWS = make_rows("vowel", {"u": 300, "y": 1800})


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (TWO_VOWEL_ROWS[:-1], {}, "line 5: speaker 'di' has vowel 'u' but not 'y'"),
        (TWO_VOWEL_ROWS, {"contrasts": [["u", "yy"]]}, "no vowel 'yy'. Did you mean y"),
        ([*TWO_VOWEL_ROWS, {"hz": 900, "vowel": "a"}], {}, "3 labels"),
        (
            [row | {"item": row["speaker"]} for row in TWO_VOWEL_ROWS],
            {},
            "only 'ann' has vowel 'u' in item 'ann'",
        ),
        (make_rows("vowel", {"u": 300, "y": 1800}, ["ann", "bob"]), {}, "too few stimuli"),
    ],
)
def test_discrimination_rejects_invalid_manifest(tmp_path, rows, settings, message):
    with pytest.raises(InputError, match=message):
        make_probe("vowel_discrimination", stimuli=write_tone_manifest(tmp_path, rows), **settings)


def test_discrimination_rejects_too_many_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(discrimination, "MAX_PAIRS", 27)
    with pytest.raises(InputError, match="yields 28 pairs"):
        make_probe("vowel_discrimination", stimuli=write_tone_manifest(tmp_path, TWO_VOWEL_ROWS))


def test_real_vowels_are_discriminated_by_log_mel_only(reference_data):
    probe = make_probe("vowel_discrimination", stimuli=reference_data / "hillenbrand")
    outcome = run_probe(probe, LOG_MEL_LEARNER)
    effects = get_trial_values(outcome, "effect_size_native")
    assert list(effects) == ["ah-iy", "iy-ih", "ah-eh", "ei-eh", "ah-ae"]
    assert max(effects, key=effects.get) == "ah-iy"
    (score,), (chance,) = outcome.scores, run_probe(probe, make_random_learner()).scores
    assert (score.value, score.variance**0.5) == pytest.approx((1.27, 0.13), abs=0.02)
    assert abs(chance.value) < min(0.1, 1.96 * chance.variance**0.5)


def test_hillenbrand_loads_from_directory_or_table(reference_data):
    directory = reference_data / "hillenbrand"
    from_directory, from_table = (
        make_probe("vowel_discrimination", stimuli=path)
        for path in (directory, directory / "measurements.csv")
    )
    assert from_directory.settings.identity() == from_table.settings.identity()
    ((series, (design, _, tokens)),) = (
        make_probe("vowel_discrimination", Upbringing(("dog",), ("fr",)), stimuli=directory)
        .get_stimuli()
        .items()
    )
    assert (series, list(design.contrasts)) == (("effect_size_non_native", "en"), ["iy-ih", "ah-ae"])
    assert (len(tokens), tokens[0][1:]) == (4 * 47, (2837, 8006, "ae"))  # 177.3 to 500.4 ms


@pytest.fixture
def hillenbrand_directory(tmp_path):
    """A directory in Hillenbrand's layout, whose table tests may edit."""
    (tmp_path / "audio").mkdir()
    lines = ["id,speaker,vowel,start_ms,end_ms"]
    rows = [row | {"file": f"{row['speaker']}{row['vowel']}.wav"} for row in TWO_VOWEL_ROWS]
    write_tone_manifest(tmp_path / "audio", rows)
    lines += [f"{row['file'][:-4]},{row['speaker']},{row['vowel']},50,250" for row in rows]
    (tmp_path / "measurements.csv").write_text("\n".join(lines), encoding="utf-8")
    return tmp_path


def edit_table(directory, old, new):
    table = directory / "measurements.csv"
    table.write_text(table.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("50,250", "0.05,0.25", "line 2: .* in milliseconds"),
        ("50,250", "50,900", "line 2: .* lasts 300 ms"),
        ("id,", "name,", "there is no column id"),
        ("50,250", "50,", "end_ms is empty"),
        ("bobu,bob", "annu,bob", "line 3: annu is listed twice"),
        ("bobu,bob", "eveu,bob", "line 3: .*eveu"),
    ],
)
def test_vowel_discrimination_rejects_invalid_hillenbrand_table(hillenbrand_directory, old, new, message):
    edit_table(hillenbrand_directory, old, new)
    with pytest.raises(InputError, match=message):
        make_probe("vowel_discrimination", stimuli=hillenbrand_directory)


def test_hillenbrand_fingerprint_depends_on_content_only(hillenbrand_directory, tmp_path_factory):
    moved = shutil.copytree(hillenbrand_directory, tmp_path_factory.mktemp("moved") / "hvd")
    before = make_probe("vowel_discrimination", stimuli=hillenbrand_directory).settings.identity()
    assert make_probe("vowel_discrimination", stimuli=moved).settings.identity() == before
    edit_table(hillenbrand_directory, "50,250", "60,250")
    assert make_probe("vowel_discrimination", stimuli=hillenbrand_directory).settings.identity() != before


def test_vowel_discrimination_rejects_training_audio(hillenbrand_directory):
    with pytest.raises(InputError, match="is also heard"):
        make_probe(
            "vowel_discrimination",
            Upbringing(("dog",), recordings=hillenbrand_directory / "audio/stimuli.csv"),
            stimuli=hillenbrand_directory,
        )


def test_vowel_discrimination_compares_only_vowel_frames(hillenbrand_directory):
    """The learner encodes the vowel outside 50 to 250 ms, and only the speaker inside."""

    def represent_clip(played):
        hz = np.abs(np.fft.rfft(played.clip.audio)).argmax() / 0.3
        frames = played.repeat_frame([1, hz])
        frames[25:45] = [10, round(hz) % 100]
        return frames

    outcome = run_probe(
        make_probe("vowel_discrimination", stimuli=hillenbrand_directory),
        make_stub_learner(represent=represent_clip),
    )
    assert get_score(outcome, "effect_size_native") == pytest.approx(0, abs=1e-6)
