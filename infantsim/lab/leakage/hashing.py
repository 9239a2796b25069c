"""Robust audio hashes, which retrieve the positions at which a short signal may occur in a long one.

A frame's hash has the signs of 32 differences of log band energies, across frequency and time, after Haitsma and
Kalker's audio fingerprint. It does not depend on gain. A hash match is a candidate only: see `verification`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from infantsim.units import Floats

RATE_HZ = 8000
WINDOW_SAMPLES = 512
INDEX_HOP_SAMPLES = 128
QUERY_HOP_SAMPLES = 32
"""Queries are hashed densely, so that some of their frames align with the index at any offset."""
DELAY_SAMPLES = 256
"""The distance between the two windows that a hash compares."""
BAND_EDGES = np.arange(10, 143, 4)
"""FFT bins, from 160 to 2,220 Hz. Telephone audio and lossy codecs preserve this range."""
RELATIVE_FLOOR = 3e-3
"""A fraction of the frame's energy that is added to every band, because codecs do not preserve weaker bands."""
BIT_THRESHOLD = 0.25
"""A difference sets its bit above this value, so that bands at the floor give a stable 0."""

ANCHOR_BLOCK_FRAMES = RATE_HZ // 2 // QUERY_HOP_SAMPLES
ANCHORS_PER_BLOCK = 48
"""The number of frames that are looked up in every 0.5 s of a query. They are its loudest."""
ANCHOR_RANGE_DB = 20.0
"""Anchors are at most this far below the query's loudest frame, so that background noise is not looked up."""
FLIPPED_BIT_COUNT = 6
"""An anchor is looked up with every combination of this number of its least reliable bits."""
MAX_HITS_PER_KEY = 8
CONTEXT_OFFSETS = np.array([-4, -3, -2, -1, 1, 2, 3, 4])
MAX_DISTANCE = 0.45
"""Limit on the Jaccard distance between the hashes' set bits, averaged over the better half of a hit's context."""
HITS_PER_BLOCK, CANDIDATES_PER_BLOCK = 32, 3

Hashes = NDArray[np.uint32]
Indices = NDArray[np.intp]

_WINDOW = np.hanning(WINDOW_SAMPLES).astype(np.float32)
_BAND_MATRIX = np.repeat(np.eye(len(BAND_EDGES) - 1, dtype=np.float32), 2 * np.diff(BAND_EDGES), axis=0)


class Candidate(NamedTuple):
    """Two positions, in samples, whose hashes match. Each is in the signal with the given index."""

    distance: float
    query_index: int
    query_sample: int
    reference_index: int
    reference_sample: int


