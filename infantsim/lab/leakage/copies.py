"""Finds stimuli whose audio occurs in the training audio, by content. The training audio's hashes are cached.

Spectral hashes retrieve candidates, and a copy's phases agree by at least 0.72 out of 1. On two talkers not used
for tuning (FSDD nicolas, ARCTIC slt), it rejected none of 794 other recordings by the same talker. It missed none
of 1,390 re-encoded copies and 0.25 s excerpts, 2 of 278 copies at 20 dB SNR or in 8 bits, and 2 of 511 MP3s cut
from a longer recording. An hour of audio takes 1 CPU-second. It misses a copy with another speed or pitch, or mixed
with sound of a similar level, and finds pure tones and audio under 0.1 s only if identical.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import soxr

from infantsim.io.audio import AudioFile
from infantsim.io.cache import get_cached_bytes
from infantsim.lab.leakage.hashing import RATE_HZ, Candidate, Hashes, HashQuery, compute_index_hashes
from infantsim.lab.leakage.verification import CONTEXT_SAMPLES, MIN_PHASE_AGREEMENT, compute_phase_agreement
from infantsim.materials.corpus.segment import Segment
from infantsim.units import Floats

VERSION = 2
"""Part of the cache keys. Incremented whenever a hash or a verdict could change."""
CHUNK_S, CHUNK_OVERLAP_S = 60, 1
INDEX_BATCH_S, QUERY_BATCH_S = 3600, 600
"""The duration of audio per cache file and per query, which bound memory use."""


class AudioMatch(NamedTuple):
    """A stimulus and a training segment, by index, that are compared around `time_s` of the training file."""

    stimulus_index: int
    training_index: int
    time_s: float
    phase_agreement: float


class _Chunk(NamedTuple):
    """Part of a segment, in samples at the file's rate."""

    segment_index: int
    audio: AudioFile
    start: int
    end: int


def find_copies(training: Sequence[Segment], stimuli: Sequence[Segment]) -> list[AudioMatch]:
    """Return, in the order of `stimuli`, a match for each one that shares audio with a segment of `training`."""
    matches: dict[int, AudioMatch] = {}
    training_batches = list(_iter_batches(training, INDEX_BATCH_S))
    training_chunks = list(chain.from_iterable(training_batches))
    for stimulus_chunks in _iter_batches(stimuli, QUERY_BATCH_S):
        signals = list(_read_chunks(stimulus_chunks))
        for candidate in HashQuery(signals).find_candidates(map(_load_hashes, training_batches)):
            if (index := stimulus_chunks[candidate.query_index].segment_index) in matches:
                continue
            chunk = training_chunks[candidate.reference_index]
            agreement = _verify_candidate(candidate, signals[candidate.query_index], chunk)
            if agreement >= MIN_PHASE_AGREEMENT:
                time_s = chunk.start / chunk.audio.rate_hz + candidate.reference_sample / RATE_HZ
                matches[index] = AudioMatch(index, chunk.segment_index, time_s, agreement)
    return sorted(matches.values())


def _iter_batches(segments: Sequence[Segment], batch_s: float) -> Iterator[list[_Chunk]]:
    """Split the segments into overlapping chunks, in file order, and yield about `batch_s` of them at a time."""
    batch: list[_Chunk] = []
    duration_s = 0.0
    for index, segment in sorted(enumerate(segments), key=lambda item: (item[1].audio.digest, item[1].span)):
        (first, last), rate_hz = segment.span, segment.audio.rate_hz
        for start in range(first, max(last - CHUNK_OVERLAP_S * rate_hz, first + 1), CHUNK_S * rate_hz):
            end = min(start + (CHUNK_S + CHUNK_OVERLAP_S) * rate_hz, last)
            batch.append(_Chunk(index, segment.audio, start, end))
            if (duration_s := duration_s + (end - start) / rate_hz) >= batch_s:
                yield batch
                batch, duration_s = [], 0.0
    if batch:
        yield batch


def _read_chunks(chunks: Iterable[_Chunk]) -> Iterator[Floats]:
    """Yield every chunk at `RATE_HZ`. Consecutive chunks of a file share one open file."""
    for audio, file_chunks in groupby(chunks, key=lambda chunk: chunk.audio):
        with audio.open_file() as file:
            for chunk in file_chunks:
                samples = np.concatenate(list(audio.read_blocks(file, chunk.start, chunk.end)))
                yield soxr.resample(samples - samples.mean(), audio.rate_hz, RATE_HZ, "MQ")


def _load_hashes(chunks: list[_Chunk]) -> list[Hashes]:
    def build_index() -> bytes:
        hashes = list(map(compute_index_hashes, _read_chunks(chunks)))
        np.savez(buffer := io.BytesIO(), hashes=np.concatenate(hashes), counts=list(map(len, hashes)))
        return buffer.getvalue()

    key = [VERSION, [[chunk.audio.digest, chunk.start, chunk.end] for chunk in chunks]]
    with np.load(io.BytesIO(get_cached_bytes("audio-hashes", key, build_index))) as index:
        return np.split(index["hashes"], index["counts"].cumsum()[:-1])


def _verify_candidate(candidate: Candidate, stimulus: Floats, chunk: _Chunk) -> float:
    """Compare the audio that the stimulus and the training chunk both have around the hash match."""
    scale = chunk.audio.rate_hz / RATE_HZ
    before = min(CONTEXT_SAMPLES, candidate.query_sample, candidate.reference_sample)
    start = min(chunk.start + round((candidate.reference_sample - before) * scale), chunk.end - 1)
    end = min(start + round((before + CONTEXT_SAMPLES) * scale), chunk.end)
    (reference,) = _read_chunks([chunk._replace(start=start, end=end)])
    excerpt = stimulus[candidate.query_sample - before :][: len(reference)]
    return compute_phase_agreement(excerpt, reference[: len(excerpt)])
