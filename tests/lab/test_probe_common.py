"""Behavior common to all probes: presentation, settings and validation of learner outputs."""

import shutil
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from infantsim.contracts import ProbeError
from infantsim.lab import answers, settings
from infantsim.lab.stimuli.playing import MARGIN_SAMPLES, get_frame_slice, play
from infantsim.learners.concept_matrix import ConceptMatrix
from infantsim.materials.bank import Clip
from infantsim.materials.language import load_language
from infantsim.settings import InputError
from infantsim.units import db_spl_to_pascals
from support.probe_helpers import ENVIRONMENT, OBJECT_COUNT, OBJECTS, detect_nouns, make_probe
from support.stub_learners import StubLearner, get_score, make_stub_learner, pass_audio, run_probe

MEANING_PROBES = ["word_recognition", "word_detection", "retrieval", "gating", "mispronunciation", "devbench"]
TONE = np.sin(np.arange(32_000, dtype=np.float32) / 5)


@pytest.fixture(params=MEANING_PROBES)
def meaning_probe(request, tmp_path):
    table = tmp_path / "children.csv"
    table.write_text("word,distractor,prop_target_looking\ndog,cat,0.7\ncat,dog,0.6\n", encoding="utf-8")
    return make_probe(request.param, **({"table": table} if request.param == "devbench" else {}))


def make_constant_learner(scores, **callbacks):
    return make_stub_learner(
        OBJECT_COUNT,
        match=lambda played: scores,
        activate=lambda played: played.repeat_frame(scores),
        **callbacks,
    )


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (make_constant_learner(np.full(OBJECT_COUNT, np.nan)), "not finite"),
        (make_constant_learner(np.append(np.zeros(OBJECT_COUNT - 1), np.inf)), "not finite"),
        (make_constant_learner(np.zeros(OBJECT_COUNT + 1)), "returned shape"),
        (
            make_constant_learner(
                np.zeros(OBJECT_COUNT), represent=lambda played: played.repeat_frame([1, 2])
            ),
            "has collapsed",
        ),
        (StubLearner(OBJECT_COUNT + 1), "n_objects=25, but the environment has 24"),
    ],
)
def test_meaning_probes_reject_invalid_outputs(meaning_probe, learner, message):
    with pytest.raises(ProbeError, match=message):
        run_probe(meaning_probe, learner)


def test_single_non_finite_clip_raises_error():
    learner = make_stub_learner(
        OBJECT_COUNT,
        match=lambda played: np.where(
            detect_nouns(played)[OBJECTS.index("truck")], np.nan, np.zeros(OBJECT_COUNT)
        ),
    )
    with pytest.raises(ProbeError, match="not finite"):
        run_probe(make_probe("word_recognition"), learner)


def test_constant_output_with_valid_layers_scores_chance():
    learner = make_constant_learner(
        np.zeros(OBJECT_COUNT), represent=lambda played: played.observation["log_mel"]
    )
    assert get_score(run_probe(make_probe("word_recognition"), learner), "accuracy") == 0.5


def test_untrained_concept_matrix_scores_chance(meaning_probe):
    space = gymnasium.spaces.Dict(attended=gymnasium.spaces.Box(0, OBJECT_COUNT, (400, 1), np.int16))
    learner = ConceptMatrix(ConceptMatrix.settings_type(lags=2), space, 0, "cpu")
    for score in meaning_probe.run(learner, pass_audio).scores:
        if score.chance is not None:
            assert score.value == pytest.approx(0 if meaning_probe.needs() == {"activate"} else score.chance)


