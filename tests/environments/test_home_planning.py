"""Statistics of planned days, compared with the settings and with real homes."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from infantsim.environments.home.planning import schedule
from infantsim.environments.home.settings import HomeSettings
from infantsim.environments.home.speech import allocation
from infantsim.environments.home.speech.grammar_text import sample_named_objects
from infantsim.environments.home.validation import load_validated_source
from infantsim.io.cache import get_cache_directory
from infantsim.materials.language import load_language, split_words
from infantsim.materials.voices import list_training_voices
from support.home_env import collect_utterances, explode_namings, make_home_env
from support.marks import mark_slow

NO_NOISE = {"snr_db": np.inf}
RATES = pd.Series(HomeSettings(objects=225).inputs.naming_rates)
COLUMNS = ["day", "onset_s", "duration_s", "speaker", "register", "activity", "text", "named", "recording"]


def compute_expected_namings(days, object_count, scale):
    return RATES[:object_count] * scale * sum(schedule.compute_waking_hours(day / 30.4375) for day in days)


def select_child_namings(rows):
    return explode_namings(rows.query("register == 'child'"))


def compute_time_fractions(rows, column):
    return rows.groupby(column).duration_s.sum() / rows.duration_s.sum()


@pytest.fixture(scope="module")
def month_rows():
    return collect_utterances(range(180, 210), objects=100, sample=0.4, naming_scale=4.0, **NO_NOISE)


def test_naming_counts_follow_rate_table(month_rows):
    counts = select_child_namings(month_rows).named.value_counts()
    expected = compute_expected_namings(range(180, 210), 100, 1.6)
    assert counts.sum() == pytest.approx(expected.sum(), rel=0.03)
    assert spearmanr(counts[expected.index], expected).statistic > 0.95


def test_speech_hours_register_and_attention_match_settings(month_rows):
    assert month_rows.duration_s.sum() / 3600 / 30 == pytest.approx(2.9 * 0.4, rel=0.02)
    assert compute_time_fractions(month_rows, "register")["child"] == pytest.approx(0.6, abs=0.01)
    assert select_child_namings(month_rows).paired.mean() == pytest.approx(0.505, abs=0.015)
    assert set(month_rows.query("named == ''").attended) == {""}


def test_object_nouns_occur_only_in_naming_utterances(month_rows):
    rows = month_rows.drop_duplicates("text")
    for noun in ("ball", "book", "bottle", "diaper", "water"):
        has_noun = rows.text.map(lambda text, noun=noun: bool({noun, noun + "s"} & set(split_words(text))))
        assert has_noun.any() and rows.named[has_noun].str.contains(noun).all()


def test_naming_events_are_bursty_and_activity_dependent(month_rows):
    namings = explode_namings(collect_utterances(range(200, 204), objects=100, **NO_NOISE))
    gaps_s = namings.groupby(["day", "named"]).onset_s.diff().dropna()
    assert (gaps_s < 10).mean() == pytest.approx(0.38, abs=0.08)
    modes = explode_namings(month_rows).groupby("named").activity.agg(lambda column: column.mode()[0])
    assert modes[["diaper", "milk"]].tolist() == ["changing", "meal"]


def test_subsampling_preserves_day_composition():
    full = collect_utterances(range(4), **NO_NOISE)
    subsampled = collect_utterances(range(400), sample=0.01, **NO_NOISE)
    assert subsampled.duration_s.sum() == pytest.approx(full.duration_s.sum(), rel=0.03)
    expected_count = compute_expected_namings(range(400), 20, 0.01).sum()
    assert len(select_child_namings(subsampled)) == pytest.approx(expected_count, rel=0.12)
    for column in ("register", "activity"):
        differences = compute_time_fractions(full, column) - compute_time_fractions(subsampled, column)
        assert differences.abs().max() < 0.03


@pytest.mark.slow
def test_mealtime_rates_reproduce_published_pairing_count():
    settings = {"naming_rates": "mealtime", "objects": 80, "sample": 0.04, "naming_scale": 25.0}
    namings = select_child_namings(collect_utterances(range(180), **settings, **NO_NOISE))
    assert namings.paired.sum() == pytest.approx(4400, rel=0.08)
    assert set(namings.activity) == {"meal"}


def test_uniform_rates_preserve_total_and_equalize_counts():
    rows = collect_utterances(range(30), naming_rates="uniform", sample=0.1, naming_scale=10.0, **NO_NOISE)
    counts = select_child_namings(rows).named.value_counts()
    assert counts.sum() == pytest.approx(compute_expected_namings(range(30), 20, 1).sum(), rel=0.06)
    assert len(counts) == 20 and counts.std() / counts.mean() < 0.13


def test_multiple_keywords_preserve_naming_total():
    rows = collect_utterances(range(30), keywords=4, sample=0.1, naming_scale=10.0, **NO_NOISE)
    assert set(rows.query("named != ''").named.str.count(";")) == {0, 1, 2, 3}
    expected_count = compute_expected_namings(range(30), 20, 1).sum()
    assert len(select_child_namings(rows)) == pytest.approx(expected_count, rel=0.1)


@given(st.lists(st.floats(1, 2), min_size=8, max_size=12), st.integers(2, 4))
def test_sample_named_objects_preserves_marginal_weights(values, count):
    rng, weights = np.random.default_rng(0), np.array(values) / sum(values)
    targets = rng.choice(len(weights), 600, p=weights).tolist()
    samples = [sample_named_objects(rng, target, weights, count) for target in targets]
    for target, sample in zip(targets, samples, strict=True):
        assert target in sample and len(set(sample)) == count
    np.testing.assert_allclose(np.bincount(np.ravel(samples)) / (600 * count), weights, atol=0.04)


@pytest.mark.parametrize(
    "overrides",
    [{"snr_db": 20.0}, {"rt60_s": 0.0}, {"rt60_s": 1.0}, {"attention": 0.1}, {"audiogram": {1000: 50}}],
)
def test_acoustic_and_attention_settings_do_not_change_utterances(overrides):
    expected, actual = (collect_utterances([5], sample=0.05, **settings) for settings in ({}, overrides))
    pd.testing.assert_frame_equal(actual[COLUMNS], expected[COLUMNS])


def test_unattended_and_stray_attention_control_attended_labels():
    def collect_rows(**settings):
        return collect_utterances(range(8), sample=0.1, naming_scale=10.0, **NO_NOISE | settings)

    random_namings = explode_namings(collect_rows(attention=0.0))
    assert random_namings.paired.mean() == pytest.approx(1 / 20, abs=0.02)
    assert random_namings.attended.value_counts().agg(lambda counts: counts.std() / counts.mean()) < 0.2
    assert set(collect_rows(attention=0.0, unattended="nothing").attended) == {""}
    scene_namings = explode_namings(collect_rows(attention=0.0, unattended="scene"))
    assert not scene_namings.paired.any() and (scene_namings.attended != "").all()
    non_naming = collect_rows(stray_attention=0.3).query("named == ''")
    assert (non_naming.attended != "").mean() == pytest.approx(0.3, abs=0.03)


@given(st.floats(0, 72), st.integers(0, 2**32))
def test_schedule_includes_all_activities_and_sums_to_waking_hours(age_months, seed):
    periods = schedule.sample_schedule(np.random.default_rng(seed), age_months)
    awake = [period for period in periods if period.activity != schedule.NAP]
    assert {period.activity for period in awake} == set(schedule.WAKING_FRACTIONS)
    assert sum(period.hours for period in awake) == pytest.approx(schedule.compute_waking_hours(age_months))
    assert sum(period.hours for period in periods) == pytest.approx(14, abs=1)


def test_sleep_duration_matches_galland_2012():
    sleep_hours = [24 - schedule.compute_waking_hours(age_months) for age_months in (0, 12, 36)]
    assert sleep_hours == pytest.approx([14.44, 12.68, 11.39], abs=0.01)


@pytest.mark.parametrize("hours", [2.9, 8.0])
def test_silences_keep_aligns_stream_with_clock(hours):
    cut, uncut = (
        collect_utterances([0], silences=silences, speech_hours_per_day=hours, **NO_NOISE)
        for silences in ("cut", "keep")
    )
    assert cut.text.tolist() == uncut.text.tolist()
    np.testing.assert_allclose(uncut.onset_s + 7 * 3600, uncut.clock_s, atol=0.05)
    assert uncut.onset_s.max() / 3600 == pytest.approx(14.6, abs=0.6)
    assert (cut.onset_s.diff() - cut.duration_s.shift()).max() <= 0.601


def test_speaker_fractions_vary_around_seedlings_means():
    """This clip cache is too small for siblings, so their fraction goes to the other speakers."""
    families = [
        collect_utterances(range(6), seed, sample=0.03, **NO_NOISE).query("register == 'child'")
        for seed in range(25)
    ]
    roles = [rows.speaker.str.split("_").str[0] for rows in families]
    fractions = pd.DataFrame([column.value_counts(normalize=True) for column in roles])
    assert fractions.mother.mean() == pytest.approx(0.69, abs=0.06)
    assert fractions.mother.std() == pytest.approx(0.13, abs=0.07)
    assert fractions.father.mean() == pytest.approx(0.16, abs=0.05)


@pytest.mark.slow
def test_studio_divides_speech_equally_among_four_fixed_voices():
    voices = list_training_voices(["espeak"], "en-us")
    names = [v.name for kind in ("woman", "man") for v in [v for v in voices if v.kind == kind][:2]]
    settings = {"talkers": "studio", "bank_hours": 5, "sample": 0.004, "child_directed_share": 1}
    for seed in (100, 101):
        rows = collect_utterances(range(20), seed, **settings, **NO_NOISE)
        fractions = compute_time_fractions(rows, "voice").to_dict()
        assert fractions == pytest.approx(dict.fromkeys(names, 0.25), abs=0.06)
        assert rows.speaker.nunique() == 4


@pytest.mark.parametrize("bilingual", ["mixed", *mark_slow("one_parent_one_language")])
def test_bilingual_input_matches_language_fractions(bilingual):
    settings = {"languages": {"fr": 0.3, "en": 0.7}, "bilingual": bilingual, "naming_scale": 5.0}
    rows = collect_utterances(range(20), sample=0.05, **settings, **NO_NOISE)
    assert compute_time_fractions(rows, "language")["fr"] == pytest.approx(0.3, abs=0.02)
    languages = rows.groupby("speaker").language.agg(set)[["mother", "father"]].tolist()
    assert languages == ([{"en", "fr"}] * 2 if bilingual == "mixed" else [{"en"}, {"fr"}])
    texts, noun = (
        rows.query("language == 'fr' and named == 'foot'").text,
        load_language("fr").get_noun("foot"),
    )
    assert len(texts) and texts.str.contains(noun.rstrip("s"), case=False).all()


def test_second_language_does_not_change_speakers():
    def sample_families(**values):
        settings = HomeSettings.from_table(values)
        source = load_validated_source(settings, settings.inputs)
        return [source.sample_speakers(np.random.default_rng(seed)) for seed in range(8)]

    assert sample_families(languages={"en": 0.5, "fr": 0.5}) == sample_families()


@pytest.mark.slow
def test_content_and_speaking_style_are_independent():
    def measure_length_and_rate(day=365, **settings):
        rows = collect_utterances([day], sample=0.2, **NO_NOISE | settings).query("register == 'child'")
        word_counts = rows.text.map(split_words).map(len)
        return word_counts.mean(), word_counts.sum() / rows.duration_s.sum()

    length, rate = measure_length_and_rate()
    adult_style_length, adult_style_rate = measure_length_and_rate(speaking_style="adult_directed")
    assert adult_style_length == pytest.approx(length, rel=0.1) and adult_style_rate > 1.1 * rate
    assert measure_length_and_rate(content="adult")[0] > 1.3 * length
    assert measure_length_and_rate(day=1096)[0] > 1.1 * length


@pytest.mark.slow
def test_clip_cache_does_not_exceed_bank_hours(tmp_path, monkeypatch):
    monkeypatch.setenv("INFANTSIM_CACHE", str(tmp_path))
    settings = {"bank_hours": 0.4, "sample": 0.1, "naming_scale": 5.0, **NO_NOISE}
    rows = pd.concat(collect_utterances(range(0, 1096, 73), seed, **settings) for seed in range(3))
    cached_bytes = sum(path.stat().st_size for path in (get_cache_directory() / "bank").iterdir())
    assert rows.duration_s.sum() / 3600 > 12
    assert cached_bytes / 32_000 / 3600 == pytest.approx(0.35, abs=0.05)


@pytest.mark.parametrize("bank_hours", [5.0, 10.0, 20.0, 40.0])
def test_doubling_bank_hours_doubles_parent_pool_size(bank_hours):
    def compute_pool_size(hours):
        durations_s, rates = dict.fromkeys(allocation.CATEGORY_FRACTIONS, 1.3), RATES[:100].to_numpy()
        result = allocation.allocate_synthesis_hours(hours, 1, durations_s, rates, 8, 30)
        return result.pool_sizes["mother"][allocation.UtteranceCategory("plain", 12)][0]

    assert compute_pool_size(2 * bank_hours) / compute_pool_size(bank_hours) == pytest.approx(2, abs=0.2)


def test_recorded_source_uses_only_manifest_training_rows(tmp_path):
    lines = ["file,speaker,text,object,split"]
    for i, (speaker, named, split) in enumerate(
        [("a", "ball", ""), ("b", "ball;book", ""), ("b", "book", ""), ("a", "cup", ""), ("a", "cup", "test")]
    ):
        soundfile.write(tmp_path / f"{i}.wav", np.sin(np.arange(4000 + 800 * i) * 0.1 * (i + 1)) / 2, 8000)
        lines.append(f"{i}.wav,{speaker},line {i},{named},{split}")
    (manifest := tmp_path / "home.csv").write_text("\n".join(lines))
    env = make_home_env(recordings=manifest, naming_scale=2.0)
    assert env.objects == ("ball", "book", "cup") and env.observation_space["attended"].shape == (400, 2)
    rows = collect_utterances(range(100), recordings=manifest, naming_scale=2.0)
    assert rows.groupby("text").duration_s.max().to_dict() == {f"line {i}": (5 + i) / 10 for i in range(4)}
    expected = compute_expected_namings(range(100), 225, 2)[list(env.objects)].to_dict()
    assert select_child_namings(rows).named.value_counts().to_dict() == pytest.approx(expected, rel=0.2)
    assert rows.duration_s.sum() / 3600 / 100 == pytest.approx(env.settings.speech_hours(50), rel=0.1)

    soundfile.write(tmp_path / "5.wav", np.sin(np.arange(8000)) / 2, 8000)
    manifest.write_text("\n".join([*lines, "5.wav,b,hello,,"]))
    with_non_naming = collect_utterances(range(3), recordings=manifest, sample=0.1)
    assert with_non_naming.duration_s.sum() / 3600 / 3 == pytest.approx(0.29, rel=0.02)
