"""Published-size learners against plain eager PyTorch, on the CPU and on a GPU."""

from collections.abc import Iterator

from .measure import Benchmark, Workload
from .options import AUDIO_UNIT, Options, make_setup

PUBLISHED_STEP_COUNTS = {"apc": (8, 24), "cpc": (5, 15), "crnn": (8, 24)}
"""The small and the large input of every published-size learner on a CPU."""
GPU_SETTINGS: dict[str, dict[str, object]] = {
    "cpc": {"sample": 0.1},
    "apc": {"sample": 0.1},
    "stela": {"sample": 0.1},
    "crnn": {},
    "vgs": {"pictures": True},
}
"""Learners that train only on attention spans get full days, which fill their large batches."""
GPU_BANK_HOURS = 1.0
"""Less distinct speech shortens the synthesis, and does not change the work that is timed."""
WINDOW_DAY_COUNTS, SPAN_DAY_COUNTS = ((2, 6), (1, 1)), ((12, 8), (3, 3))
"""Warm-up and timed days, of the learner and of the slower baseline. Spans have more shapes to capture."""
GPU_TIMEOUT_S = 60


def make_published_suite(options: Options) -> Iterator[Benchmark]:
    for learner_id, step_counts in PUBLISHED_STEP_COUNTS.items():
        for step_count in (count * options.scale for count in step_counts):
            path = options.directory / f"{step_count}-steps.npz"
            function, kwargs = "learners:time_published_learner", {"path": path, "learner_id": learner_id}
            yield Benchmark(
                f"Published `{learner_id}`",
                f"{step_count} steps",
                Workload(function, kwargs | {"is_reference": False}, group="optimized"),
                AUDIO_UNIT,
                Workload(function, kwargs | {"is_reference": True}, group="reference"),
                "2",
                make_setup("learners:write_steps", path=path, seed=options.seed, step_count=step_count),
            )


def _make_gpu_workload(learner_id: str, is_reference: bool, options: Options) -> Workload:
    settings = GPU_SETTINGS[learner_id] | {"bank_hours": GPU_BANK_HOURS}
    warmup_days, timed_days = (WINDOW_DAY_COUNTS if "sample" in settings else SPAN_DAY_COUNTS)[is_reference]
    kwargs = {"seed": options.seed, "learner_id": learner_id, "is_reference": is_reference, "device": "cuda"}
    return Workload(
        "learners:time_rendered_days",
        kwargs | {"settings": settings, "day_counts": [warmup_days, timed_days * options.scale]},
        group="published on a GPU",
        timeout_s=GPU_TIMEOUT_S * options.scale,
    )


def make_published_gpu_suite(options: Options) -> Iterator[Benchmark]:
    """Both sides render on the GPU. The baseline is eager float32 at the standard batch size."""
    for learner_id, settings in GPU_SETTINGS.items():
        yield Benchmark(
            f"Published `{learner_id}` on a GPU",
            f"days at `sample = {settings.get('sample', 1)}`, with rendering",
            _make_gpu_workload(learner_id, False, options),
            AUDIO_UNIT,
            _make_gpu_workload(learner_id, True, options),
            "4",
            skip_reason="" if options.gpu else "requires `--gpu`",
            clock="wall",
        )