@pytest.mark.parametrize(
    ("method", "make_output", "message"),
    [
        ("activate", lambda n: [np.full((n, 1), 1.5)], "expected 0 to 1"),
        ("activate", lambda n: [np.zeros((n // 2, 1))], "correct frame_rate_hz"),
        ("activate", lambda n: None, "must return a list"),
        ("surprise", lambda n: [], "must return a list"),
        ("surprise", lambda n: [np.zeros((n, 1))], "returned shape"),
        ("match", lambda n: [["dog"]], "array of numbers"),
        ("log_probability", lambda n: [np.nan], "not finite"),
        ("represent", lambda n: [np.zeros((n, 1))], "must return a non-empty dict"),
        ("represent", lambda n: {"dead": [np.ones((n, 3))]}, r"layer dead\) has collapsed"),
    ],
)
def test_inference_validates_output_of_every_method(method, make_output, message):
    learner = type(
        "Faulty", (StubLearner,), {method: lambda self, clips: make_output(len(clips[0]["log_mel"]))}
    )()
    with pytest.raises(ProbeError, match=message):
        getattr(answers, method)(learner, play([Clip(TONE)], pass_audio))


def test_play_applies_level_noise_and_hearing_filter():
    quiet, loud = play([Clip(0.01 * TONE), Clip(50 * TONE)], pass_audio)
    np.testing.assert_allclose(quiet["audio"], loud["audio"], atol=1e-6)
    assert quiet["audio"][MARGIN_SAMPLES:-MARGIN_SAMPLES].std() == pytest.approx(
        db_spl_to_pascals(65), rel=0.01
    )
    (noisy,) = play([Clip(TONE)], pass_audio, snr_db=10)
    assert (noisy["audio"] - quiet["audio"]).std() == pytest.approx(db_spl_to_pascals(55), rel=0.05)
    (muffled,) = play([Clip(TONE)], lambda audio: audio / 10)
    assert (quiet["log_mel"] - muffled["log_mel"]).max() == pytest.approx(np.log(100), abs=0.01)


def test_get_frame_slice_accounts_for_margin():
    assert get_frame_slice(0, 1600, 100) == slice(20, 30)
    assert get_frame_slice(0, 1600, 50) == slice(10, 15)
    assert get_frame_slice(330, 340, 100) == slice(22, 23)


def test_hearing_filter_is_applied_before_learner():
    learner = make_stub_learner(
        OBJECT_COUNT,
        match=lambda played: (
            detect_nouns(played) * (played.observation["audio"].std() > db_spl_to_pascals(50))
        ),
    )
    outcome = run_probe(make_probe("word_recognition"), learner, lambda audio: audio / 100)
    assert get_score(outcome, "accuracy") == 0.5


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"talkers": 500}, "500 exceeds the 18 held-out talkers"),
        ({"language": "xx"}, "'xx' is not a language"),
        ({"snr_db": float("nan")}, "snr_db"),
        ({"stimuli": "absent.csv"}, "does not exist"),
        ({"talker": 4}, "Did you mean talkers"),
    ],
)
def test_probe_rejects_invalid_settings(values, message):
    with pytest.raises(InputError, match=message):
        make_probe("word_recognition", **values)


def test_language_setting_overrides_environment():
    probe = make_probe("word_recognition", replace(ENVIRONMENT, languages=("en", "fr")), language="fr")
    assert [language.code for language in probe.languages] == ["fr"]


def test_probe_rejects_duplicate_language_codes(tmp_path):
    copy = shutil.copytree(load_language("en").directory, tmp_path / "mine")
    with pytest.raises(InputError, match="have the same code"):
        make_probe("word_recognition", language=["en", str(copy)])


def test_speaker_overlap_is_checked_only_for_shared_piper_language(monkeypatch):
    monkeypatch.setattr(settings, "held_out_voices", None)
    monkeypatch.setattr(settings, "validate_engines", lambda engines, espeak: None)
    monkeypatch.setattr(settings, "shared_speakers", lambda home, lab, espeak: ["amy"] * (list(home) == lab))
    piper_environment = replace(ENVIRONMENT, voices=("piper",))
    make_probe("gating", voices="piper")
    make_probe("gating", piper_environment)
    make_probe("gating", piper_environment, voices="piper", language="fr")
    with pytest.raises(InputError, match="also uses the speakers amy"):
        make_probe("gating", piper_environment, voices="piper")


def test_probe_constructors_skip_heavy_imports_and_synthesis(tmp_path, monkeypatch):
    table = tmp_path / "children.csv"
    table.write_text("word,distractor,prop_target_looking\ndog,cat,0.7\n", encoding="utf-8")
    ratings = tmp_path / "ratings.csv"
    rows = [f"dog,{name},{index}\n" for index, name in enumerate(OBJECTS)]
    ratings.write_text("".join(["word1,word2,similarity\n", *rows]), encoding="utf-8")
    monkeypatch.setenv("INFANTSIM_CACHE", str(tmp_path / "cache"))
    script = """
import sys
from infantsim.contracts import Upbringing
from infantsim.registry import ProbeRef
tables, numbers = {"devbench": sys.argv[1], "semantic_relatedness": sys.argv[2]}, ("one", "two", "three")
environment = Upbringing(("dog", "cat", "cup", "hat", "car", "book", *numbers), ("en", "fr"), attributes=numbers)
for name in ProbeRef.list_builtin_names():
    probe_type = ProbeRef(name).load_class()
    settings = probe_type.settings_type.from_table({"table": tables[name]} if name in tables else {})
    probe_type(settings, environment).settings.identity()
print(sorted({"torch", "ray", "pandas", "librosa", "numba", "scipy.stats", "scipy.signal"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, table, ratings], text=True).strip() == "[]"
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
