"""`infantsim listen`: exports an excerpt of one infant's input as audio, annotations and a figure.

`listen` writes `mix.wav` and its stems `speech.wav` and `noise.wav` (float32 pascals at 16 kHz), `heard.wav` if the
hearing model changes the mix, `utterances.csv` (with `onset_s` in `mix.wav`), `day.TextGrid` (utterances, words,
phones, speaker, named and attended objects), `day.png` (the day by clock time, the levels, and the first 20 s), and
`rooms/*.wav` (impulse responses, from the nearest position, 1, to 4).
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from numpy.typing import NDArray
from PIL import Image
from praatio import textgrid
from tqdm import tqdm

from infantsim.config.specs import SimulationSpec, StudySpec
from infantsim.contracts import Excerpt, Said
from infantsim.export.days import UTTERANCE_COLUMNS, iterate_days, resolve_days
from infantsim.export.input_files import iterate_input_files
from infantsim.io.atomic import open_atomic_writer
from infantsim.io.csv_writer import write_table
from infantsim.io.outputs import stage_outputs
from infantsim.materials.pictures.events import VIDEO_RATE_HZ
from infantsim.report.plots.day_timeline import DayTimeline
from infantsim.settings import InputError
from infantsim.units import SAMPLE_RATE_HZ, Floats

MAX_MINUTES = 1080
"""Set by the 4 GiB limit of a WAV file."""
MAX_VIDEO_MINUTES = 10
"""`video.gif` ends here, because its frames are held in memory."""
MAX_DAYS = 10_000
OUTPUT_NAMES = ("mix.wav", "speech.wav", "noise.wav", "utterances.csv", "day.TextGrid", "day.png")


def export_excerpt(
    study: StudySpec,
    age_months: float,
    minutes: float,
    directory: Path,
    infant: int,
    condition: str | None,
    *,
    scenario_path: Path,
    overwrite: bool,
) -> str:
    """Export audio from the start of a day, through later days if needed, and return the terminal message."""
    if not 0 < minutes <= MAX_MINUTES:
        raise InputError(
            f"--minutes {minutes:g} must be above 0 and at most {MAX_MINUTES}, the WAV size limit."
        )
    spec, directory = study.get_simulation(condition, infant), directory.expanduser()
    for day, _, env in iterate_days(spec, resolve_days(spec, age_months, 1)):
        transcript = pd.DataFrame(env.transcript(spec.family_seed, day))
        rooms = {f"rooms/{name}.wav": samples for name, samples in env.responses(spec.family_seed).items()}

    with stage_outputs(
        directory,
        [*OUTPUT_NAMES, *rooms],
        inputs=iterate_input_files(study, scenario_path),
        overwrite=overwrite,
        optional_patterns=["heard.wav", "video.gif", "rooms/*.wav"],
    ) as staging_directory:
        for name, impulse_response in rooms.items():
            with open_atomic_writer(staging_directory / name) as file:
                soundfile.write(file, impulse_response, SAMPLE_RATE_HZ, "FLOAT", format="WAV")
        timeline = DayTimeline(transcript)
        utterances, is_filtered = _write_tracks(spec, day, minutes, timeline, staging_directory)
        rows, duration_s = [utterance.row for utterance in utterances], timeline.sample_count / SAMPLE_RATE_HZ
        table = pd.DataFrame(rows, columns=None if rows else UTTERANCE_COLUMNS)
        write_table(table, staging_directory / "utterances.csv")
        _write_textgrid(utterances, duration_s, staging_directory / "day.TextGrid")
        with open_atomic_writer(staging_directory / "day.png") as file:
            timeline.save_png(file, f"{study.name}: {spec}, day {day}")
    last_day = rows[-1]["day"] if rows else day
    days = f"day {day}" if last_day == day else f"days {day} to {last_day}, because one day is shorter"
    return (
        f"{duration_s / 60:.1f} minutes with {len(utterances):,} utterances from {days}.\n"
        f"Listen to {directory.absolute() / ('heard.wav' if is_filtered else 'mix.wav')}"
    )


def _write_tracks(
    spec: SimulationSpec, day: int, minutes: float, timeline: DayTimeline, directory: Path
) -> tuple[list[Said], bool]:
    """Write the WAV files and fill `timeline`. Return the utterances, and whether `heard.wav` was written."""
    utterances: list[Said] = []
    is_filtered, tracks, frames = False, [], list[NDArray[np.uint8]]()
    with ExitStack() as stack:
        for name in ("mix", "speech", "noise", "heard"):
            file = stack.enter_context(open_atomic_writer(directory / f"{name}.wav"))
            tracks.append(
                stack.enter_context(soundfile.SoundFile(file, "w", SAMPLE_RATE_HZ, 1, "FLOAT", format="WAV"))
            )
        progress = stack.enter_context(tqdm(total=round(minutes * 60), unit="s", disable=None, leave=False))
        for excerpt in _render_excerpts(spec, day, max(round(minutes * 60 * SAMPLE_RATE_HZ), 1)):
            mix: Floats = excerpt.speech + excerpt.noise
            for track, audio in zip(tracks, (mix, excerpt.speech, excerpt.noise, excerpt.heard), strict=True):
                track.write(audio)
            is_filtered |= not np.array_equal(mix, excerpt.heard)
            utterances += excerpt.said
            timeline.add_excerpt(excerpt)
            if excerpt.video is not None and len(frames) < MAX_VIDEO_MINUTES * 60 * VIDEO_RATE_HZ:
                frames += list(excerpt.video[: math.ceil(len(mix) * VIDEO_RATE_HZ / SAMPLE_RATE_HZ)])
            progress.update(len(mix) // SAMPLE_RATE_HZ)
    if frames:
        _write_video(frames, directory / "video.gif")
    if not is_filtered:
        (directory / "heard.wav").unlink()
    return utterances, is_filtered


def _write_video(frames: list[NDArray[np.uint8]], path: Path) -> None:
    first, *others = map(Image.fromarray, frames)
    with open_atomic_writer(path) as file:
        first.save(file, "GIF", save_all=True, append_images=others, duration=1000 // VIDEO_RATE_HZ)


def _render_excerpts(spec: SimulationSpec, first_day: int, sample_count: int) -> Iterator[Excerpt]:
    """Yield `sample_count` samples, extended to finish an utterance. Onsets count from the first sample."""
    position = 0
    for day, _, env in iterate_days(spec, range(first_day, first_day + MAX_DAYS)):
        day_start_s = position / SAMPLE_RATE_HZ
        for excerpt in env.excerpts(spec.family_seed, day):
            utterances = []
            for utterance in excerpt.said:
                onset_s = day_start_s + utterance.row["onset_s"]
                if round(onset_s * SAMPLE_RATE_HZ) < sample_count:
                    utterances.append(utterance._replace(row=utterance.row | {"onset_s": onset_s}))
                    sample_count = max(
                        sample_count, round((onset_s + utterance.row["duration_s"]) * SAMPLE_RATE_HZ)
                    )
            span = slice(sample_count - position)
            yield Excerpt(
                excerpt.speech[span], excerpt.noise[span], excerpt.heard[span], utterances, excerpt.video
            )
            if (position := position + len(excerpt.speech)) >= sample_count:
                return


def _write_textgrid(utterances: list[Said], duration_s: float, path: Path) -> None:
    def get_spans(column: str) -> list[list[tuple[float, float, str]]]:
        return [[(0.0, utterance.row["duration_s"], utterance.row[column])] for utterance in utterances]

    tiers = {
        "utterances": get_spans("text"),
        "words": [utterance.words for utterance in utterances],
        "phones": [utterance.phones for utterance in utterances],
        "speaker": get_spans("speaker"),
        "named": get_spans("named"),
        "attended": [[(*utterance.attention_s, utterance.row["attended"])] for utterance in utterances],
    }
    grid = textgrid.Textgrid(0, duration_s)
    for name, tier in tiers.items():
        entries, previous_end_s = [], 0.0
        for utterance, intervals in zip(utterances, tier, strict=True):
            for start_s, end_s, label in intervals:
                start_s = max(round(utterance.row["onset_s"] + start_s, 6), previous_end_s)
                end_s = min(round(utterance.row["onset_s"] + end_s, 6), duration_s)
                if label and start_s < end_s:
                    entries.append((start_s, end_s, label))
                    previous_end_s = end_s
        grid.addTier(textgrid.IntervalTier(name, entries, 0, duration_s))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
