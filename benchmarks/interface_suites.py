"""The benchmarks of every feature through Python, Gymnasium and the command line. They have no baselines."""

import math
from collections.abc import Iterator
from dataclasses import replace

from .measure import Benchmark, Workload
from .options import AUDIO_UNIT, SUBSAMPLED, Options, make_command, make_setup

FEATURE_SETTINGS: dict[str, dict[str, object]] = {
    "the defaults": {},
    "pictures": {"pictures": True},
    "the womb": {"prenatal": True},
    "an audiogram": {"audiogram": {250: 30, 1000: 45, 4000: 60}},
    "an implant": {"implant_channels": 8},
    "continuous attention": {"attention_model": "continuous"},
    "attributes": {"referents": ["objects", "actions", "properties", "number"]},
    "video": {"pictures": True, "video": True},
    "the oracle": {"oracle": True},
    "a responsive caregiver": {"responsiveness": 0.5},
    "streamed speech": {"bank_hours": math.inf},
    "two languages": {"languages": {"en": 0.5, "fr": 0.5}},
}
LEARNER_ENVIRONMENTS: dict[str, dict[str, object]] = {
    **{
        name: {}
        for name in (
            "listener",
            "developmental",
            "cm",
            "crnn",
            "apc",
            "cpc",
            "masked_prediction",
            "stela",
            "instance_memory",
            "unit_lm",
        )
    },
    "vgs": {"pictures": True},
    "visual_tags": {"pictures": True},
    "transcript_vgs": {"pictures": True, "oracle": True},
    "video_vgs": {"pictures": True, "video": True},
}
MINIMAL_STUDY = ("infants=1", "ages_months=[0.033]", "probes=[]")
"""Overrides that reduce the quickstart to two simulations of one day."""


def make_small_suite(options: Options) -> Iterator[Benchmark]:
    for learner_id, settings in LEARNER_ENVIRONMENTS.items():
        kwargs = {"seed": options.seed, "learner_id": learner_id, "step_count": 300 * options.scale}
        workload = Workload("simulations:time_small_learner", kwargs | {"settings": settings}, group="small")
        yield Benchmark(f"Small `{learner_id}`", f"{kwargs['step_count']} steps", workload, AUDIO_UNIT)


def make_feature_suite(options: Options) -> Iterator[Benchmark]:
    day_count, manifest = 10 * options.scale, options.directory / "recordings" / "speech.csv"
    setup = make_setup("speech:write_recordings", seed=options.seed, manifest=manifest)
    features = FEATURE_SETTINGS | {"recordings": {"recordings": manifest, "naming_rates": "uniform"}}
    cases = [("Home-v0", f" with {name}", SUBSAMPLED | settings) for name, settings in features.items()]
    cases.append(("Recordings-v0", "", {"recordings": manifest}))
    for env_id, suffix, settings in cases:
        kwargs = {"seed": options.seed, "day_count": day_count, "settings": settings, "env_id": env_id}
        yield Benchmark(
            f"`{env_id}`{suffix}",
            f"{day_count} days" + " at `sample = 0.01`" * ("sample" in settings),
            Workload("environments:time_repeated_days", kwargs, group="features"),
            AUDIO_UNIT,
            setup=setup if "recordings" in settings else (),
        )


def make_vector_suite(options: Options) -> Iterator[Benchmark]:
    """A device of "cpu:0" selects the renderer that a GPU uses."""
    for env_count, device in ((1, None), (8, None), (8, "cpu"), (8, "cpu:0")):
        step_count = 100 * options.scale
        kwargs = {"seed": options.seed, "env_count": env_count, "step_count": step_count, "device": device}
        workload = Workload(
            "environments:time_vector_steps", kwargs | {"settings": SUBSAMPLED}, group="vector"
        )
        title = f"`make_vec` on {device}" if device else "`make_vec`"
        yield Benchmark(title, f"{env_count} x {step_count} steps", workload, AUDIO_UNIT)


def make_probe_suite(options: Options) -> Iterator[Benchmark]:
    from infantsim.registry import ProbeRef

    for probe_id in ProbeRef.list_builtin_names():
        kwargs = {"probe_id": probe_id, "directory": options.directory}
        workload = Workload("probes:time_probe", kwargs | {"seed": options.seed}, group="probes")
        setup = make_setup("probes:prepare_stimuli", **kwargs)
        yield Benchmark(f"Probe `{probe_id}`", "one checkpoint of `listener`", workload, setup=setup)


def make_command_suite(options: Options) -> Iterator[Benchmark]:
    scenario = ("quickstart", "--set", f"seed={options.seed}")
    listen = ("listen", *scenario, "--age-months", 6, "--minutes", options.scale, "--out")
    setup = (make_command(*listen, options.directory / "listen-1", group="setup"),)
    workload = make_command(*listen, options.directory / "listen-2")
    yield Benchmark("`infantsim listen`", f"{options.scale} min of `quickstart`", workload, setup=setup)

    directory, infant_count = options.directory / "study", 2 * options.scale
    values = (f"infants={infant_count}", "ages_months=[0,0.1,0.2]", "learner.id=cm", "environment.objects=12")
    overrides = [f"--set={value}" for value in values]
    setup = (make_command("run", *scenario, *overrides, "--workers", 1, "--out", directory, group="setup"),)
    workload = make_command("report", directory)
    yield Benchmark("`infantsim report`", f"{2 * infant_count} simulations, 3 ages", workload, setup=setup)
    workload = make_command("probe", directory, "--probes", "retrieval", "--workers", 1)
    yield Benchmark("`infantsim probe`", "`retrieval` on that study", workload, setup=setup)

    day_count = 10 * options.scale
    describe = ("describe", *scenario, *overrides, "--days", day_count, "--out")
    setup = (make_command(*describe, options.directory / "describe-1", group="setup"),)
    workload = make_command(*describe, options.directory / "describe-2")
    yield Benchmark("`infantsim describe`", f"{day_count} days of that study", workload, setup=setup)

    manifest = options.directory / "corpus" / "speech.csv"
    setup = make_setup("speech:write_recordings", seed=options.seed, manifest=manifest)
    yield Benchmark("`infantsim corpus`", "96 recordings", make_command("corpus", manifest), setup=setup)

    workload = Workload("cli:time_first_step", {"seed": options.seed, "settings": SUBSAMPLED})
    setup = (replace(workload, group="setup"),)
    yield Benchmark("`gymnasium.make` and `reset`", "with imports", workload, setup=setup)
    run = ("run", *scenario, *(f"--set={value}" for value in MINIMAL_STUDY))
    setup = (make_command(*run, "--workers", 1, "--out", options.directory / "minimal-0", group="setup"),)
    for index, arguments in enumerate([(), ("--workers=2",)], start=1):
        workload = make_command(*run, *arguments, "--out", options.directory / f"minimal-{index}")
        workload = replace(workload, all_cores=True)
        title = f"`{' '.join(['infantsim run', *arguments])}`"
        yield Benchmark(title, "2 simulations of a day", workload, setup=setup, clock="wall")


def make_startup_suite(options: Options) -> Iterator[Benchmark]:
    target = "no torch or Ray"
    yield Benchmark("`infantsim --help`", "", make_command("--help"), target=target)
    arguments = ("run", "battery", "--set", "learner.replai=1", "--out", options.directory / "unused")
    workload = make_command(*arguments, exit_code=2)
    yield Benchmark("A scenario error", "a misspelt key", workload, target=target)
