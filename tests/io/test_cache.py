import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from infantsim.io.atomic import compute_digest
from infantsim.io.cache import get_cached_bytes, get_cached_file


def reject_build(*arguments):
    pytest.fail("a valid cache entry was rebuilt")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(offset=st.integers(0, 11), corruption=st.sampled_from(["flip", "truncate", "swap"]))
def test_cached_bytes_are_rebuilt_only_when_corrupt(empty_cache, offset, corruption):
    assert get_cached_bytes("lines", "other", lambda: b"cup") == b"cup"
    assert get_cached_bytes("lines", "key", lambda: b"the ball") == b"the ball"
    assert get_cached_bytes("lines", "key", reject_build) == b"the ball"
    path, other_path = (empty_cache / "lines" / compute_digest(key) for key in ("key", "other"))
    original = path.read_bytes()
    corrupted = {
        "flip": original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :],
        "truncate": original[:offset],
        "swap": other_path.read_bytes(),
    }
    path.write_bytes(corrupted[corruption])
    assert get_cached_bytes("lines", "key", lambda: b"the ball") == b"the ball"
    assert path.read_bytes() == original


def test_cached_file_logs_corruption_but_not_deletion(empty_cache, caplog):
    def load_file():
        return get_cached_file("words", "key", lambda file: file.write(b"ball"))

    path = load_file()
    assert get_cached_file("words", "key", reject_build) == path
    path.unlink()
    assert (load_file().read_bytes(), caplog.messages) == (b"ball", [])
    path.write_bytes(b"bell")
    assert load_file().read_bytes() == b"ball"
    assert caplog.messages == [f"{path} is corrupt and will be rebuilt."]


def test_build_error_propagates_and_leaves_no_file(empty_cache, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.wav"):
        get_cached_file("words", "key", lambda file: (tmp_path / "missing.wav").read_bytes())
    assert not list((empty_cache / "words").iterdir())
