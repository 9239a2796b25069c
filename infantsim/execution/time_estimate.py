"""Estimates a study's run time by pricing its schedules with short benchmarks on this machine.

The estimate benchmarks training for 1 to 8 s in each of up to 8 conditions, in the `[[changes]]` interval with the
most speech, and scales by speech hours, epochs and shared days; early stopping and fixed corpora take less. It adds
the probes (unless a simulation has over 50 hours of speech per probe and age), the uncached speech of up to 32
simulations, and a few seconds of start-up. A custom environment needs `speech_hours` in its settings.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tqdm import tqdm

from infantsim.config.specs import SimulationSpec, StudySpec
from infantsim.config.validation import validate_simulations
from infantsim.execution.run_size import estimate_speech_hours
from infantsim.execution.timing_benchmark import ProbeCosts, TimingBenchmark, UnitCosts
from infantsim.formatting import format_count
from infantsim.training.determinism import use_deterministic_math
from infantsim.training.schedule import Operation, StoredState, build_schedule
from infantsim.training.shared_prefix import find_shared_prefixes
from infantsim.units import DAYS_PER_MONTH, months_to_days

STARTUP_S, PROBE_FIGURES_S = 4.0, 0.3
"""Imports and the report, and one probe's figures. These are constants from the machine of docs/performance.md."""
MAX_BENCHMARK_COUNT, MAX_BENCHMARK_S, TOTAL_BENCHMARK_S = 8, 8.0, 24.0
NEGLIGIBLE_PROBE_HOURS = 50.0
"""Above this much speech per probe and age, probes take a few percent of the time and are not benchmarked."""
MAX_SYNTHESIS_SAMPLES = 32

Specs = Sequence[SimulationSpec]
CostsByProbe = dict[str, ProbeCosts]


@dataclass
class TimeEstimate:
    """Core-seconds for a run that starts with the current cache contents."""

    startup_s: float
    training_s: float = 0.0
    probes_s: float = 0.0
    synthesis_s: float = 0.0
    caveats: list[str] = field(default_factory=list)


def format_study_cost(study: StudySpec) -> str:
    intervals = [interval for spec in study.simulations for interval in spec.get_intervals(study.last_day)]
    day_count, hours = sum(len(days) for days, _ in intervals), sum(map(estimate_speech_hours, intervals))
    simulations = format_count(len(study.simulations), "simulation")
    text = f"The study has {simulations}, {day_count:,} days and {hours:,.1f} hours of speech in total."
    if not hours:
        return text
    estimate = estimate_run_time(study)
    durations_s = {
        "training": estimate.training_s,
        "probes": estimate.probes_s,
        "speech synthesis": estimate.synthesis_s,
        "start-up and report": estimate.startup_s,
    }
    total_s = sum(durations_s.values())
    breakdown = ", ".join(f"{name} {part_s / total_s:.0%}" for name, part_s in durations_s.items() if part_s)
    text += f" Benchmarked on this machine, it takes about {_format_duration(total_s)} of one CPU core: {breakdown}."
    return " ".join([text, "Work that is already cached is excluded.", *dict.fromkeys(estimate.caveats)])


def estimate_run_time(study: StudySpec) -> TimeEstimate:
    specs, estimate = study.simulations, TimeEstimate(STARTUP_S + PROBE_FIGURES_S * len(study.probes))
    conditions = _select_first_per_key(specs, lambda spec: spec.condition)
    learner_keys = {spec.condition: _get_learner_key(spec) for spec in conditions}
    # Distinct learners take priority, so that each is benchmarked regardless of the number of conditions.
    learners = _select_first_per_key(conditions, _get_learner_key)
    others = [spec for spec in conditions if spec not in learners]
    selected = _subsample_specs(learners, MAX_BENCHMARK_COUNT)
    selected += _subsample_specs(others, MAX_BENCHMARK_COUNT - len(selected))
    unit_costs: dict[str, UnitCosts] = {}
    probe_costs: dict[str, CostsByProbe] = {}
    with use_deterministic_math():
        for spec in tqdm(selected, "Benchmarks", disable=None, leave=False):
            benchmark, budget_s = TimingBenchmark(spec, study.last_day), TOTAL_BENCHMARK_S / len(selected)
            unit_costs[spec.condition] = benchmark.measure_training(min(MAX_BENCHMARK_S, budget_s))
            if (learner_key := learner_keys[spec.condition]) not in probe_costs:
                probe_costs[learner_key] = _measure_probes(study, benchmark, estimate.caveats)
        estimate.synthesis_s = _estimate_synthesis_s(study)

    environment_infos = {spec.condition: spec.get_environment_info() for spec in conditions}
    days = list(map(months_to_days, study.ages_months))
    priced: dict[tuple[str, int], tuple[SimulationSpec, UnitCosts]] = {}
    computed: set[object] = set()  # prefixes and baselines that an earlier simulation provides
    for spec, prefixes in zip(specs, find_shared_prefixes(specs, days[-1]), strict=True):
        learner_key, environment_info = learner_keys[spec.condition], environment_infos[spec.condition]
        proxy = max(unit_costs, key=lambda name: (name == spec.condition, learner_keys[name] == learner_key))
        costs_by_probe = probe_costs[learner_keys[proxy]]
        start_day = max((day for day, key in prefixes.items() if key in computed), default=spec.first_day)
        remaining_days = [day for day in days if day > start_day]
        schedule = build_schedule(spec, remaining_days, costs_by_probe, StoredState(resume_days=[start_day]))
        estimate.training_s += _estimate_training_s(spec, schedule, unit_costs[proxy])
        priced[spec.condition, spec.infant] = spec, unit_costs[proxy]
        if spec.learner.is_frozen:  # Its scores are computed once, like a baseline's.
            initialization: object = learner_key
        else:
            estimate.probes_s += sum(costs_by_probe[key].checkpoint_s for *_, key in schedule if key)
            initialization = learner_key, spec.learner_seeds[0]
        for costs in costs_by_probe.values():
            estimate.probes_s += costs.checkpoint_s * (initialization not in computed)
            estimate.probes_s += costs.log_mel_s * (environment_info not in computed)
        computed |= {*prefixes.values(), initialization, environment_info}
        if spec.regime.stops_early or spec.regime.naming_utterances:
            estimate.caveats.append("Early stopping or an early end of the fixed corpus shortens the run.")
    if study.reference_models:
        estimate.caveats.append("The probes of reference_models are excluded.")
    for spec, own_costs in priced.values():
        if spec.reference_condition:
            reference = priced[spec.reference_condition, spec.infant]
            estimate.training_s += sum(_estimate_matching_s(spec, own_costs, *reference, day) for day in days)
    return estimate


