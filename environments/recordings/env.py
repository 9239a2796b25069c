"""`infantsim/Recordings-v0`: a user's recordings, played unmodified."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from infantsim.contracts import Excerpt, Said
from infantsim.settings import InputError
from infantsim.units import Floats

from ..base import DayEnv
from ..labels import STEP_SAMPLES, DayLabels
from .playback import RecordedDay
from .settings import RecordingsSettings


class RecordingsEnv(DayEnv):
    """Day-long recordings, or a fixed corpus utterance by utterance, with no added reverberation or noise.

    The keywords are the fields of `RecordingsSettings`, and `DayEnv` specifies episodes, observations and info.
    Audio is streamed from disk. `reset` skips days without audio unless `options` selects one, which is then 12 s
    of silence. The action has no effect, and the `snr_db` of every utterance is inf.
    """

    settings_type = RecordingsSettings
    settings: RecordingsSettings

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.settings = RecordingsSettings.from_table(settings)
        objects, slot_count = self.settings.assignment.objects, self.settings.assignment.slot_count
        has_log_mel, has_oracle = bool(self.settings.features), self.settings.oracle
        super().__init__(render_mode, objects, slot_count, has_log_mel=has_log_mel, has_oracle=has_oracle)

    def _get_next_day(self, day: int | None) -> int:
        return self.settings.assignment.find_next_day(-1 if day is None else day)

    def _create_day(self, seed: int, day: int) -> RecordedDay:
        if day < 0:
            raise InputError(f"day {day} is before birth, but recordings start at day 0.")
        return RecordedDay(self.settings.assignment, seed, day)

    def plan_day(self, seed: int, day: int) -> tuple[int, int, DayLabels]:
        return seed, day, self._create_day(seed, day).labels

    def _load_plan(self, plan: tuple[int, int, DayLabels]) -> RecordedDay:
        return RecordedDay(self.settings.assignment, *plan)

    def transcript(self, seed: int, day: int) -> Iterator[dict[str, Any]]:
        """Implement `contracts.Inspectable`."""
        return iter(self._create_day(seed, day).build_rows(slice(None)))

    def excerpts(self, seed: int, day: int) -> Iterator[Excerpt]:
        """Implement `contracts.Inspectable`. The speech stem is the audio during utterances; the rest is noise."""
        recorded_day = self._create_day(seed, day)
        labels = recorded_day.labels
        for step_index, audio in zip(range(labels.step_count), recorded_day.stream_audio(0), strict=False):
            speech, start = np.zeros_like(audio), step_index * STEP_SAMPLES
            for i in np.flatnonzero((labels.onsets < start + STEP_SAMPLES) & (labels.ends > start)):
                interval = slice(max(labels.onsets[i] - start, 0), labels.ends[i] - start)
                speech[interval] = audio[interval]
            starting = labels.find_starting(range(step_index, step_index + 1))
            rows = enumerate(recorded_day.build_rows(starting), starting.start)
            yield Excerpt(speech, audio - speech, audio, [_build_record(recorded_day, *row) for row in rows])

    def responses(self, seed: int) -> dict[str, Floats]:
        """Implement `contracts.Inspectable`. No room is applied."""
        return {}


def _build_record(day: RecordedDay, index: int, row: dict[str, Any]) -> Said:
    segment = day.utterances[index].segment
    parts, origin_s = segment.parts, segment.start_s
    words, phones = (
        [(part.start_s - origin_s, part.end_s - origin_s, part.text) for part in parts if part.tier == tier]
        for tier in ("word", "phone")
    )
    return Said(row, words, phones, day.get_attention_interval_s(index))
