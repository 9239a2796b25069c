"""Assigns the segments of a user's corpus to days since birth."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from infantsim.io.audio import AUDIO_SUFFIXES, AudioFile
from infantsim.io.files import normalize_file_name
from infantsim.materials.corpus.manifest import Manifest, load_manifest
from infantsim.materials.corpus.segment import Segment, make_duration_error
from infantsim.seeds import generator
from infantsim.settings import InputError, format_suggestion
from infantsim.units import months_to_days

from .parameters import RecordingsParameters

MAX_LABEL_COUNT = 32_767
UTTERANCE_MODE_KEYS = ("speech_hours_per_day", "order", "gap_s", "level_db")


class DayAssignment:
    """Construction validates the corpus and its audio against the settings."""

    def __init__(self, settings: RecordingsParameters, manifest: Manifest) -> None:
        self.settings, self.manifest = settings, manifest
        training_split = manifest.select_training_split()
        self.segments = segments = training_split.utterances
        self.unsegmented = [segment for segment in segments if segment.is_too_long]
        """Rows too long to be utterances, such as an unannotated day-long file."""
        is_day_long = bool(self.unsegmented) or any(segment.is_day_long for segment in segments)
        self.is_continuous = settings.play == "whole" if settings.play else is_day_long
        self.objects = tuple(sorted({name for s in segments for name in s.objects + get_attended_objects(s)}))
        self.speakers = sorted({segment.speaker for segment in segments})
        self.slot_count = max(1, *(len(get_attended_objects(segment)) for segment in segments))
        self._validate_corpus(segments)
        ages = _resolve_ages_months(settings, segments)
        self._has_ages = ages is not None
        self.is_repeated = not self._has_ages if settings.repeat is None else settings.repeat
        by_first_day: dict[int, list[Segment]] = defaultdict(list)
        for i, segment in enumerate(segments):
            parts = _split_into_minutes(segment) if segment.is_too_long else [segment]
            by_first_day[months_to_days(ages[i]) if ages else 0] += parts
        by_day: dict[int, list[Segment]] = defaultdict(list)
        for first_day, group in sorted(by_first_day.items()):
            for day, day_segments in enumerate(self._split_into_days(group), first_day):
                by_day[day] += day_segments
        self.segments_by_day = dict(sorted(by_day.items()))
        """Excludes the days that only replay others."""
        self._days = list(self.segments_by_day)
        (manifest.continuous_training_split if self.is_continuous else training_split).validate_audio()

    def get_segments(self, day: int) -> Sequence[Segment]:
        """Return a day's segments. A repeat replays the latest recording if there are ages, and otherwise cycles."""
        if day in self.segments_by_day or not self.is_repeated or day < self._days[0]:
            return self.segments_by_day.get(day, ())
        if self._has_ages:
            return self.segments_by_day[self._days[bisect_right(self._days, day) - 1]]
        return self.segments_by_day[day % len(self._days)]

    def find_next_day(self, day: int) -> int:
        """Return the first later day with audio, or `day + 1` if there is none."""
        later_days = self._days[bisect_right(self._days, day) :]
        return day + 1 if self.get_segments(day + 1) or not later_days else later_days[0]

    def _split_into_days(self, segments: list[Segment]) -> list[list[Segment]]:
        """Fill consecutive days. Complete files with the same age share a day as long as they fit."""
        if self.is_continuous:
            by_file: dict[AudioFile, list[Segment]] = defaultdict(list)
            for segment in segments:
                by_file[segment.audio].append(segment)
            units = [(audio.duration_s, group) for audio, group in by_file.items()]
            capacity_s = 24 * 3600 if self._has_ages else 0.0
        else:
            if self.settings.order == "shuffled":
                segments = [segments[i] for i in generator("recordings", "days").permutation(len(segments))]
            units = [(segment.duration_s, [segment]) for segment in segments]
            capacity_s = 3600 * (self.settings.speech_hours_per_day or 24)
        days: list[list[Segment]] = []
        filled_s = 0.0
        for duration_s, group in units:
            if not days or filled_s + duration_s > capacity_s:
                days.append([])
                filled_s = 0.0
            days[-1] += group
            filled_s += duration_s
        return days

    def _validate_corpus(self, segments: Sequence[Segment]) -> None:
        settings = self.settings
        for key in UTTERANCE_MODE_KEYS if self.is_continuous else ():
            if getattr(settings, key) != type(settings).model_fields[key].default:
                raise InputError(
                    f'{key} has no effect on complete files. Remove it or set play = "utterances".'
                )
        for segment in [] if self.is_continuous else self.unsegmented:
            raise make_duration_error(segment.row, segment.audio, segment.duration_s)
        if settings.level_db and settings.full_scale_db:
            raise InputError("full_scale_db has no effect with level_db. Remove one of them.")
        if max(len(self.objects), len(self.speakers)) > MAX_LABEL_COUNT:
            raise InputError(f"{settings.recordings} has over {MAX_LABEL_COUNT:,} objects or speakers.")
        ages: dict[AudioFile, float | None] = {}
        for segment in segments:
            if (register := segment.row.get_cell("register")).lower() not in ("", "child", "adult"):
                raise segment.row.make_error(f"register = {register!r} must be child, adult or empty.")
            has_conflict = ages.setdefault(segment.audio, segment.age_months) != segment.age_months
            if has_conflict and self.is_continuous and settings.age_months is None:
                raise segment.row.make_error(f"{segment.file.name} has two values of age_months. Use one.")


