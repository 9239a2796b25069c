"""COCO instance annotations, and COCO or SpokenCOCO captions.

COCO images are looked up next to the annotations and in the directory named by their suffix, such as
`coco/val2017`. One in five is held out. Without `captions`, an image is an object's largest bounding box. With
`captions`, caregivers speak the captions, and an attended naming event shows the entire image; probes still show
boxes. Only a category's own noun names it, not a synonym. A caption that names an object missing from its image's
annotations is excluded.
"""

from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from infantsim.io.files import compute_file_digests, read_text
from infantsim.materials.objects import normalize_object_name
from infantsim.materials.pictures.dataset import HELD_OUT_STRIDE, Box, ImageRecord
from infantsim.settings import InputError

MIN_BOX_PIXELS = 16

Model = TypeVar("Model", bound=BaseModel)


class _Image(BaseModel):
    id: int | str
    file_name: str


class _Category(BaseModel):
    id: int | str
    name: str


class _Instance(BaseModel):
    image_id: int | str
    category_id: int | str
    bbox: Box


class _InstancesFile(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Instance]


class _TextCaption(BaseModel):
    image_id: int | str
    caption: str


class _SpokenCaption(BaseModel):
    text: str
    speaker: str
    wav: str


class _SpokenImage(BaseModel):
    image: str
    captions: list[_SpokenCaption]


class _CaptionsFile(BaseModel):
    """COCO has `images` and `annotations`; SpokenCOCO has `data`."""

    images: list[_Image] = []
    annotations: list[_TextCaption] = []
    data: list[_SpokenImage] = []


class Caption(NamedTuple):
    image_name: str
    """The image's file name, without a directory."""
    text: str
    speaker: str = ""
    audio: Path | None = None


def read_coco_records(path: Path, *, uncropped: bool) -> tuple[ImageRecord, ...]:
    """Return the largest box of every object in every image. An image's digest determines its split."""
    by_file = _read_boxes(path, *compute_file_digests([path]))
    records = set()
    for (file, boxes), digest in zip(by_file.items(), compute_file_digests([*by_file]), strict=True):
        held_out = int(digest, 16) % HELD_OUT_STRIDE == 0
        if uncropped and not held_out:
            records.add(ImageRecord(file, digest, tuple(sorted(boxes)), held_out))
            continue
        for name, (x, y, width, height) in boxes.items():
            if min(width, height) >= MIN_BOX_PIXELS:
                records.add(ImageRecord(file, digest, (name,), held_out, (x, y, x + width, y + height)))
    return tuple(sorted(records, key=lambda item: (item.digest, item.objects, item.box or (), item.path)))


def read_captions(path: Path) -> tuple[Caption, ...]:
    return _parse_captions(path, *compute_file_digests([path]))


def _parse_json(model: type[Model], path: Path, kind: str) -> Model:
    try:
        return model.model_validate_json(read_text(path))
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"])) or "top level"
        raise InputError(f"{path} is not a COCO file of {kind}: {location}: {details['msg']}.") from None


@lru_cache(maxsize=1)
def _read_boxes(path: Path, _cache_key: str) -> dict[Path, dict[str, Box]]:
    """Return (x, y, width, height) by image path and object name."""
    document = _parse_json(_InstancesFile, path, "instances")
    object_names = {category.id: normalize_object_name(category.name) for category in document.categories}
    file_names = {image.id: image.file_name.replace("\\", "/") for image in document.images}
    boxes: dict[str, dict[str, Box]] = defaultdict(dict)
    for instance in sorted(document.annotations, key=lambda instance: instance.bbox[2] * instance.bbox[3]):
        if instance.image_id not in file_names or instance.category_id not in object_names:
            raise InputError(f"{path} has an annotation with an unknown image_id or category_id: {instance}.")
        boxes[file_names[instance.image_id]][object_names[instance.category_id]] = instance.bbox
    if not boxes:
        raise InputError(f"{path} has no annotations. Expected a file such as instances_val2017.json.")
    first_name, subset = next(iter(boxes)), path.stem.rpartition("_")[2]
    for root in (path.parent, path.parent.parent):
        for directory in (root, root / subset, root / "images", root / "images" / subset):
            if (directory / first_name).is_file():
                return {directory / name: image_boxes for name, image_boxes in boxes.items()}
    raise InputError(f"{path} lists {first_name}, which is in neither {path.parent} nor {root / subset}.")


@lru_cache(maxsize=1)
def _parse_captions(path: Path, _cache_key: str) -> tuple[Caption, ...]:
    document = _parse_json(_CaptionsFile, path, "captions")
    file_names = {image.id: image.file_name for image in document.images}
    if unknown_ids := [entry.image_id for entry in document.annotations if entry.image_id not in file_names]:
        raise InputError(f"{path} has a caption with the unknown image_id {unknown_ids[0]}.")
    written = [(file_names[entry.image_id], entry.caption, "", None) for entry in document.annotations]
    spoken = [
        (image.image, entry.text, entry.speaker, path.parent / entry.wav.replace("\\", "/"))
        for image in document.data
        for entry in image.captions
    ]
    captions = tuple(
        Caption(file_name.replace("\\", "/").rpartition("/")[2], " ".join(text.split()), speaker, audio)
        for file_name, text, speaker, audio in spoken or written
        if text.strip()
    )
    if not captions:
        raise InputError(f"{path} has no captions. Expected captions_val2017.json or a SpokenCOCO file.")
    return captions
