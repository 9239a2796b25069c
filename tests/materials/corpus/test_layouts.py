"""Directory layouts of public corpora and tools, and directories that annotate a recording twice."""

import pytest
from click.testing import CliRunner

from infantsim.cli.corpus_summary import summarize_corpus
from infantsim.cli.main import main
from infantsim.environments.recordings.settings import RecordingsSettings
from infantsim.materials.corpus.manifest import read_manifest
from infantsim.settings import InputError
from support.corpus_files import format_rttm, format_textgrid, write_elan, write_noise, write_text

VTC_SEGMENTS = [(1, 2, "FEM"), (4, 1, "KCHI"), (6, 1, "MAL"), (8, 1, "CHI")]
VTC_SEGMENTS += [(onset_s - 0.25, duration_s + 0.5, "SPEECH") for onset_s, duration_s, _ in VTC_SEGMENTS]
KALDI_FILES = {
    "wav.scp": "rec audio/rec.flac\n",
    "segments": "u1 rec 0.5 2.0\nu2 rec 9 -1\n",
    "text": "u1 see the ball\nu2\n",
    "utt2spk": "u1 ann\nu2 bo\n",
    "spk2gender": "ann f\nbo m\n",
}
PROJECT_FILES = {
    "metadata/children.csv": "experiment,child_id,child_dob\nlab,c1,2020-01-01\n",
    "metadata/recordings.csv": "experiment,child_id,date_iso,start_time,recording_filename,discard\n"
    "lab,c1,2020-07-09,09:00,day.wav,0\nlab,c1,2020-08-01,09:00,bad.wav,1\n",
    "annotations/vtc/raw/day.rttm": format_rttm(*VTC_SEGMENTS),
    "annotations/vtc/raw/bad.rttm": format_rttm((1, 1, "FEM"), name="bad"),
}
IMPORTED_FILES = {
    "metadata/annotations.csv": "set,recording_filename,range_onset,range_offset,annotation_filename,error\n"
    "eaf,day.wav,0,5000,day_0_5000.csv,\nvtc,day.wav,0,10000,day_0_10000.csv,\n"
    "vtc,bad.wav,0,10000,bad_0_10000.csv,\nalice,day.wav,0,10000,day_0_10000.csv,\n",
    "annotations/eaf/converted/day_0_5000.csv": "segment_onset,segment_offset,speaker_id,speaker_type,addressee,"
    "transcription\n1100,2900,FA1,FEM,T,hello &=laughs.\n3000,3500,FA1,FEM,C,stop\n4000,5000,CHI,CHI,NA,ba\n",
    "annotations/vtc/converted/day_0_10000.csv": "segment_onset,segment_offset,speaker_type\n"
    "1000,3000,FEM\n900,3100,NA\n4000,5000,CHI\n8000,9000,OCH\n",
    "annotations/vtc/converted/bad_0_10000.csv": "segment_onset,segment_offset,speaker_type\n1000,2000,FEM\n",
    "annotations/alice/converted/day_0_10000.csv": "segment_onset,segment_offset,words\n1000,3000,4.2\n",
}


def write_files(directory, texts_by_name):
    for name, text in texts_by_name.items():
        write_text(directory / name, text)
    return directory


def read_fields(path, *extra_fields):
    names = ("speaker", "start_s", "end_s", *extra_fields)
    utterances = read_manifest(path).utterances
    return [tuple(getattr(entry, name, entry.row.get_cell(name)) for name in names) for entry in utterances]


def list_skipped_names(path):
    return {name for names in read_manifest(path).skipped_files.names_by_reason.values() for name in names}


@pytest.fixture
def directory(tmp_path):
    write_noise(tmp_path / "day.wav")
    return tmp_path


def test_voice_type_classifier_directory_counts_speech_once(directory):
    labels = {label for _, _, label in VTC_SEGMENTS}
    for label in labels:
        segments = [segment for segment in VTC_SEGMENTS if segment[2] == label]
        write_text(directory / f"{label}.rttm", format_rttm(*segments))
    expected = [("FEM", 1, 3), ("MAL", 6, 7), ("CHI", 8, 9)]
    assert sorted(read_fields(directory)) == sorted(expected)
    assert read_fields(directory / "CHI.rttm") == expected[2:]
    write_text(directory / "all.rttm", format_rttm(*VTC_SEGMENTS))
    assert read_fields(directory) == expected
    assert list_skipped_names(directory) == {f"{label}.rttm" for label in labels}


