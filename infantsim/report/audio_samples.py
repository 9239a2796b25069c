"""Short audio samples of a few conditions, stored in `audio/` so that a report needs none of the study's inputs."""

import io
import itertools
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from infantsim.config.specs import SimulationSpec, StudySpec, get_fingerprint_values
from infantsim.contracts import Excerpt, Inspectable, Said
from infantsim.io.atomic import compute_digest, open_atomic_writer
from infantsim.settings import InputError
from infantsim.store.layout import read_json, write_json
from infantsim.units import SAMPLE_RATE_HZ, Floats

FILE_NAMES = [f"sample-{number}.flac" for number in range(1, 5)]
INDEX_NAME = "samples.json"
DURATION_S = 8.0
LEAD_IN_S = 1.0
PEAK_AMPLITUDE = 0.9
MAX_SEARCHED_UTTERANCES = 200
MAX_SEARCHED_DAYS = 30
NON_PRIVATE_KEYS = {"naming_rates", "impulse_responses", "images"}
"""Settings for user files that contain nobody's voice or words."""
PRIVACY_NOTE = (
    "Environments that use user-supplied recordings, transcripts or code are omitted, because these may be private. "
    'To include them, run the study again with report_audio = "all".'
)


@dataclass(frozen=True)
class AudioSample:
    conditions: list[str]
    """The conditions that have this environment on `day`."""
    day: int
    utterances: list[dict[str, Any]]
    """Labels, with times in seconds from the start of the sample."""
    flac: bytes

    def decode_audio(self) -> Floats:
        return np.asarray(soundfile.read(io.BytesIO(self.flac), dtype="float32")[0])


def read_audio_samples(output_directory: Path, report_audio: str) -> tuple[list[AudioSample], list[str]]:
    """Return the samples and notes on omitted ones, or nothing if a file is corrupt or `report_audio` changed."""
    directory = output_directory / "audio"
    with suppress(FileNotFoundError, InputError, soundfile.LibsndfileError):
        if (index := read_json(directory / INDEX_NAME))["choice"] == report_audio:
            samples = (
                AudioSample(entry["conditions"], entry["day"], entry["said"], (directory / name).read_bytes())
                for name, entry in zip(FILE_NAMES, index["samples"], strict=False)
            )
            return [sample for sample in samples if len(sample.decode_audio())], index["notes"]
    return [], []


def update_audio_samples(study: StudySpec, output_directory: Path) -> None:
    """Render the samples of infant 0 that `report_audio` allows, and delete any others."""
    directory, report_audio = output_directory / "audio", study.resolved["report_audio"]
    specs = [spec for spec in study.simulations if spec.infant == 0 and report_audio != "none"]
    try:
        day, groups = _choose_sample_day(specs, study.last_day)
    except (InputError, OSError):  # An input was removed during the run. The failed simulations report it.
        return
    allowed = [
        key for key, (spec, *_) in groups.items() if report_audio == "all" or not _is_private(spec, day)
    ]
    notes = [PRIVACY_NOTE] if len(allowed) < len(groups) else []
    indices = np.linspace(0, len(allowed) - 1, min(len(allowed), len(FILE_NAMES))).round().astype(int)
    selected = {allowed[index]: [spec.condition for spec in groups[allowed[index]]] for index in indices}
    cache_key = compute_digest([day, list(selected.items()), notes])
    stored_count = len(read_audio_samples(output_directory, report_audio)[0])
    if stored_count == len(selected) > 0 and read_json(directory / INDEX_NAME)["key"] == cache_key:
        return
    for name in [INDEX_NAME, *FILE_NAMES]:
        (directory / name).unlink(missing_ok=True)
    entries, waveforms = [], []
    for key, conditions in selected.items():
        try:
            waveform, sample_day, utterances = _render_sample(groups[key][0], day)
        except Exception as error:  # A rendering failure must not prevent the report.
            notes.append(f"There is no sample of {conditions[0]}. {error}")
        else:
            entries.append({"conditions": conditions, "day": sample_day, "said": utterances})
            waveforms.append(waveform)
    gain = PEAK_AMPLITUDE / (max((np.abs(waveform).max() for waveform in waveforms), default=0) or 1)
    for name, waveform in zip(FILE_NAMES, waveforms, strict=False):
        with open_atomic_writer(directory / name) as file:
            soundfile.write(file, gain * waveform, SAMPLE_RATE_HZ, "PCM_16", format="FLAC")
    if entries or notes:
        index = {"key": cache_key, "choice": report_audio, "samples": entries, "notes": notes}
        write_json(directory / INDEX_NAME, index)