_CACHED_ASSIGNMENTS: dict[Path, DayAssignment] = {}


def load_day_assignment(settings: RecordingsParameters) -> DayAssignment:
    """Return the assignment, reusing the previous one if neither the settings nor the corpus changed."""
    manifest, cached = load_manifest(settings.recordings), _CACHED_ASSIGNMENTS.get(settings.recordings)
    if not cached or cached.settings != settings or cached.manifest is not manifest:
        cached = _CACHED_ASSIGNMENTS[settings.recordings] = DayAssignment(settings, manifest)
    return cached


def get_attended_objects(segment: Segment) -> tuple[str, ...]:
    """Return the attended objects, which are the named ones if the corpus has no attended column."""
    return segment.objects if segment.attended is None else segment.attended


def _split_into_minutes(segment: Segment) -> list[Segment]:
    """Split a long row, so that an excerpt can end inside it. Only the first minute keeps the labels."""
    edges_s = np.linspace(segment.start_s, segment.end_s, round(segment.duration_s / 60) + 1).tolist()
    unlabeled = replace(segment, text="", objects=(), attended=(), parts=())
    return [
        replace(unlabeled if i else segment, start_s=start_s, end_s=end_s)
        for i, (start_s, end_s) in enumerate(pairwise(edges_s))
    ]


def _resolve_ages_months(settings: RecordingsParameters, segments: Sequence[Segment]) -> list[float] | None:
    """Return each segment's age, or None if no recording has one."""
    configured = settings.age_months
    if configured is not None and not isinstance(configured, dict):
        return [configured] * len(segments)
    by_stem = {_normalize_stem(name): age for name, age in (configured or {}).items()}
    stems = {file: _normalize_stem(file.name) for file in {segment.file for segment in segments}}
    for stem in by_stem.keys() - stems.values():
        hint = format_suggestion(stem, sorted(stems.values())[:1000])
        raise InputError(f"age_months: {settings.recordings} has no recording named {stem}. {hint}")
    ages = [by_stem.get(stems[segment.file], segment.age_months) for segment in segments]
    known_ages = [age for age in ages if age is not None]
    if known_ages and len(known_ages) < len(ages):
        segment = segments[ages.index(None)]
        raise segment.row.make_error(
            f"{segment.file.name} has no age, but other recordings do. Fill in the age_months column, "
            f'or set environment.age_months = {{ "{segment.file.stem}" = 6.5 }}.'
        )
    return known_ages or None


def _normalize_stem(file_name: str) -> str:
    stem, dot, suffix = normalize_file_name(file_name).rpartition(".")
    return stem if dot + suffix in AUDIO_SUFFIXES else normalize_file_name(file_name)
