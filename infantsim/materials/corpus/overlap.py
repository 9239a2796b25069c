"""Detects train/test leakage: stimuli whose audio also occurs in the training input."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

from infantsim.io.audio import AudioFile, compute_sample_digest
from infantsim.materials.corpus.segment import Segment
from infantsim.materials.intervals import compute_union_duration_s


def compute_speech_duration_s(segments: Iterable[Segment]) -> float:
    """Return the time that `segments` cover in their files. Simultaneous speech is counted once."""
    intervals_s: dict[AudioFile, list[tuple[float, float]]] = defaultdict(list)
    for segment in segments:
        intervals_s[segment.audio].append((segment.start_s, segment.end_s))
    return sum(map(compute_union_duration_s, intervals_s.values()))


def expand_to_full_files(utterances: Sequence[Segment]) -> tuple[Segment, ...]:
    """Return the intervals between the held-out rows of every file that has a training row."""
    first_segments: dict[AudioFile, Segment] = {}
    gaps_s: dict[AudioFile, list[tuple[float, float]]] = defaultdict(list)
    for utterance in utterances:
        if utterance.is_training:
            first_segments.setdefault(utterance.audio, utterance)
        else:
            gaps_s[utterance.audio].append((utterance.start_s, utterance.end_s))
    segments = []
    for audio, template in first_segments.items():
        start_s = 0.0
        for gap_start_s, gap_end_s in [*sorted(gaps_s[audio]), (audio.duration_s, audio.duration_s)]:
            segments.append(replace(template, start_s=start_s, end_s=gap_start_s, parts=()))
            start_s = max(start_s, gap_end_s)
    return tuple(segment for segment in segments if segment.span[0] < segment.span[1])


def find_shared_audio(
    training: Sequence[Segment], stimuli: Sequence[Segment]
) -> Iterator[tuple[Segment, Segment]]:
    """Yield (stimulus, training segment) pairs that overlap in one recording or have identical samples.

    Only audio of equal length can be identical, so few files are decoded.
    """
    by_file: dict[AudioFile, list[Segment]] = defaultdict(list)
    by_length: dict[int, list[Segment]] = defaultdict(list)
    for segment in sorted(training, key=lambda segment: segment.start_s):
        by_file[segment.audio].append(segment)
        by_length[segment.span[1] - segment.span[0]].append(segment)
    latest_ending = {file: list(accumulate(group, _select_later_ending)) for file, group in by_file.items()}
    files_by_length: dict[int, list[AudioFile]] = defaultdict(list)
    for file in by_file:
        files_by_length[file.sample_count].append(file)

    @cache
    def find_copies(audio: AudioFile) -> list[AudioFile]:
        return [file for file in files_by_length[audio.sample_count] if _is_copy(file, audio)]

    @cache
    def index_by_digest(length: int) -> dict[bytes, Segment]:
        return {compute_sample_digest(segment.audio, *segment.span): segment for segment in by_length[length]}

    for stimulus in stimuli:
        start, end = stimulus.span
        for file in find_copies(stimulus.audio):
            started_count = bisect_left(by_file[file], end, key=lambda segment: segment.span[0])
            if started_count and start < latest_ending[file][started_count - 1].span[1]:
                yield stimulus, latest_ending[file][started_count - 1]
        candidates = index_by_digest(end - start)
        if candidates and (duplicate := candidates.get(compute_sample_digest(stimulus.audio, start, end))):
            yield stimulus, duplicate


def _select_later_ending(first: Segment, second: Segment) -> Segment:
    return second if second.end_s > first.end_s else first


def _is_copy(first: AudioFile, second: AudioFile) -> bool:
    sample_digests = (compute_sample_digest(file, 0, file.sample_count) for file in (first, second))
    return first.digest == second.digest or len(set(sample_digests)) == 1
