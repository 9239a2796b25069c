"""The within-context ABX error of Schatz et al. (2013), with fastabx's cells and averaging order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from infantsim.lab.scoring.arrays import Frames, Indices, encode_labels, group_indices
from infantsim.lab.scoring.dtw import DEFAULT_OPTIONS, DtwOptions, iter_dtw_distances
from infantsim.units import Doubles

SpeakerMode = Literal["within", "across"]
Contrast = tuple[str, str]

REQUIREMENTS: dict[SpeakerMode, str] = {
    "within": "one speaker with two tokens of a phone and one of another phone in the same context",
    "across": "one speaker with two phones in the same context, and a second speaker with one of them in it",
}
"""The minimum data for one triplet, for error messages."""


class AbxLabel(NamedTuple):
    """A token's label. Sorting groups tokens by context, then by speaker, then by phone."""

    context: tuple[str, str]
    speaker: str
    phone: str


def compute_contrast_errors(
    labels: Sequence[AbxLabel],
    tokens: Sequence[Frames],
    mode: SpeakerMode,
    options: DtwOptions = DEFAULT_OPTIONS,
) -> dict[Contrast, float]:
    """Return the error of every ordered phone pair (A, B) that has a triplet. Their mean is the ABX error.

    All triplets are used. Cells are averaged over contexts and X's speakers jointly, then over A's speakers.
    """
    groups = list(iter_token_groups(labels, mode))
    if not groups:
        return {}
    phones = sorted({label.phone for label in labels})
    _, speaker_names, phone_names = zip(*labels, strict=True)
    phone_ids, speaker_ids = encode_labels(phone_names), encode_labels(speaker_names)
    all_distances = iter_dtw_distances(([tokens[i] for i in members] for members in groups), "abx", options)
    cells = [
        _sum_cell_errors(phone_ids[members], speaker_ids[members], distances, mode)
        for distances, members in zip(all_distances, groups, strict=True)
    ]
    a, b, speaker, error_sums, cell_counts = map(np.concatenate, zip(*cells, strict=True))
    speaker_count = speaker_ids.max() + 1
    keys, key_ids = np.unique((a * len(phones) + b) * speaker_count + speaker, return_inverse=True)
    speaker_errors = np.bincount(key_ids, error_sums) / np.bincount(key_ids, cell_counts)
    return {
        (phones[contrast // len(phones)], phones[contrast % len(phones)]): fmean(speaker_errors[indices])
        for contrast, indices in group_indices((keys // speaker_count).tolist()).items()
    }


def iter_token_groups(labels: Sequence[AbxLabel], mode: SpeakerMode) -> Iterator[list[int]]:
    """Yield groups of token indices, sorted by label, that form triplets. Tokens in no triplet are omitted."""
    order = sorted(range(len(labels)), key=labels.__getitem__)
    for _, indices in groupby(order, lambda i: labels[i][: 2 if mode == "within" else 1]):
        members = list(indices)
        speaker_phones: dict[str, set[str]] = defaultdict(set)
        sources: dict[str, set[object]] = defaultdict(set)
        for i in members:
            speaker_phones[labels[i].speaker].add(labels[i].phone)
            sources[labels[i].phone].add(i if mode == "within" else labels[i].speaker)
        targets = {
            speaker: {phone for phone in phones if len(sources[phone]) > 1}
            for speaker, phones in speaker_phones.items()
            if len(phones) > 1
        }
        if target_phones := set().union(*targets.values()):
            yield [i for i in members if labels[i].phone in target_phones or targets.get(labels[i].speaker)]


def _sum_cell_errors(
    phones: Indices, speakers: Indices, distances: Doubles, mode: SpeakerMode
) -> tuple[Indices, Indices, Indices, Doubles, Indices]:
    """Return, for every (A, B, speaker) of one context: these three ids, the sum of its cell errors, and their count.

    A run is the consecutive tokens of one speaker and one phone.
    """
    from infantsim.dsp.kernels.triplets import add_cell_errors

    is_boundary = np.ones(len(phones) + 1, bool)
    is_boundary[1:-1] = (phones[1:] != phones[:-1]) | (speakers[1:] != speakers[:-1])
    offsets = np.flatnonzero(is_boundary)
    phones, speakers = phones[offsets[:-1]], speakers[offsets[:-1]]
    x_runs = np.argsort(phones, kind="stable")
    x_starts, x_stops = (phones[x_runs].searchsorted(phones, side) for side in ("left", "right"))
    b_starts, b_stops = (speakers.searchsorted(speakers, side) for side in ("left", "right"))
    a_runs = np.arange(len(phones)).repeat(b_stops - b_starts)
    first_entries = a_runs.searchsorted(np.arange(len(phones)))
    b_runs = np.arange(len(a_runs)) + (b_starts - first_entries)[a_runs]
    errors = np.zeros(len(a_runs))
    run_table = np.column_stack([x_starts, x_stops, b_starts, b_stops, first_entries])
    add_cell_errors(
        distances, len(distances), offsets, len(phones), x_runs, run_table, errors, is_within=mode == "within"
    )
    cell_counts = np.minimum(np.diff(offsets) - 1, 1) if mode == "within" else x_stops - x_starts - 1
    is_valid = (a_runs != b_runs) & (cell_counts[a_runs] > 0)
    a_runs, b_runs = a_runs[is_valid], b_runs[is_valid]
    return phones[a_runs], phones[b_runs], speakers[a_runs], errors[is_valid], cell_counts[a_runs]
