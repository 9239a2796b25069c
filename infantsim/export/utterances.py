"""`infantsim describe`: exports the utterances of planned days, and reports their statistics and the study's cost."""

from pathlib import Path

import pandas as pd
from tqdm import tqdm

from infantsim.config.specs import StudySpec
from infantsim.export.day_statistics import SOURCES, DayStatistics
from infantsim.export.days import UTTERANCE_COLUMNS, iterate_days, resolve_days
from infantsim.export.input_files import iterate_input_files
from infantsim.io.atomic import open_atomic_writer
from infantsim.io.csv_writer import encode_csv
from infantsim.io.outputs import stage_outputs

SUBSAMPLING_NOTE = "Daily amounts and noun repetitions are not comparable with those of real homes."


def export_utterances(
    study: StudySpec,
    age_months: float,
    day_count: int,
    directory: Path,
    infant: int,
    condition: str | None,
    *,
    scenario_path: Path,
    overwrite: bool,
) -> str:
    """Write `utterances.csv` to `directory`, and return the terminal message."""
    spec, path = study.get_simulation(condition, infant), directory.expanduser() / "utterances.csv"
    days, statistics = resolve_days(spec, age_months, day_count), DayStatistics()
    notes: dict[str, None] = {}
    inputs = iterate_input_files(study, scenario_path)
    with (
        stage_outputs(path.parent, [path.name], inputs=inputs, overwrite=overwrite) as staging_directory,
        open_atomic_writer(staging_directory / path.name) as file,
    ):
        progress = tqdm(iterate_days(spec, days), total=day_count, unit="day", disable=None, leave=False)
        for day, settings, env in progress:
            notes |= dict.fromkeys(settings.simplifications())
            if any(getattr(settings, key, 1) != 1 for key in ("sample", "naming_scale")):
                notes[SUBSAMPLING_NOTE] = None
            if rows := list(env.transcript(spec.family_seed, day)):
                for row in rows:
                    statistics.add_utterance(row)
                file.write(encode_csv(pd.DataFrame(rows), header=not file.tell()))
        if not file.tell():
            file.write(encode_csv(pd.DataFrame(columns=UTTERANCE_COLUMNS)))

    from infantsim.execution.time_estimate import format_study_cost  # Deferred, because it imports torch.

    table = [("", "Simulated", "Real homes"), *statistics.format_rows(day_count)]
    name_width, value_width = (max(len(row[index]) for row in table) for index in (0, 1))
    lines = [f"{name:{name_width}}  {value:>{value_width}}  {norm}".rstrip() for name, value, norm in table]
    heading = f"{study.name}: {spec}, days {days[0]} to {days[-1]}. {' '.join(notes)}"
    blocks = [heading, "\n".join(lines), SOURCES, format_study_cost(study), f"Utterances: {path.absolute()}"]
    return "\n\n".join(blocks)
