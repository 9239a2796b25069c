"""Praat TextGrids in the long or short text format, parsed by praatio.

Tier names are case-insensitive:

- `words`, `word`, `ORT-MAU`: Words.
- `phones`, `phone`, `phonemes`, `MAU`: Phones.
- `utterances`, `phrase`, `sentence`, `transcript`, `text`: Utterances.
- `Ann - words`, `Ann_phone`, `words@Ann`: The same, for that speaker.
- `speaker`, `object` or `named`, `attended`: That column, for the speech that each label covers. A `speaker` or
  `talker` tier whose labels are sentences provides utterances.
- Any other: That speaker's utterances, if the file has none of the tiers above or the name is a known speaker.
  Names such as `notes`, `comments` and `translation` are ignored.

Other tiers, point tiers, and labels for silence, noise and unknown words (`sp`, `sil`, `spn`, `<unk>`, `{NS}`) are
counted and skipped. Utterances are extended to cover their words, and words outside any utterance are grouped into
new ones.

Binary and truncated files are rejected, as are overlaps of more than 11 ms within a speech tier.
"""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from infantsim.io.files import make_file_error, read_text
from infantsim.materials.corpus.formats import tiers
from infantsim.materials.corpus.manifest_builder import ManifestBuilder
from infantsim.materials.corpus.segment import ALIGNMENT_TOLERANCE_S

_EXPONENT = re.compile(r"^(\s*(?:\w+ ?= ?)?)([\d.]+e-?\d+)\s*$", re.MULTILINE)
_POINT_TIME = re.compile(r"^(\s*)time(?= ?=)", re.MULTILINE)
_TIER_COUNT = re.compile(r"<exists>\s+(?:size ?= ?)?(\d+)")
_INTERVAL_COUNT = re.compile(r'"IntervalTier"\s*\n.*\n.*\n.*\n\D*(\d+)')


def add_textgrid_rows(builder: ManifestBuilder, path: Path) -> None:
    speech_tiers = tiers.select_speech_tiers(read_interval_tiers(builder, path), builder)
    for tier in speech_tiers:
        _validate_intervals(path, tier)
    tiers.add_tier_rows(builder, path, builder.audio_index.find_audio(path, path.stem), speech_tiers)


def read_interval_tiers(builder: ManifestBuilder, path: Path) -> list[tiers.Tier]:
    classified = []
    for raw_tier in _parse_tiers(path):
        if raw_tier["class"] == "IntervalTier":
            annotations = [tiers.Annotation(*entry) for entry in raw_tier["entries"] if entry[-1]]
            classified.append(tiers.classify_tier(raw_tier["name"], annotations))
        elif raw_tier["entries"]:
            builder.skipped_counts[f"points on the tier {raw_tier['name']!r}"] += len(raw_tier["entries"])
    return classified


def _parse_tiers(path: Path) -> list[dict[str, Any]]:
    """Return praatio's raw parser output, because its tier classes reject even negligible overlaps."""
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    with path.open("rb") as file:
        if file.read(12) == b"ooBinaryFile":
            raise make_file_error(path, 'binary TextGrid. Open it in Praat and choose "Save as text file".')
    # praatio rejects Praat's exponents and "time" keys, and drops a last line that has no newline.
    text = _EXPONENT.sub(lambda match: f"{match[1]}{float(match[2]):.20f}", read_text(path).strip()) + "\n"
    text = _POINT_TIME.sub(r"\1number", text)
    try:
        raw_tiers: list[dict[str, Any]] = parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
        for tier in raw_tiers:
            tier["entries"] = [(*map(float, entry[:-1]), entry[-1]) for entry in tier["entries"]]
    except (PraatioException, ValueError, IndexError, KeyError, AttributeError):
        raise make_file_error(path, "invalid TextGrid. Open it in Praat and save it again.") from None
    interval_counts = [len(tier["entries"]) for tier in raw_tiers if tier["class"] == "IntervalTier"]
    counts = list(zip(interval_counts, _INTERVAL_COUNT.findall(text), strict=False))
    counts += [(len(raw_tiers), declared) for declared in _TIER_COUNT.findall(text)[:1]]
    if any(actual < int(declared) for actual, declared in counts):
        raise make_file_error(path, "truncated TextGrid: it has fewer tiers or intervals than it declares.")
    return raw_tiers


def _validate_intervals(path: Path, tier: tiers.Tier) -> None:
    for previous, current in pairwise(tier.annotations):
        if previous.end_s > current.start_s + ALIGNMENT_TOLERANCE_S:
            raise make_file_error(
                path,
                f"on the tier {tier.name!r}, {previous.label!r} ends at {previous.end_s:g} s, after "
                f"{current.label!r} starts at {current.start_s:g} s. Correct the times to remove the overlap.",
            )
