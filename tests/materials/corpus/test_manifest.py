import csv
import shutil

import numpy as np
import pytest
import soundfile

from infantsim.lab.leakage.held_out import validate_no_overlap
from infantsim.materials.corpus.manifest import read_manifest
from infantsim.settings import InputError


def make_tone(rate_hz=16_000, frequency_hz=440):
    """Return 2 s of audio with a tone from 0.5 to 1.5 s."""
    times_s = np.arange(2 * rate_hz) / rate_hz
    return 0.5 * np.sin(2 * np.pi * frequency_hz * times_s) * (abs(times_s - 1) < 0.5)


@pytest.fixture
def manifest_loader(tmp_path):
    """A function that writes and loads manifest text in a directory that contains a.wav and b.wav."""
    soundfile.write(tmp_path / "a.wav", make_tone(), 16_000)
    soundfile.write(tmp_path / "b.wav", make_tone(frequency_hz=600), 16_000)

    def load_text(text, name="manifest.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_manifest(tmp_path / name)

    return load_text


@pytest.mark.parametrize(
    ("name", "subtype", "rate_hz", "channels"),
    [
        ("x.wav", "PCM_U8", 8000, 1),
        ("x.wav", "FLOAT", 11_025, 2),
        ("x.WAV", "PCM_24", 96_000, 6),
        ("x.flac", "PCM_16", 44_100, 2),
        ("x.aiff", "PCM_16", 22_050, 1),
        ("x.ogg", "VORBIS", 48_000, 2),
        ("x.mp3", "MPEG_LAYER_III", 44_100, 2),
    ],
)
def test_clip_preserves_pitch_and_timing_across_audio_formats(
    tmp_path, manifest_loader, name, subtype, rate_hz, channels
):
    samples = np.zeros((2 * rate_hz, channels))
    samples[:, -1] = make_tone(rate_hz) + 0.1
    soundfile.write(tmp_path / name, samples, rate_hz, subtype)
    audio = manifest_loader(f"file,speaker,start_s,end_s\n{name},ann,0.25,1.75\n").load_clips().audio(0)
    assert len(audio) == pytest.approx(24_000, abs=1)
    assert np.corrcoef(audio[:23_999], make_tone()[4000:27_999])[0, 1] > 0.99
    assert (audio.mean(), audio.std()) == pytest.approx((0, 1), abs=0.01)


def test_manifest_parses_labels_and_splits(manifest_loader):
    manifest = manifest_loader(
        "file,speaker,text,object,attended,split\na.wav,ann,a  dog and cat,dog; cat,,Train\n"
        "b.wav,bo,ball,ball,cup,test\n"
    )
    first, second = manifest.utterances
    assert (first.text, first.objects, first.attended) == ("a dog and cat", ("dog", "cat"), ())
    assert (second.attended, second.start_s, second.end_s) == (("cup",), 0, 2)
    assert manifest.objects == ("ball", "cat", "dog")
    assert (manifest.select_training_split().utterances, manifest.select_test_split().utterances) == (
        (first,),
        (second,),
    )
    assert manifest_loader("file,speaker\na.wav,ann\n").utterances[0].attended is None


def test_word_and_phone_intervals_are_relative_to_utterance(manifest_loader):
    manifest = manifest_loader(
        "file,speaker,tier,text,object,start_s,end_s\n"
        "a.wav,ann,word,ball,ball,1,1.5\na.wav,ann,utterance,,,0.25,1.75\n"
        "a.wav,ann,word,a,,0.5,1\na.wav,ann,phone,b,,1,1.1\n"
    )
    (utterance,) = manifest.utterances
    assert (utterance.text, utterance.objects) == ("a ball", ("ball",))
    assert manifest.load_clips().words(0) == ((4000, 12_000, "a"), (12_000, 20_000, "ball"))
    assert manifest.load_clips().phones(0) == ((12_000, 13_600, "b"),)


def test_long_pause_splits_words_into_utterances(tmp_path, manifest_loader):
    soundfile.write(tmp_path / "long.wav", np.tile(make_tone(), 3), 16_000)
    manifest = manifest_loader(
        "file,speaker,tier,text,start_s,end_s\n"
        "long.wav,ann,word,my,0.5,1.5\nlong.wav,ann,word,cup,2.5,3\nlong.wav,ann,word,no,4.5,5\n"
    )
    assert [(utterance.text, utterance.start_s, utterance.end_s) for utterance in manifest.utterances] == [
        ("my cup", 0.5, 3),
        ("no", 4.5, 5),
    ]


def test_file_lookup_accepts_backslashes_and_decomposed_accents(tmp_path, manifest_loader):
    (tmp_path / "données" / "sub").mkdir(parents=True)
    shutil.copy(tmp_path / "a.wav", tmp_path / "données" / "sub" / "be\u0301be\u0301.wav")
    assert manifest_loader("file,speaker\nsub\\bébé.wav,ann\n", "données/m.csv").load_clips().lengths == [
        32_000
    ]


def test_digest_depends_on_audio_and_labels_but_not_file_names(tmp_path, manifest_loader):
    text = "file,speaker,object\na.wav,ann,ball\n"
    original = manifest_loader(text)
    shutil.copy(tmp_path / "a.wav", tmp_path / "moved.wav")
    assert manifest_loader(text.replace("a.wav", "moved.wav")).digest == original.digest
    assert manifest_loader(text.replace("ball", "cup")).digest != original.digest
    soundfile.write(tmp_path / "a.wav", make_tone()[:20_000], 16_000)
    assert manifest_loader(text).load_clips().lengths == [20_000]


@pytest.mark.parametrize(
    ("columns", "rows", "message"),
    [
        ("", "c.wav,ann", r"line 2: .*c\.wav does not exist"),
        ("", "a.wav,", "speaker is empty"),
        ("", "a.wav,ann\na.wav,ann", "line 3: line 2 already lists"),
        (",object", "a.wav,ann,NULL", "may denote a missing value"),
        (",object", 'a.wav,ann,"dog, cat"', "Separate objects with ;"),
        (",split", "a.wav,ann,tests", "Did you mean test"),
        (",start_s,end_s", "a.wav,ann,500,1500", "in seconds"),
        (",start_s,end_s", "a.wav,ann,1,0.5", "not a duration"),
        (",start_s,end_s", "a.wav,ann,1,1.01", "cannot be one utterance"),
        (",start_s,end_s", "a.wav,ann,0,0.4", "line 2: .* is silent from 0 to 0.4 s"),
        (",tier,text,start_s,end_s", "a.wav,ann,word,,0,1", "requires a label"),
        (",tier,text,start_s,end_s", "a.wav,ann,,,0,1\na.wav,ann,word,x,0.9,1.2", "not inside any utterance"),
    ],
)
def test_invalid_row_raises_input_error(manifest_loader, columns, rows, message):
    with pytest.raises(InputError, match=message):
        manifest_loader(f"file,speaker{columns}\n{rows}\n")


def test_invalid_audio_error_names_file_and_line(tmp_path, manifest_loader):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "video.m4a").write_bytes(b"\0\0\0 ftypM4A " * 20)
    (tmp_path / "bare.raw").write_bytes(bytes(range(256)))
    soundfile.write(tmp_path / "no_samples.wav", [], 16_000)
    soundfile.write(tmp_path / "nan.wav", make_tone() * np.nan, 16_000, "FLOAT")
    soundfile.write(tmp_path / "day.wav", np.tile([0.5, -0.5], 601 * 50), 100)
    for name in ("cut.flac", "cut.wav"):
        soundfile.write(tmp_path / name, make_tone(), 16_000)
        data = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(data[: len(data) // 2])
    for name, cause in {
        "empty.wav": "the file is empty",
        "video.m4a": "Export it as WAV or FLAC",
        "bare.raw": "no header",
        "no_samples.wav": "no samples",
        "nan.wav": "not finite",
        "day.wav": "cannot be one utterance",
        "cut.flac": "cannot be read as audio",
        "cut.wav": "the file is truncated",
    }.items():
        with pytest.raises(InputError, match=f"line 2: .*{name}.*{cause}"):
            manifest_loader(f"file,speaker\n{name},ann\n")


def test_wav_with_placeholder_size_is_read_completely(tmp_path, manifest_loader):
    data = bytearray((tmp_path / "a.wav").read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    (tmp_path / "piped.wav").write_bytes(data)
    assert manifest_loader("file,speaker\npiped.wav,ann\n").load_clips().lengths == [32_000]


def test_overlap_check_detects_copies_and_excerpts(tmp_path, manifest_loader):
    header = "file,speaker,start_s,end_s\n"
    training = manifest_loader(header + "a.wav,ann,0.5,1\n", "heard.csv")
    samples, _ = soundfile.read(tmp_path / "a.wav", dtype="int16")
    soundfile.write(tmp_path / "copy.flac", samples, 16_000)
    soundfile.write(tmp_path / "excerpt.wav", samples[8000:16_000], 16_000)
    for row in ("a.wav,bo,0.9,1.5", "copy.flac,bo,,", "excerpt.wav,bo,,"):
        with pytest.raises(InputError, match=r"line 3: .* also heard in training, as line 2 of .*heard\.csv"):
            validate_no_overlap(training, manifest_loader(f"{header}b.wav,bo,0.5,1\n{row}\n"))
    validate_no_overlap(training, manifest_loader(header + "a.wav,ann,1,1.25\nb.wav,ann,0.5,1\n"))


def test_fsdd_splits_load_without_overlap(reference_data):
    train, test = (read_manifest(reference_data / "fsdd" / name) for name in ("train.csv", "test.csv"))
    validate_no_overlap(train, test)
    assert (len(train.utterances), len(test.utterances), len(test.objects)) == (900, 200, 10)
    assert test.load_clips().lengths.tolist() == [
        2 * soundfile.info(utterance.file).frames for utterance in test.utterances
    ]


def test_arctic_alignments_attach_to_utterances(reference_data, manifest_loader):
    directory = reference_data / "aligned_arctic"
    with (directory / "alignments.csv").open(encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    lines = [",".join([f'"{directory}/audio/{name}.flac"', *cells]) for name, *cells in rows]
    manifest = manifest_loader("\n".join(["file,speaker,tier,start_s,end_s,text", *lines]))
    assert len(manifest.utterances) == 310
    assert sum(len(utterance.parts) for utterance in manifest.utterances) == len(rows)
    assert manifest.load_clips().words(0)[0] == (0, 6560, "author")