def _compute_band_energies(signal: Floats, hop_samples: int) -> Floats:
    peak = np.abs(signal).max(initial=0)
    padded = np.pad(signal / (peak or 1), (WINDOW_SAMPLES + DELAY_SAMPLES) // 2)
    spectra = fft.rfft(sliding_window_view(padded, WINDOW_SAMPLES)[::hop_samples] * _WINDOW)
    energies = np.square(spectra[:, BAND_EDGES[0] : BAND_EDGES[-1]].view(np.float32)) @ _BAND_MATRIX + 1e-12
    return np.asarray(energies)


def _compute_margins(energies: Floats, hop_samples: int) -> Floats:
    """Return the (frames, 32) values whose signs are the bits. Frame i is centered on sample i * hop."""
    slopes = np.diff(np.log(energies + RELATIVE_FLOOR * energies.sum(axis=1, keepdims=True)), axis=1)
    delay = DELAY_SAMPLES // hop_samples
    return np.asarray(slopes[delay:] - slopes[:-delay] - BIT_THRESHOLD)


def _pack_signs(margins: Floats) -> Hashes:
    return np.packbits(margins > 0, axis=1, bitorder="little").view("<u4")[:, 0]


def compute_index_hashes(signal: Floats) -> Hashes:
    """Hash a signal at `RATE_HZ`."""
    return _pack_signs(_compute_margins(_compute_band_energies(signal, INDEX_HOP_SAMPLES), INDEX_HOP_SAMPLES))


class HashQuery:
    """The hashes of several signals at `RATE_HZ`, and the keys under which they are looked up."""

    def __init__(self, signals: Sequence[Floats]) -> None:
        hashes, anchors, keys = zip(*map(_analyze_query, signals), strict=True)
        self._starts = np.cumsum([0, *map(len, hashes)])
        self._hashes = np.concatenate(hashes)
        frames = np.concatenate([start + i for start, i in zip(self._starts, anchors, strict=False)])
        order = np.argsort(all_keys := np.concatenate(keys).ravel(), kind="stable")
        self._keys, self._key_frames = all_keys[order], frames[order >> FLIPPED_BIT_COUNT]

    def find_candidates(self, batches: Iterable[Sequence[Hashes]]) -> list[Candidate]:
        """Return the best hash matches of every block of the query, best first.

        `batches` has the hashes of the reference signals, which are numbered consecutively across batches.
        """
        best: list[Candidate] = []
        first_index = 0
        for references in batches:
            best = _limit_per_block(sorted([*best, *self._search_batch(references, first_index)]))
            first_index += len(references)
        return best

    def _search_batch(self, references: Sequence[Hashes], first_index: int) -> Iterator[Candidate]:
        hashes, starts = np.concatenate(references), np.cumsum([0, *map(len, references)])
        query_frames, frames = self._find_hits(hashes)
        stride = INDEX_HOP_SAMPLES // QUERY_HOP_SAMPLES
        context = self._hashes.take(query_frames[:, None] + stride * CONTEXT_OFFSETS, mode="clip")
        other = hashes.take(frames[:, None] + CONTEXT_OFFSETS, mode="clip")
        by_frame = (np.bitwise_count(context ^ other) + 1) / (np.bitwise_count(context | other) + 1)
        distances = np.sort(by_frame, axis=1)[:, : len(CONTEXT_OFFSETS) // 2].mean(axis=1)
        kept = np.flatnonzero(distances <= MAX_DISTANCE)
        kept = kept[
            _select_smallest(distances[kept], query_frames[kept] // ANCHOR_BLOCK_FRAMES, HITS_PER_BLOCK)
        ]
        query_positions = _locate_frames(query_frames[kept], self._starts, QUERY_HOP_SAMPLES)
        indices, samples = _locate_frames(frames[kept], starts, INDEX_HOP_SAMPLES)
        columns = distances[kept], *query_positions, indices + first_index, samples
        return map(Candidate, *(column.tolist() for column in columns))

    def _find_hits(self, hashes: Hashes) -> tuple[Indices, Indices]:
        """Return the pairs of a query frame and an index into `hashes` that have the same key."""
        order = np.argsort(hashes, kind="stable")
        sorted_hashes = hashes[order]
        first = np.searchsorted(sorted_hashes, self._keys)
        found = np.flatnonzero((sorted_hashes.take(first, mode="clip") == self._keys) & (self._keys != 0))
        counts = np.searchsorted(sorted_hashes, self._keys[found], "right") - first[found]
        rows, ranks = np.nonzero(np.arange(MAX_HITS_PER_KEY) < counts[:, None])
        return self._key_frames[found[rows]], order[first[found[rows]] + ranks]


def _analyze_query(signal: Floats) -> tuple[Hashes, Indices, Hashes]:
    """Return the hashes, the anchor frames, and the (anchors, combinations) keys."""
    energies, delay = _compute_band_energies(signal, QUERY_HOP_SAMPLES), DELAY_SAMPLES // QUERY_HOP_SAMPLES
    margins, totals = _compute_margins(energies, QUERY_HOP_SAMPLES), energies.sum(axis=1)
    hashes, levels_db = _pack_signs(margins), 10 * np.log10(np.minimum(totals[delay:], totals[:-delay]))
    anchors = _select_smallest(-levels_db, np.arange(len(hashes)) // ANCHOR_BLOCK_FRAMES, ANCHORS_PER_BLOCK)
    anchors = anchors[levels_db[anchors] >= levels_db.max() - ANCHOR_RANGE_DB]
    # Noise changes a band's floored log energy most if the band is near the floor.
    relative = energies / (RELATIVE_FLOOR * totals[:, None])
    noise = np.sqrt(relative) / (relative + 1)
    noise = noise[anchors] + noise[anchors + delay]
    reliability = np.abs(margins[anchors]) / (noise[:, 1:] + noise[:, :-1] + 0.05)
    weakest_bits = np.argsort(reliability, axis=1)[:, :FLIPPED_BIT_COUNT].astype(np.uint32)
    keys = hashes[anchors, None]
    for bits in weakest_bits.T:
        keys = np.hstack([keys, keys ^ (np.uint32(1) << bits[:, None])])
    return hashes, anchors, keys


def _select_smallest(values: NDArray[np.floating], groups: Indices, count: int) -> Indices:
    """Return the indices of the `count` smallest `values` in every group."""
    order = np.lexsort((values, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return np.asarray(order[ranks < count])


def _locate_frames(frames: Indices, starts: Indices, hop_samples: int) -> tuple[Indices, Indices]:
    """Convert frames of concatenated signals to each one's signal index and sample."""
    indices = np.searchsorted(starts, frames, "right") - 1
    return indices, (frames - starts[indices]) * hop_samples


def _limit_per_block(candidates: list[Candidate]) -> list[Candidate]:
    """Keep the first `CANDIDATES_PER_BLOCK` distinct alignments in every block of a query signal."""
    alignments: dict[tuple[int, int], list[tuple[int, int]]] = {}
    selected = []
    for candidate in candidates:
        block = candidate.query_sample // (ANCHOR_BLOCK_FRAMES * QUERY_HOP_SAMPLES)
        known = alignments.setdefault((candidate.query_index, block), [])
        index, lag = candidate.reference_index, candidate.reference_sample - candidate.query_sample
        is_new = all(index != other or abs(lag - other_lag) > DELAY_SAMPLES for other, other_lag in known)
        if is_new and len(known) < CANDIDATES_PER_BLOCK:
            known.append((index, lag))
            selected.append(candidate)
    return selected
