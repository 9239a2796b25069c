"""Attaches word and phone segments to the utterances that contain them."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from infantsim.materials.corpus.segment import ALIGNMENT_TOLERANCE_S, Segment

MAX_PAUSE_S = 1.0
"""In a file without utterance rows, a longer pause between a speaker's words or phones ends an utterance."""

_get_times = attrgetter("start_s", "end_s")


def build_utterances(segments: list[Segment], *, is_strict: bool) -> tuple[Segment, ...]:
    """Return the utterances in row order, with their parts (words and phones) and the objects those name.

    Manually annotated tiers rarely nest. Unless `is_strict`, utterances are extended or added to cover all parts.
    """
    groups: dict[tuple[Path, str], list[Segment]] = defaultdict(list)
    for segment in segments:
        groups[segment.file, segment.speaker].append(segment)
    segmented_files = {segment.file for segment in segments if segment.tier == "utterance"}
    result = []
    for (file, _), group in groups.items():
        parts = sorted((segment for segment in group if segment.tier != "utterance"), key=_get_times)
        utterances = sorted((segment for segment in group if segment.tier == "utterance"), key=_get_times)
        if parts and not (is_strict and file in segmented_files):
            utterances = _extend_utterances(utterances, parts)
        result += _attach_parts(utterances, parts) if parts else utterances
    row_indices = {id(segment.row): index for index, segment in enumerate(segments)}
    return tuple(sorted(result, key=lambda utterance: row_indices[id(utterance.row)]))


def _extend_utterances(utterances: list[Segment], parts: list[Segment]) -> list[Segment]:
    starts_s, extended, uncovered = [utterance.start_s for utterance in utterances], list(utterances), []
    for part in parts:
        midpoint_s = (part.start_s + part.end_s) / 2
        i = bisect_right(starts_s, midpoint_s) - 1
        if i < 0 or midpoint_s > extended[i].end_s:
            uncovered.append(part)
        elif part.start_s < extended[i].start_s or part.end_s > extended[i].end_s:
            start_s, end_s = min(extended[i].start_s, part.start_s), max(extended[i].end_s, part.end_s)
            extended[i] = replace(extended[i], start_s=start_s, end_s=end_s)
    return sorted(extended + _group_parts(uncovered, starts_s), key=_get_times)


def _group_parts(parts: list[Segment], boundaries_s: list[float]) -> list[Segment]:
    """Group consecutive parts into new utterances, none of which crosses one of the sorted `boundaries_s`."""
    utterances: list[Segment] = []
    for part in parts:
        if (
            utterances
            and part.start_s - utterances[-1].end_s <= MAX_PAUSE_S
            and bisect_right(boundaries_s, utterances[-1].start_s) == bisect_right(boundaries_s, part.start_s)
        ):
            utterances[-1] = replace(utterances[-1], end_s=max(part.end_s, utterances[-1].end_s))
        else:
            utterances.append(replace(part, tier="utterance", text="", objects=()))
    return utterances


def _attach_parts(utterances: list[Segment], parts: list[Segment]) -> list[Segment]:
    """Attach every part to all utterances that contain it. Both lists are sorted by time."""
    parts_by_utterance: list[list[Segment]] = [[] for _ in utterances]
    cursor = 0
    active_indices: list[int] = []
    for part in parts:
        while cursor < len(utterances) and utterances[cursor].start_s - ALIGNMENT_TOLERANCE_S <= part.start_s:
            active_indices.append(cursor)
            cursor += 1
        active_indices = [index for index in active_indices if utterances[index].end_s > part.start_s]
        parent_indices = [index for index in active_indices if _contains_part(utterances[index], part)]
        if not parent_indices and not part.exclusion_reason:
            raise part.row.make_error(
                f"this {part.tier} ({part.start_s:g} to {part.end_s:g} s) is not inside any utterance by "
                f"{part.speaker} in {part.file.name}. Check speaker, and measure times from the file's start."
            )
        for index in parent_indices:
            parts_by_utterance[index].append(part)
    return list(map(_merge_parts, utterances, parts_by_utterance))


def _contains_part(utterance: Segment, part: Segment) -> bool:
    midpoint_s = (part.start_s + part.end_s) / 2
    return utterance.start_s < midpoint_s and part.end_s <= utterance.end_s + ALIGNMENT_TOLERANCE_S


def _merge_parts(utterance: Segment, parts: list[Segment]) -> Segment:
    for part in parts:
        if part.split not in ("", utterance.split):
            raise part.row.make_error(
                f"this {part.tier} has split={part.split!r}, but its utterance on line "
                f"{utterance.row.line_number} has split={utterance.split!r}. Use the same split for both."
            )
    segments = [utterance, *parts]
    attended = tuple(dict.fromkeys(name for segment in segments for name in segment.attended or ()))
    return replace(
        utterance,
        text=utterance.text or " ".join(part.text for part in parts if part.tier == "word"),
        objects=tuple(dict.fromkeys(name for segment in segments for name in segment.objects)),
        attended=None if utterance.attended is None else attended,
        parts=tuple(part for part in parts if utterance.exclusion_reason or not part.exclusion_reason),
    )
