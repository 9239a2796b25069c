"""User-supplied transcripts, noise, impulse responses, images and captions in the home environment."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from PIL import Image
from pyroomacoustics.experimental import measure_rt60

from infantsim import InputError
from infantsim.environments.home.settings import HomeSettings
from infantsim.materials.pictures.dataset_reader import read_image_dataset
from support.home_env import collect_day, collect_utterances, explode_namings, make_home_env
from support.probe_helpers import make_probe
from support.stub_learners import make_stub_learner, run_probe

SHORT_NOISELESS_DAY = {"snr_db": np.inf, "sample": 0.001}
COLORS = {"ball": (250, 0, 0), "book": (0, 250, 0), "teddy bear": (0, 0, 250)}


def format_chat(age, *lines):
    header = ["@UTF8", "@Begin", "@Languages:\teng", "@Participants:\tCHI Target_Child, MOT Mother"]
    header += [f"@ID:\teng|test|CHI|{age}||||Target_Child|||", "@ID:\teng|test|MOT|||||Mother|||"]
    return "\n".join([*header, *(f"*{line[:3]}:\t{line[4:]}" for line in lines), "@End", ""])


def render_short_day(**settings):
    return collect_day(make_home_env(**SHORT_NOISELESS_DAY, **settings))[0]["audio"][:190_000]


def write_image(path, color, index):
    """Write a uniform image. Its largest channel encodes the object, and the other channels encode `index`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (90, 60), tuple(level or index for level in color)).save(path)


