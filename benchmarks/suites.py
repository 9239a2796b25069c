"""The benchmarks of every code path, with their inputs, baselines and targets.

docs/performance.md describes the paths that have targets. The others time:

- `home`, `life`: `Home-v0` through Gymnasium, and `infantsim.run`, on subsampled and on full days. Baseline:
  audiomentations.
- `features`, `vector`: Each feature of the environments, and `make_vec` with both renderers.
- `learners`, `small`: The published and the small networks, on steps that were rendered beforehand. Baseline: For
  `learners`, torch's own layers.
- `probes`: Each probe at its defaults, on stored stimuli.
- `start`, `commands`: The commands and `gymnasium.make`, with their imports, and a minimal study with and without
  Ray.
- `abx`: `infantsim score abx` on one core. The row fails if the two errors differ by more than 0.0001. Baseline:
  fastabx.
- `export`: `infantsim export` with cached speech. Baseline: Lhotse, with `--lhotse`.
- `espeak`, `piper`: Utterances into the cache, with word and phone times. Baseline: For `piper`, piper-tts without
  labels.
- `growth`, `cost`: Jobs of ten times the size, and `describe`'s estimate beside the run.
- `year`: A full year of one infant, which `--keep DIR` stores.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

from . import interface_suites, target_suites
from .learner_suites import make_published_suite
from .measure import Benchmark, Workload
from .options import AUDIO_S_PER_DAY, AUDIO_UNIT, Options, make_setup
from .study_suites import make_estimate_suite, make_scaling_suite, make_year_suite

PIPER_MODEL = "en_US-ljspeech-medium"


def make_audio_suite(title: str, module: str, target: str, options: Options) -> Iterator[Benchmark]:
    """Compare `time_days` of a workload module with audiomentations, on subsampled and on full days."""
    for sample, day_count in ((0.01, 30 * options.scale), (1.0, options.scale)):
        kwargs = {"seed": options.seed, "day_count": day_count, "settings": {"sample": sample}}
        baseline = {"directory": options.directory, "duration_s": round(AUDIO_S_PER_DAY * sample * day_count)}
        yield Benchmark(
            title,
            f"{day_count} day{'s' * (day_count > 1)} at `sample = {sample:g}`",
            Workload(f"{module}:time_days", kwargs),
            AUDIO_UNIT,
            Workload("external:time_audiomentations", baseline, options.audiomentations or ""),
            target,
            make_setup(f"{module}:warm_cache", **kwargs),
            baseline_skip_reason="" if options.audiomentations else "requires `--audiomentations`",
        )


def make_abx_suite(options: Options) -> Iterator[Benchmark]:
    for speaker, item_count in (("within", 5000 * options.scale), ("across", 8000 * options.scale)):
        directory = options.directory / f"abx-{speaker}"
        kwargs = {"directory": directory, "speaker": speaker}
        yield Benchmark(
            "`infantsim score abx`",
            f"{item_count:,} items, {speaker} speakers",
            Workload("abx:time_scoring", kwargs),
            baseline=Workload("external:time_fastabx", kwargs, options.fastabx or ""),
            target="2, in half the memory",
            setup=make_setup("abx:write_task", directory=directory, seed=options.seed, item_count=item_count),
            baseline_skip_reason="" if options.fastabx else "requires `--fastabx`",
        )


def make_piper_suite(options: Options) -> Iterator[Benchmark]:
    for utterance_count in (8 * options.scale, 32 * options.scale):
        kwargs = {"seed": options.seed, "utterance_count": utterance_count, "engine": PIPER_MODEL}
        yield Benchmark(
            "Piper into the cache",
            f"{utterance_count} utterances",
            Workload("speech:time_synthesis", kwargs),
            AUDIO_UNIT,
            Workload("speech:time_piper_tts", kwargs),
            skip_reason="" if find_spec("piper") else "requires the piper extra and piper-tts",
        )


def make_espeak_suite(options: Options) -> Iterator[Benchmark]:
    count = 320 * options.scale
    kwargs = {"seed": options.seed, "utterance_count": count, "engine": "espeak"}
    workload = Workload("speech:time_synthesis", kwargs)
    yield Benchmark("espeak-ng into the cache", f"{count} utterances", workload, AUDIO_UNIT)


SUITES: dict[str, Callable[[Options], Iterator[Benchmark]]] = {
    "avx2": target_suites.make_avx2_life_suite,
    "native": target_suites.make_native_life_suite,
    "abx-cores": target_suites.make_parallel_abx_suite,
    "export": target_suites.make_export_suite,
    "host": target_suites.make_host_suite,
    "dispatches": target_suites.make_dispatch_suite,
    "demo": target_suites.make_demo_suite,
    "gpu": target_suites.make_gpu_suite,
    "home": partial(make_audio_suite, "`Home-v0` with log-Mel", "environments", "5"),
    "life": partial(make_audio_suite, "A simulation of `listener`", "simulations", ""),
    "learners": make_published_suite,
    "abx": make_abx_suite,
    "piper": make_piper_suite,
    "start": interface_suites.make_startup_suite,
    "espeak": make_espeak_suite,
    "small": interface_suites.make_small_suite,
    "features": interface_suites.make_feature_suite,
    "vector": interface_suites.make_vector_suite,
    "probes": interface_suites.make_probe_suite,
    "commands": interface_suites.make_command_suite,
    "growth": make_scaling_suite,
    "cost": make_estimate_suite,
    "year": make_year_suite,
}
