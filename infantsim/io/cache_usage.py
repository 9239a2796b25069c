"""Reports the size of the cache and prunes it. A file is removed only if its checksum shows it to be an entry."""

import re
import stat
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from infantsim.io.cache import (
    SHARD_NAMESPACE,
    CorruptFileError,
    get_cache_directory,
    get_checksum_path,
    get_lock_path,
    read_shard_index,
    verify_checksum,
)

ENTRY_NAME = re.compile(r"(?P<entry>[0-9a-f]{24})|\.(?P<interrupted>[0-9a-f]{24})\.partial")
SECONDS_PER_DAY = 86_400


def format_cache_usage() -> str:
    directory, sizes = get_cache_directory(), Counter[str]()
    for path in directory.glob("*/**/*"):
        if path.is_file():
            sizes[path.relative_to(directory).parts[0]] += path.stat().st_size
    lines = [f"  {kind:<20}{size / 1e6:10,.1f} MB" for kind, size in sizes.most_common() if size]
    return "\n".join([f"{directory} contains {sizes.total() / 1e6:,.1f} MB.", *lines])


def prune_cache(max_age_days: float) -> int:
    """Remove entries neither modified nor accessed within `max_age_days`, and return their size in bytes."""
    removed_bytes, cutoff = 0, time.time() - max_age_days * SECONDS_PER_DAY
    for path in list(get_cache_directory().glob("*/*")):
        match = ENTRY_NAME.fullmatch(path.name)
        if match is None or path.parent.name in ("locks", "checksums"):
            continue
        # Another process may remove the file at any time, or hold its lock in order to write it.
        with suppress(FileNotFoundError, PermissionError, Timeout):
            status, entry_path = path.lstat(), path.with_name(match["entry"] or match["interrupted"])
            is_unused = stat.S_ISREG(status.st_mode) and max(status.st_atime, status.st_mtime) <= cutoff
            if is_unused and _is_generated(path, entry_path):
                with FileLock(get_lock_path(entry_path), blocking=False):
                    path.unlink()
                    removed_bytes += status.st_size
                    get_checksum_path(path).unlink(missing_ok=True)
    return removed_bytes


def _is_generated(path: Path, entry_path: Path) -> bool:
    """Return whether infantsim wrote `path`: an intact entry, or the temporary file of a killed writer."""
    if path != entry_path:
        return get_lock_path(entry_path).exists()
    with suppress(FileNotFoundError, CorruptFileError):
        verify_checksum(path)
        return True
    if path.parent.name == SHARD_NAMESPACE:
        with suppress(CorruptFileError):
            read_shard_index(path)
            return True
    return False
