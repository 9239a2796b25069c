"""Positions a plan's utterances and bouts in the audio stream."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from infantsim.seeds import generator
from infantsim.units import FRAME_SAMPLES, SAMPLE_RATE_HZ, Doubles

from ...labels import MIN_STEPS_PER_DAY, STEP_SAMPLES, Integers
from ..acoustics.playback import scale_samples
from ..parameters import HomeParameters
from .day_plan import DayPlan

MARGIN_FRACTION_RANGE, MAX_MARGIN_GAP_SAMPLES = (0.2, 0.45), round(0.6 * SAMPLE_RATE_HZ)
"""An attention span extends into each adjacent gap by under half of the capped gap, so two spans never touch."""


class Timeline(NamedTuple):
    """Samples from the start of the day. All arrays but `bout_starts` have one entry per utterance."""

    step_count: int
    bout_starts: Integers
    """Where the noise and the scene change: in the middle of a gap, after most of the previous utterance's tail."""
    decision_times: Integers
    """The start of the preceding gap. The gaze of the step that contains it applies to the utterance."""
    onsets: Integers
    ends: Integers
    tail_ends: Integers
    """The end of the reverberation."""
    span_frames: Integers
    clocks_s: Doubles


class TimelineBuilder:
    """Replacing a clip of `plan` changes no position before that utterance's end, so a day can be revised."""

    def __init__(
        self, settings: HomeParameters, plan: DayPlan, has_span: NDArray[np.bool_], response_lengths: Integers
    ) -> None:
        self._plan, self._keeps_silences = plan, settings.silences == "keep"
        self._tail_lengths = response_lengths[plan.playbacks.response_indices] - 1
        self._image_indices = np.flatnonzero(has_span & settings.pictures)
        gaps = np.minimum(np.append(plan.gap_samples, MAX_MARGIN_GAP_SAMPLES), MAX_MARGIN_GAP_SAMPLES)
        fractions = generator(plan.seed, "timeline", plan.day).uniform(
            *MARGIN_FRACTION_RANGE, (2, len(has_span))
        )
        margins = (np.array([-gaps[:-1], gaps[1:]]) * fractions).astype(np.int64)
        self._span_offsets = margins + round(settings.attention_lag_s * SAMPLE_RATE_HZ)
        edges = plan.bout_indices.searchsorted(np.arange(len(plan.bouts.activities) + 1))
        self._first_indices = edges[:-1]
        self._first_gaps = gaps[edges[:-1]] * (edges[1:] > edges[:-1])

    def build_timeline(self) -> Timeline:
        plan, firsts = self._plan, self._first_indices
        bouts, bout_indices = plan.bouts, plan.bout_indices
        lengths = scale_samples(plan.clips.sample_counts, plan.playbacks.speeds_percent)
        elapsed = _accumulate_from_zero(plan.gap_samples + lengths)
        silences = _accumulate_from_zero(bouts.lead_in_samples + bouts.lead_out_samples)
        ends = elapsed[1:] + (silences[:-1] + bouts.lead_in_samples)[bout_indices]
        spans = np.array([ends - lengths, ends]) + self._span_offsets

        lead_ins = _accumulate_from_zero(bouts.lead_in_samples)
        absorbed = lead_ins[bout_indices + 1]
        total_delays = self._accumulate_delays(spans, absorbed)
        previous_delays, delays = (np.maximum(d - absorbed, 0) for d in (total_delays[:-1], total_delays[1:]))
        bout_starts = elapsed[firsts] + silences[:-1] + np.maximum(total_delays[firsts] - lead_ins[:-1], 0)
        bout_starts += self._first_gaps // 2
        bout_starts[0] = 0
        spans += delays
        span_frames = np.array([-(spans[0] // -FRAME_SAMPLES), spans[1] // FRAME_SAMPLES])
        onsets, decision_times = ends - lengths + delays, ends - lengths - plan.gap_samples + previous_delays
        tail_ends = onsets + lengths + self._tail_lengths

        elapsed_s = np.append(0, (plan.pauses_s + lengths / SAMPLE_RATE_HZ).cumsum())
        clocks_s = (bouts.clocks_s - elapsed_s[firsts])[bout_indices] + elapsed_s[:-1] + plan.pauses_s
        clocks_s += delays * (self._keeps_silences / SAMPLE_RATE_HZ)
        stream_end = elapsed[-1] + silences[-1] + max(total_delays[-1] - lead_ins[-1], 0)
        end = max(stream_end, tail_ends.max(initial=0), span_frames[1].max(initial=0) * FRAME_SAMPLES)
        step_count = max(int(-(end // -STEP_SAMPLES)), MIN_STEPS_PER_DAY)
        return Timeline(
            step_count,
            bout_starts,
            decision_times,
            onsets,
            onsets + lengths,
            tail_ends,
            span_frames,
            clocks_s,
        )

    def _accumulate_delays(self, spans: Integers, absorbed: Integers) -> Integers:
        """Delay each span that has an image to a step without another span, because a step has one image.

        The silence before a later bout absorbs the delay. `absorbed` is the cumulative silence at each utterance,
        and element i + 1 of the result minus `absorbed[i]` is the delay of utterance i, if positive.
        """
        totals, total, next_start = np.zeros(len(absorbed) + 1, np.int64), 0, 0
        indices, values = self._image_indices, []
        for start, end, silence in zip(*spans[:, indices].tolist(), absorbed[indices].tolist(), strict=True):
            delay = max(total - silence, next_start - start, 0)
            next_start = -((end + delay) // -STEP_SAMPLES) * STEP_SAMPLES + FRAME_SAMPLES
            values.append(total := delay + silence)
        totals[indices + 1] = values
        return np.maximum.accumulate(totals)


def _accumulate_from_zero(values: Integers) -> Integers:
    sums = np.zeros(len(values) + 1, np.int64)
    values.cumsum(out=sums[1:])
    return sums
