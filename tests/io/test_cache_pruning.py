import shutil

import numpy as np
from filelock import FileLock

from infantsim.io.cache import get_cached_bytes, get_cached_file, get_lock_path
from infantsim.io.cache_usage import prune_cache
from infantsim.materials.bank import Clip, get_cached_shard

HEX_NAME = "0123456789abcdef01234567"


def fill_cache(directory):
    get_cached_shard("key", lambda: [Clip(np.float32([1, -1]))])
    get_cached_bytes("lines", "key", lambda: b"the ball")
    get_cached_file("checked", "key", lambda file: None)
    return [next((directory / namespace).iterdir()) for namespace in ("bank", "lines", "checked")]


def list_unlocked_files(directory):
    return {path for path in directory.glob("*/*") if path.parent.name != "locks"}


def test_pruning_removes_every_entry_and_no_user_file(empty_cache, tmp_path):
    entries = fill_cache(empty_cache)
    entries[0].with_name(f".{entries[0].name}.partial").write_bytes(b"killed writer")
    generated_paths = list_unlocked_files(empty_cache)
    generated_bytes = sum(path.stat().st_size for path in generated_paths if path.parent.name != "checksums")

    (tmp_path / "documents").mkdir()
    (empty_cache / "linked").symlink_to(tmp_path / "documents")
    (empty_cache / "backup").mkdir()
    for directory in empty_cache.iterdir():
        for name, contents in {HEX_NAME: "f" * 24, "e" * 24: "", f".{'d' * 24}.partial": "notes"}.items():
            (directory / name).write_text(contents)
        (directory / ("c" * 24)).mkdir()
        (directory / ("b" * 24)).symlink_to(tmp_path / "missing")
    for entry in entries:
        shutil.copy(entry, empty_cache / "backup")
        shutil.copy(entry, entry.with_name("a" * 24))
    user_paths = list_unlocked_files(empty_cache) - generated_paths

    assert prune_cache(0) == generated_bytes
    assert list_unlocked_files(empty_cache) == user_paths


def test_pruning_keeps_entry_that_is_locked_linked_or_overwritten(empty_cache, tmp_path):
    locked, linked, overwritten = fill_cache(empty_cache)
    linked.symlink_to(linked.rename(tmp_path / "moved"))
    overwritten.write_text("notes")
    with FileLock(get_lock_path(locked)):
        assert prune_cache(0) == 0
    assert all(path.exists() for path in (locked, linked, overwritten))
