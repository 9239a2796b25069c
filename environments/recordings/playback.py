"""One day of a user's recordings: positioned as data, and then streamed from disk step by step."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from infantsim.io.audio import AudioFile
from infantsim.materials.corpus.segment import Segment, add_row_context
from infantsim.seeds import derive_seed, generator
from infantsim.settings import InputError
from infantsim.units import FRAME_SAMPLES, SAMPLE_RATE_HZ, Floats, db_spl_to_pascals

from ..base import MAX_PRESSURE_PA
from ..day import Day
from ..labels import MIN_STEPS_PER_DAY, STEP_SAMPLES, DayLabels, build_utterance_row, pad_object_ids
from .day_assignment import DayAssignment, get_attended_objects

MARGIN_FRAMES = 15
"""An attention span extends this far on each side of its utterance, unless it would touch another span."""


class PositionedSegment(NamedTuple):
    """A segment, from sample `start` of the day to sample `end`."""

    start: int
    end: int
    segment: Segment


_Layout = tuple[list[PositionedSegment], list[PositionedSegment], int]
"""A day's audible intervals, its utterances, and its length in samples."""


class RecordedDay(Day):
    """`labels` are computed unless they are given."""

    def __init__(
        self, assignment: DayAssignment, seed: int, day: int, labels: DayLabels | None = None
    ) -> None:
        self._assignment, self._settings, self._seed, self._day = assignment, assignment.settings, seed, day
        segments = list(assignment.get_segments(day))
        position_segments = self._position_files if assignment.is_continuous else self._position_utterances
        self._audible, self._unsorted_utterances, self._sample_count = position_segments(segments)
        self.labels = labels or self._build_labels()

    @cached_property
    def utterances(self) -> list[PositionedSegment]:
        return sorted(self._unsorted_utterances, key=lambda utterance: (utterance.start, utterance.end))

    def _position_utterances(self, segments: list[Segment]) -> _Layout:
        if self._settings.order == "shuffled":
            order = generator(self._seed, "order", self._day).permutation(len(segments))
            segments = [segments[i] for i in order]
        utterances, start = [], (gap := round(self._settings.gap_s * SAMPLE_RATE_HZ))
        for segment in segments:
            end = start + _convert_samples(segment.span[1] - segment.span[0], segment.audio)
            utterances.append(PositionedSegment(start, end, segment))
            start = end + gap
        return utterances, utterances, start

    def _position_files(self, segments: list[Segment]) -> _Layout:
        """Concatenate the files. Their held-out intervals are silent."""
        offsets, sample_count = dict[AudioFile, int](), 0
        for audio in dict.fromkeys(segment.audio for segment in segments):
            offsets[audio] = sample_count
            sample_count += _convert_samples(audio.sample_count, audio)

        def position_segment(segment: Segment) -> PositionedSegment:
            start, end = (offsets[segment.audio] + _convert_samples(i, segment.audio) for i in segment.span)
            return PositionedSegment(start, end, segment)

        intervals = self._assignment.manifest.continuous_training_split.utterances
        audible = [position_segment(interval) for interval in intervals if interval.audio in offsets]
        return sorted(audible, key=lambda s: s.start), list(map(position_segment, segments)), sample_count

    def _build_labels(self) -> DayLabels:
        assignment, spans = self._assignment, self._compute_spans()
        object_ids = {name: i for i, name in enumerate(assignment.objects, 1)}
        speaker_ids = {name: i for i, name in enumerate(assignment.speakers, 1)}
        segments = [utterance.segment for utterance in self.utterances]
        named = [[object_ids[name] for name in segment.objects] for segment in segments]
        return DayLabels(
            max(-(self._sample_count // -STEP_SAMPLES), MIN_STEPS_PER_DAY),
            np.array([utterance.start for utterance in self.utterances], np.int64),
            np.array([utterance.end for utterance in self.utterances], np.int64),
            np.array([speaker_ids[segment.speaker] for segment in segments], np.int64),
            np.array([self._get_register(segment) == "child" for segment in segments], np.bool_),
            np.array([derive_seed(_format_segment_id(segment)) for segment in segments], np.int64),
            pad_object_ids(named, max([1, *map(len, named)])),
            pad_object_ids(
                ([object_ids[name] for name in names] for names, _ in spans), assignment.slot_count
            ),
            np.array([(frames.start, frames.stop) for _, frames in spans], np.int64).reshape(-1, 2).T.copy(),
        )

    def _get_register(self, segment: Segment) -> str:
        return segment.row.get_cell("register").lower() or self._settings.addressee

    def build_rows(self, utterances: slice) -> list[dict[str, Any]]:
        attended_ids = self.labels.attended_ids[utterances].tolist()
        return [
            build_utterance_row(
                self._day,
                start,
                end,
                speaker=segment.speaker,
                register=self._get_register(segment),
                language=self._settings.language,
                text=segment.text,
                named=segment.objects,
                attended=[self._assignment.objects[i - 1] for i in ids if i],
                clock_s=round(start / SAMPLE_RATE_HZ, 3),
                voice=segment.speaker,
                recording=_format_segment_id(segment),
            )
            for (start, end, segment), ids in zip(self.utterances[utterances], attended_ids, strict=True)
        ]

    def _compute_spans(self) -> list[tuple[tuple[str, ...], range]]:
        """Return each utterance's attended objects and attention frames.

        Spans never touch: neighbours split the pause between them, and of two that overlap the first is truncated.
        """
        spans: list[tuple[tuple[str, ...], range]] = []
        previous = None
        for i, (start, end, segment) in enumerate(self.utterances):
            attended = self._select_attended(segment)
            first_frame = max(start // FRAME_SAMPLES - MARGIN_FRAMES, 0)
            if attended and previous is not None and spans[previous][1].stop >= first_frame:
                first_frame = (min(self.utterances[previous].end, start) + start) // 2 // FRAME_SAMPLES
                truncated = range(spans[previous][1].start, first_frame - 1)
                spans[previous] = spans[previous][0] if truncated else (), truncated
            spans.append((attended, range(first_frame, -(end // -FRAME_SAMPLES) + MARGIN_FRAMES)))
            previous = i if attended else previous
        return spans

    def _select_attended(self, segment: Segment) -> tuple[str, ...]:
        attended, objects = get_attended_objects(segment), self._assignment.objects
        if attended or not segment.objects or self._settings.unattended == "nothing":
            return tuple(sorted(attended))  # listing the named object first would leak the label
        return (objects[derive_seed(self._seed, "unattended", _format_segment_id(segment)) % len(objects)],)

    def stream_audio(self, first_step: int) -> Iterator[Floats]:
        """Decoding starts at a segment boundary, because the resampler is stateful."""
        audible = [interval for interval in self._audible if interval.end > first_step * STEP_SAMPLES]
        origin_step = min(audible[0].start // STEP_SAMPLES, first_step) if audible else first_step
        steps = _rechunk_blocks(self._decode_blocks(audible, origin_step * STEP_SAMPLES))
        return islice(steps, first_step - origin_step, None)

    def _decode_blocks(self, audible: list[PositionedSegment], position: int) -> Iterator[Floats]:
        """Yield the audio from sample `position` in blocks, followed by unlimited silence."""
        silence = np.zeros(STEP_SAMPLES, np.float32)
        for start, end, segment in audible:
            step_count, remainder = divmod(start - position, STEP_SAMPLES)
            yield from chain(repeat(silence, step_count), [silence[:remainder]])
            position = start
            with add_row_context(segment.row):
                gain = self._compute_gain(segment)
                for block in segment.audio.stream_resampled(*segment.span):
                    block = block[: end - position] * gain
                    if np.abs(block).max(initial=0) > MAX_PRESSURE_PA:
                        raise InputError(
                            f"{segment.file} would peak above 140 dB SPL. "
                            "Lower level_db or full_scale_db, or save the samples in the range -1 to 1."
                        )
                    position += len(block)
                    yield block
        yield from repeat(silence)

    def _compute_gain(self, segment: Segment) -> np.float32:
        level_db, full_scale_db = self._settings.level_db, self._settings.full_scale_db
        if level_db is None:
            return np.float32(db_spl_to_pascals(full_scale_db) if full_scale_db else 1)
        energy, sample_count = 0.0, 0
        for block in segment.audio.stream_resampled(*segment.span):
            energy, sample_count = energy + float(np.dot(block, block)), sample_count + len(block)
        return np.float32(db_spl_to_pascals(level_db) / math.sqrt(energy / sample_count))


def _format_segment_id(segment: Segment) -> str:
    return f"{segment.audio.digest[:16]}-{segment.span[0]}-{segment.span[1]}"


def _convert_samples(sample_count: int, audio: AudioFile) -> int:
    """Convert a count at the file's sample rate to one at `SAMPLE_RATE_HZ`."""
    return round(sample_count * SAMPLE_RATE_HZ / audio.rate_hz)


def _rechunk_blocks(blocks: Iterator[Floats]) -> Iterator[Floats]:
    step, filled = np.empty(STEP_SAMPLES, np.float32), 0
    for block in blocks:
        while len(block):
            head, block = block[: STEP_SAMPLES - filled], block[STEP_SAMPLES - filled :]
            step[filled : filled + len(head)] = head
            filled += len(head)
            if filled == STEP_SAMPLES:
                yield step
                step, filled = np.empty(STEP_SAMPLES, np.float32), 0
