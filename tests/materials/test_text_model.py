"""`infantsim train-text-model` and `environment.text_model`, on a corpus whose statistics are known."""

import gzip
import lzma
import math
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from infantsim.cli.main import main
from infantsim.environments.home.settings import HomeSettings
from infantsim.materials.corpus.transcripts import read_transcripts
from infantsim.materials.language import load_language, split_words
from infantsim.materials.text_model.corpus import encode_corpus
from infantsim.materials.text_model.model import load_text_model
from infantsim.materials.text_model.sampler import TextSampler
from infantsim.settings import InputError
from support.corpus_files import write_text
from support.home_env import collect_utterances, make_home_env
from support.marks import mark_slow
from support.text_corpus import NOUNS, format_text_corpus

HEADER = "corpus,age_months,speaker,type,text\n"
HOME = {"objects": ["ball", "book", "cup", "giraffe"], "snr_db": math.inf, "rt60_s": 0.0, "sample": 0.006}
HOME |= {"naming_rates": "uniform", "naming_scale": 50.0, "naming_repeat": 0.0, "child_directed_share": 1.0}


def invoke_training(path, directory, *options):
    return CliRunner().invoke(main, ["train-text-model", str(path), "--out", str(directory), *options])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The corpus's path, the model's directory and the command's output."""
    path = tmp_path_factory.mktemp("text_model") / "corpus.csv.xz"
    path.write_bytes(lzma.compress(format_text_corpus().encode()))
    result = invoke_training(path, path.parent / "model", "--epochs", "4", "--hold-out", "c")
    assert result.exit_code == 0, result.output
    return path, path.parent / "model", result.output


def test_length_question_share_and_words_follow_age(trained):
    sampler = TextSampler(load_text_model(trained[1]))
    for age_months, word_count, question_share, word, other_word in [
        (6, 3, 0.2, "wee", "huge"),
        (42, 5, 0.6, "huge", "wee"),
    ]:
        texts = sampler.sample_texts(np.random.default_rng(0), age_months, 400)
        words = [word for text in texts for word in split_words(text)]
        assert len(words) / len(texts) == pytest.approx(word_count, abs=0.1)
        assert np.mean([text.endswith("?") for text in texts]) == pytest.approx(question_share, abs=0.1)
        assert words.count(word) > 10 * words.count(other_word)


def test_command_compares_with_held_out_corpus(trained):
    assert "Trained on 1,600 utterances" in trained[2] and "held-out corpora" in trained[2]
    rows = [line.split() for line in trained[2].splitlines() if line.startswith(("0 to 12", "36 to 48"))]
    assert [(row[3], row[5]) for row in rows] == [("1", "(3.00)"), ("1", "(5.00)")]
    assert [float(row[4]) for row in rows] == pytest.approx([3, 5], abs=0.15)


def test_sampling_leaves_global_generator_unchanged_and_copies_no_more_than_corpora_share(trained):
    state, lines = torch.get_rng_state(), read_transcripts(trained[0]).lines
    texts = TextSampler(load_text_model(trained[1])).sample_texts(np.random.default_rng(0), 42, 400)
    assert torch.equal(state, torch.get_rng_state())
    training = {line.text.lower()[:-1] for line in lines if line.corpus != "c"}
    held_out = [line.text for line in lines if line.corpus == "c" and line.age_months == 42]
    generated_share, real_share = (
        np.mean([t.lower()[:-1] in training for t in x]) for x in (texts, held_out)
    )
    assert generated_share <= real_share < 0.5