@pytest.mark.parametrize(
    "segments", [[(1.1, 2, "FEM"), (6, 1.2, "MAL")], [(1.1, 2, "FA1")], [(3, 1, "FEM"), (5, 1, "MAL")]]
)
def test_second_annotation_of_same_period_is_rejected(directory, segments):
    write_text(directory / "ann" / "day.rttm", format_rttm((1, 2, "FEM"), (6, 1, "FEM")))
    write_text(directory / "bo" / "day.rttm", format_rttm(*segments))
    with pytest.raises(InputError, match=r"also annotates .*day\.wav"):
        read_manifest(directory)


def test_two_formats_are_not_added_up_without_audio(tmp_path):
    write_text(tmp_path / "vtc" / "day.rttm", format_rttm((1, 2, "FEM")))
    write_text(tmp_path / "praat" / "day.TextGrid", format_textgrid({"Ann": [(1, 3, "hi")]}))
    with pytest.raises(InputError, match="also annotates"):
        summarize_corpus(tmp_path, None)


def test_annotations_of_different_periods_are_combined(directory):
    write_elan(directory / "clip_1.eaf", {"FA1": [(1000, 2000, "a.")]})
    write_elan(directory / "clip_2.eaf", {"FA1": [(5000, 6000, "b.")]})
    assert read_fields(directory) == [("FA1", 1, 2), ("FA1", 5, 6)]


def test_every_skipped_file_is_listed(directory):
    names = ["notes.docx", "old/table.csv", "day.its", *(f"misc_{index}.bin" for index in range(20))]
    write_files(
        directory, dict.fromkeys([*names, *(f"photos/{index}.jpg" for index in range(5))], "a,b\n1,2\n")
    )
    write_text(directory / "day.rttm", format_rttm((1, 1, "FEM")))
    write_noise(directory / "other.wav", 1)
    expected = {*names, "other.wav", "photos/ (5 files)"}
    assert list_skipped_names(directory) == expected
    summary = summarize_corpus(directory, None)
    assert all(name in summary for name in expected)
    notes = RecordingsSettings.from_table({"recordings": str(directory)}).simplifications()
    assert any(note.startswith("Skipped 29 files of the corpus (") for note in notes)


@pytest.mark.parametrize("convert_case", [str.lower, str.upper])
def test_timit_layout_provides_text_words_phones_and_splits(tmp_path, convert_case):
    labels = {
        "txt": "0 8000 A red ball.\n",
        "wrd": "800 1600 a\n1600 4000 red\n4000 7200 ball\n",
        "phn": "0 800 h#\n800 1600 ax\n1600 4000 r\n4000 4400 pau\n4400 7200 b\n7200 8000 h#\n",
    }
    for seed, stem in enumerate(["test/dr1/bo/sa1", "train/dr1/ann/sa1"]):
        write_noise(tmp_path / convert_case(f"{stem}.wav"), 1, seed, 8000)
        write_files(tmp_path, {convert_case(f"{stem}.{suffix}"): text for suffix, text in labels.items()})
    assert read_fields(tmp_path, "text", "split") == [
        (convert_case("bo"), 0, 1, "A red ball.", "test"),
        (convert_case("ann"), 0, 1, "A red ball.", "train"),
    ]
    clips = read_manifest(tmp_path).load_clips()
    assert clips.words(0) == ((1600, 3200, "a"), (3200, 8000, "red"), (8000, 14_400, "ball"))
    assert [label for _, _, label in clips.phones(0)] == ["ax", "r", "b"]
    assert not list_skipped_names(tmp_path)


