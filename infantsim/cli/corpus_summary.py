"""`infantsim corpus`: validates a corpus, summarizes it and optionally converts it to a manifest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from infantsim.formatting import format_count, format_list, format_range
from infantsim.io.outputs import stage_outputs
from infantsim.materials.corpus.corpus_reader import read_corpus_rows
from infantsim.materials.corpus.format_detection import list_corpus_files
from infantsim.materials.corpus.manifest import parse_utterances, validate_segment_audio
from infantsim.materials.corpus.manifest_builder import NO_TIMES, ManifestBuilder
from infantsim.materials.corpus.manifest_writer import write_manifest
from infantsim.materials.corpus.overlap import expand_to_full_files
from infantsim.materials.corpus.segment import Segment
from infantsim.settings import InputError

MAX_LISTED_NAMES = 12


def summarize_corpus(
    path: Path, output_path: Path | None, objects: Sequence[str] = (), *, overwrite: bool = False
) -> str:
    """Summarize a corpus, whose audio may be missing. Utterances whose text mentions `objects` are labeled."""
    path, output_path = path.expanduser().absolute(), output_path and output_path.expanduser().absolute()
    if output_path and (output_path.suffix.lower() != ".csv" or output_path.is_dir()):
        raise InputError(f"--out {output_path} is not a CSV file. Use a file name that ends in .csv.")
    files = list_corpus_files(path)
    builder = read_corpus_rows(path, files)
    utterances = parse_utterances(builder, require_audio=False)
    if objects:
        utterances = _label_objects(utterances, objects)
    decodable = [s for s in utterances if not s.exclusion_reason and not s.audio.is_missing]
    validate_segment_audio([segment for segment in decodable if not segment.is_day_long])
    validate_segment_audio(expand_to_full_files([segment for segment in decodable if segment.is_day_long]))
    lines = list(_format_summary(utterances, builder))
    if output_path:
        directory, inputs = output_path.parent, {path, *builder.companion_files}
        inputs |= {row.path for row in builder.rows} | {segment.file for segment in utterances}
        with stage_outputs(
            directory, [output_path.name], inputs=inputs, overwrite=overwrite
        ) as staging_directory:
            write_manifest(utterances, staging_directory / output_path.name, directory)
        lines.append(f"Manifest: {output_path}")
    return "\n".join(lines)


def _label_objects(utterances: Sequence[Segment], objects: Sequence[str]) -> tuple[Segment, ...]:
    patterns = {name: re.compile(rf"(?<!\w){re.escape(name)}(e?s)?(?!\w)", re.IGNORECASE) for name in objects}

    def label_utterance(utterance: Segment) -> Segment:
        mentioned = (name for name, pattern in patterns.items() if pattern.search(utterance.text))
        return replace(utterance, objects=tuple(dict.fromkeys([*utterance.objects, *mentioned])))

    return tuple(map(label_utterance, utterances))


def _format_summary(utterances: Sequence[Segment], builder: ManifestBuilder) -> Iterator[str]:
    usable = [segment for segment in utterances if not segment.exclusion_reason]
    tiers = Counter(part.tier for segment in utterances for part in segment.parts)
    parts = f"{format_count(tiers['word'], 'timed word')} and {format_count(tiers['phone'], 'phone')}"
    yield f"Read {format_count(len(utterances), 'utterance')}, with {parts}."
    yield f"Usable as recordings: {format_count(len(usable), 'utterance')}, {_format_duration(usable)}."
    by_speaker: dict[str, list[Segment]] = defaultdict(list)
    for segment in utterances:
        by_speaker[segment.speaker].append(segment)
    talkers = sorted(by_speaker.items(), key=lambda item: -len(item[1]))
    totals = (f"{name} [{len(segments):,}, {_format_duration(segments)}]" for name, segments in talkers)
    yield f"Talkers ({len(talkers):,}): {format_list(totals, MAX_LISTED_NAMES)}"
    objects = Counter(name for segment in usable for name in segment.objects)
    yield f"Objects ({len(objects):,}): {_format_counts(objects) or 'none; --objects finds nouns in the text'}"
    if splits := Counter(segment.split for segment in usable if segment.split):
        yield f"Splits: {_format_counts(splits)}"
    if children := Counter(filter(None, (segment.row.get_cell("child") for segment in usable))):
        yield f"Children ({len(children):,}): {_format_counts(children)}"
    if ages_months := [segment.age_months for segment in utterances if segment.age_months is not None]:
        yield f"Child's age: {format_range(ages_months, '{:g}'.format)} months"
    reasons = Counter(segment.exclusion_reason for segment in utterances if segment.exclusion_reason)
    skipped_counts, skipped_files = builder.skipped_counts, builder.skipped_files
    yield "Excluded:" if reasons or skipped_counts.total() or skipped_files.file_count else "Excluded: none"
    for reason, count in reasons.items():
        hint = "; usable as environment.transcripts" if reason == NO_TIMES else ""
        yield f"  {format_count(count, 'utterance')}: {reason}{hint}"
    yield from (f"  {description}: {count:,}" for description, count in skipped_counts.items() if count)
    for reason, names in skipped_files.names_by_reason.items():
        yield f"  skipped files ({reason}): {', '.join(names)}"
    if missing := {segment.file: segment.row for segment in reversed(usable) if segment.audio.is_missing}:
        locations = [f"{file.name} ({row.location})" for file, row in reversed(missing.items())]
        yield f"Missing audio that a study requires ({len(missing):,}): {format_list(locations, MAX_LISTED_NAMES)}"


def _format_duration(utterances: Sequence[Segment]) -> str:
    durations_s = [segment.duration_s for segment in utterances if segment.is_timed]
    if utterances and not durations_s:
        return NO_TIMES
    total_s = sum(durations_s)
    return f"{total_s / 3600:,.2f} hours" + (f" ({total_s:.1f} s)" if total_s < 360 else "")


def _format_counts(counts: Counter[str]) -> str:
    return format_list((f"{name} ({count:,})" for name, count in counts.most_common()), MAX_LISTED_NAMES)
