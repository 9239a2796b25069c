"""Reads `environment.images`: one directory per object, an index table, or COCO instance annotations."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from infantsim.io.cache import get_cache_directory
from infantsim.io.csv_reader import TABLE_SUFFIXES, read_table
from infantsim.io.files import compute_file_digests, find_files
from infantsim.materials.objects import normalize_object_name
from infantsim.materials.pictures.coco import read_coco_records
from infantsim.materials.pictures.dataset import HELD_OUT_STRIDE, ImageDataset, ImageRecord
from infantsim.settings import InputError

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic"}
HELD_OUT_BY_SPLIT = {"train": False} | dict.fromkeys(("test", "dev", "val", "valid", "validation"), True)


class _IndexEntry(NamedTuple):
    path: Path
    object_name: str
    held_out: bool | None
    """None if the split is unspecified."""


def read_image_dataset(source: Path, *, uncropped: bool = False) -> ImageDataset:
    """Read a dataset. With `uncropped`, COCO's training images are not cropped to object boxes."""
    if source.suffix.lower() == ".json":
        return _intern_dataset(source, read_coco_records(source, uncropped=uncropped), get_cache_directory())
    candidates = [source, *(source / f"index{suffix}" for suffix in TABLE_SUFFIXES)]
    index_path = next(filter(Path.is_file, candidates), None)
    entries = list(_read_index(index_path) if index_path else _scan_directories(source))
    by_object: dict[str, dict[str, _IndexEntry]] = defaultdict(dict)
    by_digest: dict[str, _IndexEntry] = {}
    for entry, digest in zip(entries, compute_file_digests([entry.path for entry in entries]), strict=True):
        first = by_digest.setdefault(digest, entry)
        if (first.object_name, first.held_out) != (entry.object_name, entry.held_out):
            raise InputError(
                f"{entry.path} is the same picture as {first.path}, with another object or split. Remove one."
            )
        by_object[entry.object_name][digest] = entry
    records = []
    for name, object_entries in sorted(by_object.items()):
        has_test_split = any(entry.held_out for entry in object_entries.values())
        for index, (digest, entry) in enumerate(sorted(object_entries.items())):
            is_sampled = entry.held_out is None and not has_test_split and index % HELD_OUT_STRIDE == 1
            records.append(ImageRecord(entry.path, digest, (name,), bool(entry.held_out) or is_sampled))
    return _intern_dataset(source, tuple(records), get_cache_directory())


@lru_cache(maxsize=2)
def _intern_dataset(source: Path, records: tuple[ImageRecord, ...], _cache_key: Path) -> ImageDataset:
    return ImageDataset(source, records)


def _read_index(path: Path) -> Iterator[_IndexEntry]:
    for row in read_table(path, ["file", "object"], ["split"], nullable=["object", "split"]):
        split, file = row.get_cell("split").lower(), path.parent / row["file"].replace("\\", "/")
        if not row["object"] or ";" in row["object"]:
            raise row.make_error(f"object is {row['object']!r}. Expected the name of one object.")
        if split and split not in HELD_OUT_BY_SPLIT:
            raise row.make_error(f"invalid split {row['split']!r}. Use train or test.")
        if not file.is_file():
            raise row.make_error(f"{file} does not exist. Paths are relative to the table's directory.")
        yield _IndexEntry(file, normalize_object_name(row["object"]), HELD_OUT_BY_SPLIT.get(split))


def _scan_directories(directory: Path) -> Iterator[_IndexEntry]:
    """Label images by the outermost non-split directory: ball/1.jpg, train/ball/1.jpg or ball/test/1.jpg."""
    for path in find_files(directory, IMAGE_SUFFIXES, "images"):
        parts = list(map(normalize_object_name, path.relative_to(directory).parts[:-1]))
        if not (names := [part for part in parts if part not in HELD_OUT_BY_SPLIT]):
            raise InputError(f"{path} has no object label. Move it into a directory named after its object.")
        splits = (HELD_OUT_BY_SPLIT[part] for part in parts if part in HELD_OUT_BY_SPLIT)
        yield _IndexEntry(path, names[0], next(splits, None))