@pytest.mark.parametrize("bank_hours", [math.inf, *mark_slow(0.1)])
def test_home_keeps_naming_counts_and_labels(trained, bank_hours):
    rows = collect_utterances([300], **HOME, bank_hours=bank_hours, text_model=trained[1])
    expected = collect_utterances([300], **HOME, bank_hours=math.inf).query("register == 'child'")
    rows = rows.query("register == 'child'")
    assert rows.named.value_counts().drop("").to_dict() == expected.named.value_counts().drop("").to_dict()
    language = load_language("en")
    assert [";".join(named) for named in language.find_namings(rows.text, HOME["objects"])] == list(
        rows.named
    )
    assert not any(language.detect_test_sentences(rows.text[rows.text.str.contains("wee")], HOME["objects"]))
    assert rows.text[rows.named.isin(NOUNS)].str.contains("wee").mean() > 0.5
    assert "giraffe" in set(rows.named)  # which is not in the model's vocabulary
    assert rows.text[rows.named == ""].str.contains("|".join(NOUNS[3:])).mean() > 0.5


def test_fingerprint_depends_on_contents_and_damage_is_rejected(trained, tmp_path):
    def compute_identity(directory):
        return HomeSettings.from_table({"text_model": directory}).identity()

    shutil.copytree(trained[1], tmp_path / "copy")
    assert compute_identity(tmp_path / "copy") == compute_identity(trained[1])
    assert invoke_training(trained[0], tmp_path / "copy", "--epochs", "0.01").exit_code == 0
    assert compute_identity(tmp_path / "copy") != compute_identity(trained[1])
    (tmp_path / "copy" / "text_model.npz").write_bytes(b"truncated")
    with pytest.raises(InputError, match="damaged or edited"):
        make_home_env(text_model=tmp_path / "copy")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"languages": "fr"}, "trained with --language en"),
        ({"keywords": 2}, "keywords has no effect with text_model"),
    ],
)
def test_incompatible_settings_are_rejected(trained, settings, message):
    with pytest.raises(InputError, match=message):
        make_home_env(text_model=trained[1], **settings)


def test_command_rejects_bad_input_and_keeps_user_files(trained, tmp_path):
    path = write_text(tmp_path / "text_model.json", "mine")
    assert "did not write" in invoke_training(trained[0], tmp_path).output and path.read_text() == "mine"
    assert "no corpus d" in invoke_training(trained[0], tmp_path / "out", "--hold-out", "d").output
    assert "at least 100" in invoke_training(write_text(tmp_path / "a.txt", "Hi."), tmp_path / "out").output
    unsegmented = write_text(tmp_path / "b.txt", "你看这个球。\n" * 100)
    assert "Separate the words" in invoke_training(unsegmented, tmp_path / "out").output
    assert not (tmp_path / "out").exists()


def test_outline_has_repetitions_and_vocabulary_has_no_names(tmp_path):
    texts = ["hi NAME", "hi NAME", "go Rover", "see Mommy"] * 13
    rows = [
        f"{corpus},9,mother,,{text.replace('Rover', corpus.upper())}\n" for corpus in "xy" for text in texts
    ]
    corpus = encode_corpus(read_transcripts(write_text(tmp_path / "a.csv", HEADER + "".join(rows))).lines)
    assert sorted(filter(None, corpus.words)) == ["Mommy", "go", "hi", "see"]
    assert corpus.outline.lags[:6].tolist() == [0, 1, 0, 0, 3, 1]
    assert corpus.outline.is_novel[:4].tolist() == [False, False, True, False]


def test_compressed_table_gives_same_lines_as_plain_table(tmp_path):
    text = HEADER + "a,9,mother,Question,is it Big_Bird\na,9,CHI,,no\nb,10.5,FAT,,really?\n"
    (path := tmp_path / "a.CSV.gz").write_bytes(gzip.compress(text.encode()))
    assert [
        (line.text, line.role, line.age_months, line.corpus) for line in read_transcripts(path).lines
    ] == [
        ("is it Big Bird?", "mother", 9, "a"),
        ("really?", "father", 10.5, "b"),
    ]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot be decompressed"):
        read_transcripts(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age,text\n2,hello\n", "the unit of age is unknown"),
        ("age_months,text\n-2,hello\n", "line 2: age_months is -2"),
        ("register,text\nloud,hello\n", "line 2: register is 'loud'"),
        ("file,text\na.wav,hello\n", "not a transcript"),
    ],
)
def test_ambiguous_tables_are_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_transcripts(write_text(tmp_path / "a.csv", text))