@pytest.mark.parametrize("source", ["audio/rec.flac", "flac -c -d -s audio/rec.flac |"])
def test_kaldi_directory_provides_segments_speakers_and_text(tmp_path, source):
    write_noise(tmp_path / "audio" / "rec.flac")
    data = write_files(tmp_path / "data" / "train", KALDI_FILES | {"wav.scp": f"rec {source}\n"})
    expected = [("ann", 0.5, 2, "see the ball", "f"), ("bo", 9, 10, "", "m")]
    assert read_fields(data, "text", "gender") == read_fields(data / "segments", "text", "gender") == expected
    assert read_fields(data.parent, "split")[0] == ("ann", 0.5, 2, "train")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("wav.scp", "rec sox rec.wav -t wav - speed 0.9 |\n", "commands are not run"),
        ("wav.scp", "rec sph2pipe -f wav -p -c 2 rec.sph |\n", "commands are not run"),
        ("segments", "u1 rec 0 1\nu2 other 0 1\n", "line 2: the recording other is not in wav.scp"),
        ("utt2spk", "u1 ann\n", "u2 is not in utt2spk"),
        ("text", "u3 hello\n", "u3 is not in segments"),
    ],
)
def test_inconsistent_kaldi_directory_is_rejected(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_manifest(write_files(tmp_path, KALDI_FILES | {name: text}))


def test_childproject_provides_ages_and_one_annotation_set(tmp_path):
    for name in ("day", "bad"):
        write_noise(tmp_path / "recordings" / "raw" / f"{name}.wav")
    write_noise(tmp_path / "recordings" / "converted" / "day.wav", seed=1)
    write_files(tmp_path, PROJECT_FILES)
    assert read_fields(tmp_path, "age_months", "child") == [
        ("FEM", 1, 3, 6.24, "c1"),
        ("MAL", 6, 7, 6.24, "c1"),
        ("CHI", 8, 9, 6.24, "c1"),
    ]
    write_files(tmp_path, IMPORTED_FILES)
    assert read_fields(tmp_path, "age_months") == [("FEM", 1, 3, 6.24), ("OCH", 8, 9, 6.24)]
    assert list_skipped_names(tmp_path) == {
        "annotations/alice/converted/day_0_10000.csv",
        "annotations/eaf/converted/day_0_5000.csv",
        "annotations/vtc/raw/bad.rttm",
        "annotations/vtc/raw/day.rttm",
        "recordings/converted/day.wav",
    }
    assert read_fields(tmp_path / "annotations" / "eaf", "age_months", "text", "register") == [
        ("FA1", 1.1, 2.9, 6.24, "hello", "child"),
        ("FA1", 3, 3.5, 6.24, "stop", "adult"),
    ]


def test_common_voice_lists_become_splits(tmp_path):
    header, rows = "client_id\tpath\tsentence\n", ['a1\t1.mp3\t"Stop," she said.\n', 'b2\t2.mp3\t"Open\n']
    for seed in (1, 2):
        write_noise(tmp_path / "clips" / f"{seed}.mp3", 1, seed)
    lists = {"train.tsv": rows[0], "test.tsv": rows[1], "validated.tsv": "".join(rows)}
    write_files(tmp_path, {name: header + text for name, text in lists.items()})
    assert read_fields(tmp_path, "text", "split") == [
        ("b2", 0, 1, '"Open', "test"),
        ("a1", 0, 1, '"Stop," she said.', "train"),
    ]
    assert list_skipped_names(tmp_path) == {"validated.tsv"}


def test_output_of_listen_is_a_corpus(directory):
    rows = (
        "day.wav,ann,utterance,a dog,dog,adult,1,3\nday.wav,ann,word,dog,,,2,3\nday.wav,bo,,hi,,child,5,6\n"
    )
    write_text(directory / "m.csv", "file,speaker,tier,text,object,register,start_s,end_s\n" + rows)
    scenario = 'probes = ["abx"]\nenvironment = { id = "recordings", recordings = "m.csv", play = "whole" }'
    arguments = [write_text(directory / "s.toml", scenario), "--age-months", 0, "--minutes", 0.15]
    result = CliRunner().invoke(main, ["listen", *map(str, arguments), "--out", str(directory / "out")])
    assert result.exit_code == 0, result.output
    for name in ("", "utterances.csv", "day.TextGrid", "mix.wav"):
        assert read_fields(path := directory / "out" / name, "text", "objects", "register") == [
            ("ann", 1, 3, "a dog", ("dog",), "adult"),
            ("bo", 5, 6, "hi", (), "child"),
        ]
        assert read_manifest(path).load_clips().words(0) == ((16_000, 32_000, "dog"),)
    assert list_skipped_names(directory / "out") == {"day.png", "noise.wav", "speech.wav"}