def _is_private(spec: SimulationSpec, day: int) -> bool:
    path_keys = {key for key, value in spec.get_environment_settings(day) if isinstance(value, Path)}
    return bool(spec.environment.module or path_keys - NON_PRIVATE_KEYS)


def _choose_sample_day(
    specs: list[SimulationSpec], last_day: int
) -> tuple[int, dict[str, list[SimulationSpec]]]:
    """Return the latest day with the most distinct inspectable environments, and the simulations in each."""
    fingerprints = [
        (spec, spec.compute_fingerprint(last_day))
        for spec in specs
        if not spec.environment.module or issubclass(spec.environment.load_class(), Inspectable)
    ]

    def group_by_environment(day: int) -> dict[str, list[SimulationSpec]]:
        groups: dict[str, list[SimulationSpec]] = {}
        for spec, fingerprint in fingerprints:
            if day >= spec.first_day:
                values = get_fingerprint_values(fingerprint, day)
                environment = {key: value for key, value in values.items() if key.startswith("environment.")}
                groups.setdefault(compute_digest([spec.family_seed, environment]), []).append(spec)
        return groups

    days = {last_day - 1} | {start - 1 for _, fingerprint in fingerprints for start, _ in fingerprint[1:]}
    return max(((day, group_by_environment(day)) for day in days), key=lambda pair: (len(pair[1]), pair[0]))


def _render_sample(spec: SimulationSpec, last_day: int) -> tuple[Floats, int, list[dict[str, Any]]]:
    """Render from just before the first naming event, or else the first speech, of the latest day with speech."""
    days = spec.get_intervals(last_day + 1)[-1].days[-MAX_SEARCHED_DAYS:]
    with closing(spec.environment.make_environment(spec.get_environment_settings(last_day))) as wrapped:
        env = wrapped.unwrapped
        assert isinstance(env, Inspectable)
        for day in reversed(days):
            if rows := list(itertools.islice(env.transcript(spec.family_seed, day), MAX_SEARCHED_UTTERANCES)):
                start_s = max(next((row for row in rows if row["named"]), rows[0])["onset_s"] - LEAD_IN_S, 0)
                waveform, labels = _slice_excerpts(env.excerpts(spec.family_seed, day), start_s)
                return waveform, day, labels
    raise LookupError(f"No speech is annotated on days {days[0]} to {last_day}.")


def _slice_excerpts(excerpts: Iterator[Excerpt], start_s: float) -> tuple[Floats, list[dict[str, Any]]]:
    start, stop = (round(time_s * SAMPLE_RATE_HZ) for time_s in (start_s, start_s + DURATION_S))
    chunks, labels, position = [], [], 0
    for excerpt in excerpts:
        chunks.append(excerpt.heard[max(start - position, 0) : stop - position].copy())
        labels += [_to_label(utterance, start_s) for utterance in excerpt.said]
        if (position := position + len(excerpt.heard)) >= stop:
            break
    labels = [label for label in labels if label["span_s"][1] > 0 and label["span_s"][0] < DURATION_S]
    return np.concatenate(chunks), labels


def _to_label(utterance: Said, start_s: float) -> dict[str, Any]:
    onset_s = utterance.row["onset_s"] - start_s
    return {column: utterance.row[column] for column in ("speaker", "register", "text", "attended")} | {
        "span_s": [onset_s, onset_s + utterance.row["duration_s"]],
        "words_s": [[onset_s + first_s, onset_s + last_s] for first_s, last_s, _ in utterance.words],
        "attention_s": [onset_s + time_s for time_s in utterance.attention_s],
    }