def _estimate_training_s(spec: SimulationSpec, schedule: Sequence[Operation], costs: UnitCosts) -> float:
    """Price the scheduled days at the mean cost of a day in the schedule's range, and add the checkpoints."""
    if not schedule:
        return 0.0
    days = range(schedule[0].day, schedule[-1].day)
    day_s = _estimate_single_pass_s(spec, days, costs) / len(days)
    step_costs_s = {"train": day_s, "epochs": day_s, "checkpoint": costs.checkpoint_s}
    return sum(step_costs_s.get(operation.kind, 0.0) * operation.step_count for operation in schedule)


def _estimate_single_pass_s(spec: SimulationSpec, days: range, costs: UnitCosts) -> float:
    total_s = costs.month_s * len(days) / DAYS_PER_MONTH
    for interval in spec.get_intervals(days.stop):
        part = range(max(interval.days.start, days.start), interval.days.stop)
        total_s += costs.speech_hour_s * estimate_speech_hours(interval._replace(days=part))
        total_s += costs.silent_day_s * (len(part) - len(interval.settings.days_with_speech(part)))
    return total_s


def _estimate_matching_s(
    spec: SimulationSpec, costs: UnitCosts, reference: SimulationSpec, reference_costs: UnitCosts, day: int
) -> float:
    """Price the repeats for the checkpoint at `day`. Every age makes up the reference's full lead since birth."""
    if not (update_count := _estimate_updates(spec, day, costs)):
        return 0.0
    repeat_count = max(_estimate_updates(reference, day, reference_costs) / update_count - 1, 0)
    return repeat_count * _estimate_single_pass_s(spec, range(spec.first_day, day), costs)


def _estimate_updates(spec: SimulationSpec, day: int, costs: UnitCosts) -> float:
    """Estimate the updates of the checkpoint at `day`, without update matching."""
    if day <= spec.first_day:
        return 0.0
    schedule = build_schedule(spec, [day], (), StoredState())
    day_count = sum(operation.step_count for operation in schedule if operation.kind in ("train", "epochs"))
    daily_hours = sum(map(estimate_speech_hours, spec.get_intervals(day))) / (day - spec.first_day)
    return costs.updates_per_hour * daily_hours * day_count


def _measure_probes(study: StudySpec, benchmark: TimingBenchmark, caveats: list[str]) -> CostsByProbe:
    hours = sum(map(estimate_speech_hours, benchmark.spec.get_intervals(study.last_day)))
    if study.probes and hours > NEGLIGIBLE_PROBE_HOURS * len(study.probes) * len(study.ages_months):
        caveats.append("Probes are excluded, since they add little to simulations of this length.")
        return {}
    costs = {}
    for probe in tqdm(study.probes, "Probes", disable=None, leave=False):
        try:
            validate_simulations([benchmark.spec], [probe], study.last_day)
            costs[probe.name] = benchmark.measure_probe(probe)
        except OSError:
            raise
        except Exception as error:  # a run would report it, and the rest of the estimate is still valid
            caveats.append(f"Probe {probe.name} is excluded: {error}")
    return costs


def _estimate_synthesis_s(study: StudySpec) -> float:
    requests = defaultdict(list)
    for spec in _subsample_specs(study.simulations, MAX_SYNTHESIS_SAMPLES):
        for days, settings in spec.get_intervals(study.last_day):
            if days and not spec.learner.is_frozen:
                requests[type(settings)].append((settings, spec.family_seed, days))
    return sum(settings_type.synthesis_s(intervals) for settings_type, intervals in requests.items())


def _get_learner_key(spec: SimulationSpec) -> str:
    """Return the settings that dominate the run time of a probe."""
    size = getattr(spec.get_learner_settings(), "size", None)
    return repr((spec.learner, size, spec.get_environment_info()))


def _select_first_per_key(specs: Specs, get_key: Callable[[SimulationSpec], str]) -> Specs:
    return list({get_key(spec): spec for spec in reversed(specs)}.values())[::-1]


def _subsample_specs(specs: Specs, max_count: int) -> list[SimulationSpec]:
    count = min(len(specs), max_count)
    return [specs[index * len(specs) // count] for index in range(count)]


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.1f} minutes" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"
