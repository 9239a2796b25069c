"""Writes a command's output files without destroying a user's files.

A hidden file in the output directory records the digest of every file that infantsim wrote there.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from infantsim.formatting import format_list
from infantsim.io.atomic import compute_file_digest, open_atomic_writer
from infantsim.settings import InputError

RECORD_NAME = ".infantsim-outputs.json"


@contextmanager
def stage_outputs(
    directory: Path,
    names: Sequence[str],
    *,
    inputs: Iterable[Path],
    overwrite: bool,
    optional_patterns: Sequence[str] = (),
) -> Iterator[Path]:
    """Yield a temporary directory, whose files are moved into `directory` if the block succeeds.

    `InputError` is raised, and nothing is changed, if one of them would replace a file in `inputs` or, without
    `overwrite`, a file that infantsim did not write or that was edited since. `names` are the relative paths that
    are known in advance; they are checked on entry too. `inputs` is iterated only if an output already exists.
    An earlier output that matches `optional_patterns` and is not written again is deleted, if it is unedited.
    """
    outputs = _OutputDirectory(directory, inputs, overwrite)
    outputs.validate_replaceable(names)
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".infantsim-", suffix=".partial", dir=directory) as staging_directory:
        yield Path(staging_directory)
        outputs.commit_files(Path(staging_directory), optional_patterns)


class _OutputDirectory:
    def __init__(self, directory: Path, inputs: Iterable[Path], overwrite: bool) -> None:
        self.directory, self.inputs, self.overwrite = directory, inputs, overwrite

    def validate_replaceable(self, names: Iterable[str]) -> None:
        record, protected_paths = self._read_record(), []
        for name in names:
            path = self.directory / name
            parent = next(filter(os.path.lexists, path.absolute().parents))
            if not parent.is_dir():
                raise InputError(f"--out: {parent} is not a directory. Choose another --out.")
            if path.is_dir():
                raise InputError(f"--out: {path} is a directory. Move it, or choose another --out.")
            if self._is_input(path):
                raise InputError(f"--out would replace {path}, which is an input file. Choose another --out.")
            if not self.overwrite and os.path.lexists(path) and not _is_unedited(path, record.get(name)):
                protected_paths.append(path)
        if protected_paths:
            raise InputError(
                f"--out would replace {format_list(protected_paths)}, which infantsim did not write or which was "
                "edited since. No files were modified. Choose another --out, or pass --overwrite."
            )

    def commit_files(self, staging_directory: Path, optional_patterns: Sequence[str]) -> None:
        digests = {
            path.relative_to(staging_directory).as_posix(): compute_file_digest(path)
            for path in sorted(staging_directory.rglob("*"))
            if path.is_file()
        }
        self.validate_replaceable(digests)
        record = self._read_record()
        existing = (path for pattern in optional_patterns for path in self.directory.glob(pattern))
        for path in list(existing):
            name = path.relative_to(self.directory).as_posix()
            if name not in digests and _is_unedited(path, record.get(name)) and not self._is_input(path):
                path.unlink()
                del record[name]
        with open_atomic_writer(self.directory / RECORD_NAME) as file:
            file.write(json.dumps(record | digests, indent=1).encode())
        for name in digests:
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).replace(self.directory / name)

    def _read_record(self) -> dict[str, str]:
        """A missing or damaged record is empty, which protects every file."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return dict(json.loads((self.directory / RECORD_NAME).read_bytes()))
        return {}

    @cached_property
    def _input_ids(self) -> set[tuple[int, int]]:
        return {_get_file_id(path) for path in self.inputs if path.exists()}

    def _is_input(self, path: Path) -> bool:
        return path.exists() and _get_file_id(path) in self._input_ids


def _get_file_id(path: Path) -> tuple[int, int]:
    """Identify a file across links, and across spellings on a case-insensitive file system."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_unedited(path: Path, recorded_digest: str | None) -> bool:
    is_regular = path.is_file() and not path.is_symlink()
    return is_regular and recorded_digest is not None and compute_file_digest(path) == recorded_digest
