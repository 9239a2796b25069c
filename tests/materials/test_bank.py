import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infantsim.materials.bank import Clip, Interval, get_cached_shard
from infantsim.settings import InputError

pytestmark = pytest.mark.usefixtures("empty_cache")

WORDS = (Interval(0, 300, "où"), Interval(300, 800, 'a "b"'))
PHONES = (Interval(0, 300, "u"), Interval(np.int64(300), np.int64(800), "ɑ̃"))
BLOCKED_WRITER_SCRIPT = """
import numpy as np
from infantsim.materials.bank import Clip, get_cached_shard
def build_clips():
    yield Clip(np.ones(99_999, np.float32))
    print("writing", flush=True)
    input()
get_cached_shard("key", build_clips)
"""


def build_clips():
    rng = np.random.default_rng(0)
    return [
        Clip(rng.normal(0, 1e-4, 800).astype(np.float32), WORDS, PHONES),
        Clip(rng.normal(0, 3e4, 501).astype(np.float32)),
    ]


def assert_shard_intact(shard):
    assert shard.lengths.tolist() == [800, 501]
    for index, expected in enumerate(build_clips()):
        actual = shard.clip(index)
        assert actual.audio.dtype == np.float32
        rms = np.sqrt(np.mean(expected.audio**2))
        np.testing.assert_allclose(actual.audio, expected.audio / rms, atol=1e-4)
        assert (actual.words, actual.phones) == (expected.words, expected.phones)


def test_shard_returns_labeled_copies_at_unit_rms():
    shard = get_cached_shard("key", build_clips)
    shard.audio(0)[:] = 0
    assert_shard_intact(shard)


def test_concurrent_requests_build_shard_once():
    calls = []

    def record_build():
        calls.append(1)
        return build_clips()

    with ThreadPoolExecutor(6) as executor:
        for shard in executor.map(lambda _: get_cached_shard("key", record_build), range(12)):
            assert_shard_intact(shard)
    assert len(calls) == 1


@given(
    position=st.floats(0, 1, exclude_max=True),
    corruption=st.sampled_from(["flip", "truncate", "zero", "delete"]),
)
def test_corrupt_shard_is_rebuilt_for_existing_and_new_readers(position, corruption):
    open_shard = get_cached_shard("key", build_clips)
    original = open_shard.path.read_bytes()
    offset = int(position * len(original))
    corrupted = {
        "flip": original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :],
        "truncate": original[:offset],
        "zero": bytes(offset),
    }
    for get_shard in (lambda: open_shard, lambda: get_cached_shard("key", build_clips)):
        if corruption == "delete":
            open_shard.path.unlink()
        else:
            open_shard.path.write_bytes(corrupted[corruption])
        assert_shard_intact(get_shard())
    assert open_shard.path.read_bytes() == original


def test_swapped_shard_file_is_rebuilt():
    other_shard = get_cached_shard("other", lambda: build_clips()[:1])
    get_cached_shard("key", build_clips).path.write_bytes(other_shard.path.read_bytes())
    assert_shard_intact(get_cached_shard("key", build_clips))


def test_open_shard_rejects_rebuild_with_different_clips():
    clips = build_clips()
    shard = get_cached_shard("key", lambda: clips)
    clips.reverse()
    shard.path.unlink()
    with pytest.raises(RuntimeError, match="sources have changed"):
        shard.audio(0)


def test_killed_writer_leaves_no_partial_file_or_lock(empty_cache):
    command = [sys.executable, "-c", BLOCKED_WRITER_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline().strip() == b"writing"
        writer.kill()
    shard = get_cached_shard("key", build_clips)
    assert_shard_intact(shard)
    assert list((empty_cache / "bank").iterdir()) == [shard.path]


@pytest.mark.parametrize("audio", [[], [0, 0], [1, np.nan], [1, np.inf]])
def test_invalid_audio_error_reports_clip_number(audio, empty_cache):
    with pytest.raises(InputError, match="Clip 3"):
        get_cached_shard("key", lambda: [*build_clips(), Clip(np.array(audio, np.float32))])
    assert not list((empty_cache / "bank").iterdir())