def get_span_pixels(observations):
    """Return the centre pixel of the image at the start of each attention span."""
    starts = np.flatnonzero(np.diff(observations["attended"][:, 0], prepend=0) == 1)
    return observations["image"][starts // 400, 32, 32]


def test_transcript_texts_match_infant_age_and_exclude_child_speech(tmp_path):
    younger = "MOT look at <the balls> [!] !", "CHI ba .", "MOT it rolls [=! laughs] .", "MOT hello ."
    older = "MOT put the book on the ball .", "MOT eat your sweet potato .", "MOT why not ?"
    (tmp_path / "young.cha").write_text(format_chat("0;06.00", *younger))
    (tmp_path / "old.cha").write_text(format_chat("2;00.00", *older))
    assert set(make_home_env(transcripts=tmp_path).objects) == {"ball", "book", "sweet potato"}

    def collect_texts(day):
        rows = collect_utterances(range(day, day + 20), transcripts=tmp_path, sample=0.01, naming_scale=8.0)
        assert rows.duration_s.sum() / 20 == pytest.approx(2.9 * 36, rel=0.05)
        return set(zip(rows.text.str.lower(), rows.named, strict=True))

    assert collect_texts(150) == {("look at the balls!", "ball"), ("it rolls.", ""), ("hello.", "")}
    assert collect_texts(700) == {
        ("put the book on the ball.", "book;ball"),
        ("eat your sweet potato.", "sweet potato"),
        ("why not?", ""),
    }
    with pytest.raises(InputError, match="no child-directed utterance names cup"):
        make_home_env(transcripts=tmp_path, objects=["ball", "cup"])


def test_transcript_language_mismatch_is_rejected(tmp_path):
    (tmp_path / "talk.cha").write_text(format_chat("0;06.00", "MOT regarde le livre !").replace("eng", "fra"))
    with pytest.raises(InputError, match=r"\bfra\b.*\ben\b.*languages"):
        make_home_env(transcripts=tmp_path)
    assert make_home_env(transcripts=tmp_path, languages="fr").objects == ("book",)


def test_transcript_without_object_nouns_has_no_attention(tmp_path):
    (tmp_path / "talk.txt").write_text("Hello there.\nHow are you?\n")
    observations, rows = collect_day(make_home_env(transcripts=tmp_path / "talk.txt", sample=0.002))
    assert set(rows.text) == {"Hello there.", "How are you?"} and not observations["attended"].any()


def test_recorded_noise_and_measured_rooms_match_snr_db(reference_data):
    env = make_home_env(
        noise=reference_data / "household_noise", impulse_responses=reference_data / "room_ir", sample=0.05
    )
    excerpts = list(env.excerpts(1, 0))
    speech = np.concatenate([excerpt.speech for excerpt in excerpts])
    noise = np.concatenate([excerpt.noise for excerpt in excerpts])
    rows = [record.row for excerpt in excerpts for record in excerpt.said]
    spans = [
        slice(round(r["onset_s"] * 16_000), round((r["onset_s"] + r["duration_s"]) * 16_000)) for r in rows
    ]
    snrs_db = [10 * np.log10(np.sum(speech[span] ** 2) / np.sum(noise[span] ** 2)) for span in spans]
    assert np.mean(snrs_db) == pytest.approx(5, abs=0.2) and np.std(snrs_db) < 10
    assert [row["text"] for row in rows] == collect_utterances([0], sample=0.05).text.tolist()
    responses = [response for seed in (1, 2) for response in env.responses(seed).values()]
    rt60s_s = {round(measure_rt60(response, 16_000, 20), 2) for response in responses}
    assert sorted(rt60s_s) == pytest.approx([0.27, 0.31], abs=0.04)


def test_editing_noise_file_changes_audio_and_fingerprint(tmp_path):
    fingerprints = []
    for hz in (500, 2000):
        tone = np.sin(2 * np.pi * hz * np.arange(44_100) / 44_100) / 2
        soundfile.write(tmp_path / "hum.wav", np.pad(tone, (0, 200_000)), 44_100)
        env = make_home_env(noise=tmp_path, sample=0.001)
        noise = next(env.excerpts(1, 0)).noise
        assert np.argmax(np.abs(np.fft.rfft(noise))) / 4 == pytest.approx(hz, abs=3)
        fingerprints.append(env.settings.identity())
    assert fingerprints[0] != fingerprints[1]


def test_impulse_response_delay_is_trimmed(tmp_path):
    delayed = np.zeros((48_000, 2))
    delayed[9600, 0], delayed[9630, 1] = 0.5, 0.5
    soundfile.write(tmp_path / "far.wav", delayed, 48_000)
    dry, measured = render_short_day(rt60_s=0.0), render_short_day(impulse_responses=tmp_path)
    assert np.corrcoef(dry, measured)[0, 1] > 0.97


def test_unit_impulse_response_equals_anechoic_room(tmp_path):
    soundfile.write(tmp_path / "unit.wav", [0.0], 16_000)
    with pytest.raises(InputError, match=r"unit\.wav.* silent"):
        make_home_env(impulse_responses=tmp_path)
    soundfile.write(tmp_path / "unit.wav", [0.5], 16_000)
    dry, measured = render_short_day(rt60_s=0.0), render_short_day(impulse_responses=tmp_path)
    np.testing.assert_allclose(measured, dry, atol=0.01 * abs(dry).max())


@pytest.mark.parametrize("key", ["noise", "impulse_responses"])
@pytest.mark.parametrize("defect", ["silent", "empty", "corrupt", "missing"])
def test_invalid_audio_file_is_rejected_at_construction(tmp_path, key, defect):
    (tmp_path / "notes.txt").write_text("not audio")
    if defect == "silent":
        soundfile.write(tmp_path / "bad.wav", np.zeros(8000), 8000)
    elif defect != "missing":
        (tmp_path / "bad.wav").write_bytes(b"" if defect == "empty" else b"RIFF, and no more")
    with pytest.raises(InputError, match="no audio files" if defect == "missing" else r"bad\.wav"):
        make_home_env(**{key: tmp_path})


@pytest.fixture
def image_directory(tmp_path):
    for name, color in COLORS.items():
        for index in range(10):
            write_image(tmp_path / name.title().replace(" ", "_") / f"{index}.PNG", color, index + 1)
    (tmp_path / "Ball" / "._0.PNG").write_bytes(b"macOS resource fork")
    return tmp_path


def test_training_images_match_labels_and_exclude_probe_images(image_directory):
    settings = {"naming_rates": "uniform", "sample": 0.1, "naming_scale": 30.0, "snr_db": np.inf}
    env = make_home_env(images=image_directory, rt60_s=0.0, **settings)
    assert set(env.objects) == set(COLORS)
    observations, rows = collect_day(env)
    shown = [list(COLORS)[i] for i in get_span_pixels(observations).argmax(axis=1)]
    assert shown == rows.query("attended != ''").attended.tolist()

    test_pixels = set()

    def record_images(clip, images):
        test_pixels.update(map(tuple, images[:, 32, 32]))
        return np.arange(len(images)) + len(clip.observation["audio"]) / 1000

    probe = make_probe("word_recognition", env.settings.upbringing())
    run_probe(probe, make_stub_learner(match_pictures=record_images))
    training_pixels = set(map(tuple, observations["image"][:, 32, 32]))
    assert (len(training_pixels), len(test_pixels), training_pixels & test_pixels) == (24, 6, set())


def test_editing_image_changes_fingerprint(image_directory):
    settings = make_home_env(images=image_directory, naming_rates="uniform").settings
    fingerprint = settings.identity()
    write_image(image_directory / "Book" / "3.PNG", COLORS["book"], 77)
    assert settings.identity() != fingerprint


def test_duplicate_or_corrupt_image_is_rejected(image_directory):
    shutil.copy(image_directory / "Book" / "3.PNG", image_directory / "Ball" / "copy.png")
    with pytest.raises(InputError, match=r"(?=.*copy\.png)(?=.*3\.PNG)"):
        make_home_env(images=image_directory, naming_rates="uniform")
    (image_directory / "Ball" / "copy.png").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"copy\.png cannot be"):
        make_home_env(images=image_directory, naming_rates="uniform")


