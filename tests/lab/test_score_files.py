"""Scoring of external feature files: accepted formats and rejected input."""

import numpy as np
import pytest

from infantsim.lab.score_files import score_abx, score_lextest
from infantsim.settings import InputError

ITEMS = """\
#file onset offset #phone prev-phone next-phone speaker
one 0.0 0.1 a p k NA
one 0.1 0.2 a p k NA
one 0.2 0.3 é p k NA
two 0.0 0.1 a p k 007
"""


def make_frames(degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=-1)


@pytest.fixture
def items(tmp_path):
    for name, degrees in {"one": [0, 40, 50], "two": [10]}.items():
        np.save(tmp_path / f"{name}.npy", make_frames(degrees))
    (tmp_path / "a.item").write_text(ITEMS, encoding="utf-8")
    return tmp_path / "a.item"


def score_both_modes(items):
    return [score_abx(items, items.parent, 10, speaker) for speaker in ("within", "across")]


EXPECTED_ERRORS = [0.5, 0.0]
"""Each item is one frame. The token at 40 degrees is nearer to B, at 50, than to A, at 0. That at 10 never is."""


@pytest.mark.parametrize(
    "convert_text",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", " \r\n") + "\r\n",
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", ","),
        lambda text: text.replace(" ", ";").replace(".", ","),
        lambda text: text.replace("\none ", "\naudio/one.wav "),
        lambda text: text.replace("0.1", "1e-1").replace("#phone", "Phone"),
    ],
)
def test_score_abx_accepts_item_file_dialects(items, convert_text):
    items.write_bytes(convert_text(ITEMS).encode())
    assert score_both_modes(items) == EXPECTED_ERRORS


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_score_abx_accepts_any_float_dtype_in_subdirectories(items, dtype):
    (items.parent / "deep").mkdir()
    np.save(items.parent / "deep" / "one.npy", 6e4 * np.load(items.parent / "one.npy").astype(dtype)[None])
    (items.parent / "one.npy").unlink()
    assert score_both_modes(items) == EXPECTED_ERRORS


def test_score_abx_accepts_torch_tensors(items):
    import torch

    for name, dtype in (("one", torch.bfloat16), ("two", torch.float16)):
        path = items.parent / f"{name}.npy"
        torch.save(torch.from_numpy(np.load(path)).to(dtype).requires_grad_(), path.with_suffix(".pt"))
        path.unlink()
    assert score_both_modes(items) == EXPECTED_ERRORS
    torch.save({"features": torch.ones(1, 2)}, items.parent / "two.pt")
    with pytest.raises(InputError, match=r"two\.pt contains dict"):
        score_both_modes(items)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (make_frames([0, np.nan, 50]), r"one\.npy has values that are not finite"),
        (make_frames([10, 10, 10]) * [[1], [2], [3]], "collapsed"),
        (make_frames([0, 40]), r"line 4: .* needs 3 frames, but .*one\.npy has 2"),
        (make_frames([0, 40, 50]).T, "dimensions"),
        (np.zeros((0, 2)), "no frames"),
        (np.array([1, 2, 3]), "discrete units"),
        (np.array([{}]), "cannot be read"),
        (None, r"line 2: there is no one\.npy or one\.pt"),
    ],
)
def test_score_abx_rejects_invalid_features(items, features, message):
    (items.parent / "one.npy").unlink()
    if features is not None:
        np.save(items.parent / "one.npy", features)
    with pytest.raises(InputError, match=message):
        score_both_modes(items)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.1 0.2", "0.11 0.12", "line 3: .* has no frames"),
        ("0.1 0.2", "0.2 0.1", "line 3: onset=0.2 and offset=0.1 are invalid"),
        ("0.1 0.2", "0,1 0,2", "line 3: onset is '0,1'"),
        (" é ", " ", "line 4: the item has 6 cells"),
        (" speaker", " talker", "needs exactly one column speaker"),
        ("007", "na", "line 5: speaker 'na' differs from 'NA' only in case"),
        ("007", "NA", "no ABX triplet across"),
        ("two 0.0 0.1 a p k 007", "one 0.00 0.10 a p k NA", "line 5: line 2 already lists"),
    ],
)
def test_score_abx_rejects_invalid_items(items, old, new, message):
    items.write_text(ITEMS.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        score_both_modes(items)


@pytest.fixture
def word_table(tmp_path):
    """Only `null` in group 2 is nearer to the other word."""
    rows = [("NA", 1, 0), ("null", 1, 80), ("NA", 2, 10), ("null", 2, 30)]
    for word, group, degrees in rows:
        np.save(
            tmp_path / f"{word}.{group}.npy",
            make_frames(degrees) if group == 1 else make_frames([degrees] * 3),
        )
    lines = [f"{word}.{group}.wav,{word},{group}" for word, group, _ in rows]
    (tmp_path / "words.csv").write_text("\n".join(["file,word,group", *lines]), encoding="utf-8")
    return tmp_path / "words.csv"


@pytest.mark.parametrize("method", ["pooled", "dtw"])
def test_score_lextest_accepts_vectors_and_frames(word_table, method):
    assert score_lextest(word_table, word_table.parent, method) == 0.75


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("null,2", "null,1", "line 3: the word 'null' is only in group '1'"),
        ("null.2.wav", "null.1.wav", "line 5: line 3 already lists"),
        ("null.2.wav", "null.3.wav", r"line 5: there is no null\.3\.npy"),
        (",null,2", ",Null,2", "line 5: word 'Null' differs from 'null' only in case"),
        (",null,", ",NA,", "only one word"),
        (",null,2", ",,2", "line 5: word is empty"),
    ],
)
def test_score_lextest_rejects_invalid_items(word_table, old, new, message):
    word_table.write_text(word_table.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        score_lextest(word_table, word_table.parent)


@pytest.mark.parametrize("method", ["pooled", "dtw"])
def test_score_lextest_rejects_collapsed_features(word_table, method):
    for path in word_table.parent.glob("*.npy"):
        np.save(path, np.ones((3, 2)))
    with pytest.raises(InputError, match="collapsed"):
        score_lextest(word_table, word_table.parent, method)


@pytest.mark.parametrize("method", ["pooled", "dtw"])
@pytest.mark.parametrize("delimiter", [None, " ", ",", "\t"])
def test_score_lextest_reads_text_features_and_drops_nan_padding(tmp_path, method, delimiter):
    angles = {"cup_a": 0, "cup_b": 5, "hat_a": 60, "hat_b": 100}
    rows = [f"{name},{name.replace('_', ',')}" for name in angles]
    (tmp_path / "items.csv").write_text("\n".join(["file,word,group", *rows]), encoding="utf-8")
    for name, degrees in angles.items():
        frames = make_frames([degrees, degrees + 1, degrees + 2, np.nan])
        if delimiter:
            np.savetxt(tmp_path / f"{name}.txt", frames, delimiter=delimiter)
        else:
            np.save(tmp_path / f"{name}.npy", frames)
            (tmp_path / f"{name}.txt").write_text("a transcript", encoding="utf-8")
    assert score_lextest(tmp_path / "items.csv", tmp_path, method) == 1
    (tmp_path / "cup_a.npy").unlink(missing_ok=True)
    for text, message in {"1 nan\n1 0": "not finite", "0,5 0,5": "cannot be read", "": "no frames"}.items():
        (tmp_path / "cup_a.txt").write_text(text, encoding="utf-8")
        with pytest.raises(InputError, match=message if delimiter else "there is no cup_a.npy"):
            score_lextest(tmp_path / "items.csv", tmp_path, method)
