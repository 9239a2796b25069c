"""A user's images, with their object labels and train/test split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from infantsim.io.atomic import compute_digest
from infantsim.io.cache import get_cached_file
from infantsim.materials.pictures.scenes import SIDE_PIXELS
from infantsim.settings import InputError

VERSION = 1
HELD_OUT_STRIDE = 5
"""Without an explicit split, one image in this many is held out."""
MARGIN_PIXELS = 8
STORED_PIXELS = SIDE_PIXELS + MARGIN_PIXELS
"""Every training presentation is a random crop, so that a learner cannot memorize exact pixels."""

Box = tuple[float, float, float, float]


class ImageRecord(NamedTuple):
    """An image file, or a region of one."""

    path: Path
    digest: str
    objects: tuple[str, ...]
    held_out: bool
    box: Box | None = None
    """Left, top, right and bottom in pixels, before any EXIF rotation."""


@dataclass(frozen=True, eq=False)
class ImageDataset:
    """Records in an order that depends only on file contents. Object names are normalized."""

    source: Path
    records: tuple[ImageRecord, ...]

    @cached_property
    def digest(self) -> str:
        fields = [[record.digest, record.objects, record.held_out, record.box] for record in self.records]
        return compute_digest([VERSION, fields])

    @cached_property
    def training_indices(self) -> dict[str, list[int]]:
        return self._group_by_object(held_out=False)

    @cached_property
    def test_indices(self) -> dict[str, list[int]]:
        return self._group_by_object(held_out=True)

    def _group_by_object(self, *, held_out: bool) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, record in enumerate(self.records):
            for name in record.objects if record.held_out == held_out else ():
                indices[name].append(index)
        return dict(sorted(indices.items()))

    @cached_property
    def pixels(self) -> NDArray[np.uint8]:
        """Shape (records, height, width, 3). Building the cache entry validates every file."""
        chunks = (_decode_image(record).tobytes() for record in self.records)
        path = get_cached_file("photographs", self.digest, lambda file: file.writelines(chunks))
        return np.memmap(path, np.uint8, "r", shape=(len(self.records), STORED_PIXELS, STORED_PIXELS, 3))

    def render_training_image(self, rng: np.random.Generator, indices: Sequence[int]) -> NDArray[np.uint8]:
        """Tile the records on a grid in random order, with a random crop and horizontal flip for each."""
        grid_size = int(np.ceil(np.sqrt(len(indices))))
        side = SIDE_PIXELS // grid_size
        image = Image.new("RGB", (SIDE_PIXELS, SIDE_PIXELS), "grey")
        for index, cell in zip(indices, rng.permutation(grid_size**2).tolist(), strict=False):
            top, left = rng.integers(MARGIN_PIXELS + 1, size=2)
            crop = self.pixels[index, top : top + SIDE_PIXELS, left : left + SIDE_PIXELS]
            tile = Image.fromarray(np.array(crop[:, :: 1 if rng.random() < 0.5 else -1]))
            image.paste(tile.resize((side, side)), (cell % grid_size * side, cell // grid_size * side))
        return np.array(image)

    def get_test_image(self, name: str, exemplar: int) -> NDArray[np.uint8]:
        """Return the center crop of a held-out record. `exemplar` wraps around the object's records."""
        indices, margin = self.test_indices[name], MARGIN_PIXELS // 2
        return np.array(self.pixels[indices[exemplar % len(indices)], margin:-margin, margin:-margin])


def _decode_image(record: ImageRecord) -> Image.Image:
    try:
        with Image.open(record.path) as file:
            image = file.crop(record.box) if record.box else ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):
                image = image.point(lambda level: level / 257)
            opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        message = f"{record.path} cannot be read as a picture ({error}). Export it as JPEG or PNG."
        raise InputError(message) from None
    return ImageOps.fit(opaque.convert("RGB"), (STORED_PIXELS, STORED_PIXELS))