def test_image_dataset_split_is_preserved(reference_data):
    dataset = read_image_dataset(reference_data / "images_grocery")
    assert (len(dataset.records), len(dataset.training_indices), len(dataset.test_indices)) == (540, 18, 18)
    assert all(record.held_out == record.path.name.startswith("test_") for record in dataset.records)
    assert len(make_home_env(images=reference_data / "images_grocery", naming_rates="uniform").objects) == 18


@pytest.mark.parametrize("is_spoken", [False, True])
def test_caption_is_paired_with_described_image(tmp_path, is_spoken):
    images, instances, written, spoken = [], [], [], []
    for i in range(60):
        name, file_name = list(COLORS)[i % 3], f"{i}.png"
        write_image(tmp_path / "val2017" / file_name, COLORS[name], i + 1)
        images.append({"id": i, "file_name": file_name})
        instances.append({"image_id": i, "category_id": i % 3, "bbox": [5, 5, 40, 30]})
        text = f"A {name} and {i + 1}."
        written += [{"image_id": i, "caption": text}, {"image_id": i, "caption": "A ball on a book."}]
        soundfile.write(tmp_path / f"{i}.wav", np.sin(np.arange(4000) * (i + 1) / 30) / 2, 8000)
        caption = {"text": text, "speaker": "a", "wav": f"{i}.wav"}
        spoken.append({"image": f"val2017/{file_name}", "captions": [caption]})
    categories = [{"id": i, "name": name} for i, name in enumerate(COLORS)]
    (tmp_path / "annotations").mkdir()
    instances_path = tmp_path / "annotations" / "instances_val2017.json"
    instances_path.write_text(
        json.dumps({"images": images, "categories": categories, "annotations": instances})
    )
    (tmp_path / "captions.json").write_text(
        json.dumps({"data": spoken} if is_spoken else {"images": images, "annotations": written})
    )
    settings = {"images": instances_path, "captions": tmp_path / "captions.json", "naming_rates": "uniform"}
    observations, rows = collect_day(make_home_env(**settings, sample=0.1, naming_scale=8.0, attention=1.0))
    indices = rows.text.str.extract(r"(\d+)")[0].astype(int)
    assert get_span_pixels(observations).min(axis=1).tolist() == indices.tolist()
    assert len(explode_namings(rows)) > 15
    records = read_image_dataset(instances_path).records
    held_out = {int(record.path.stem) + 1 for record in records if record.held_out}
    assert held_out and not held_out & set(indices)
    assert (set(rows.speaker) == {"a"}) == is_spoken
    with pytest.raises(InputError, match=r"is not a COCO.* instances"):
        HomeSettings.from_table(settings | {"images": tmp_path / "captions.json"}).upbringing()
