"""Synthetic result tables in which every score is a known function of condition, infant and age."""

import numpy as np
import pandas as pd

from infantsim.analysis.results import Results

CHECKPOINT_KEYS = ["condition", "infant", "age_months"]
SERIES = ["probe", "measure", "layer", "test_language"]
SCORE_COLUMNS = [*CHECKPOINT_KEYS, "corrected_age_months", "speech_hours", *SERIES, "value", "chance"]
EXPOSURE_COLUMNS = [
    *[*CHECKPOINT_KEYS, "speech_hours", "child_directed_hours", "distinct_speech_hours"],
    *["namings", "true_pairings", "replays"],
]
WORDS = ("ball", "book", "dog", "bottle", "cup", "car", "apple", "spoon", "sock", "zebra")
"""In order of acquisition, one every two months. The last is not on the Wordbank checklists."""

RECOGNITION = [("word_recognition", "accuracy", "", "en"), ("word_recognition", "vocabulary", "", "en")]
ABX = [
    ("abx", "error_across", layer, language)
    for language in ("en", "fr")
    for layer in ("low", "middle", "top")
]
PARADIGMS = [
    ("ids_preference", "effect_size", "", "en"),
    ("vowel_discrimination", "effect_size_native", "low", "en"),
    ("vowel_discrimination", "effect_size_native", "top", "en"),
    ("tone_discrimination", "effect_size", "top", ""),
]


def make_results(
    conditions=("quiet", "noisy"),
    infant_count=4,
    ages=(0, 6, 9, 12),
    series=RECOGNITION,
    environment=(),
    months_preterm=0.0,
    has_checkpoint=lambda condition, infant, age: True,
    failures=(),
    real_infants=(),
    learner_seeds=None,
    vary_attention=False,
    report_audio="synthetic",
):
    """Build results in which infant k scores 0.01 k above infant 0 and each later condition learns more slowly.

    Conditions named like `snr_db=5` form a sweep. With `vary_attention`, family k has attention = 0.1 k.
    """
    rng = np.random.default_rng(1)
    scores, trials, exposure, namings, baselines, infants = [], [], [], [], [], []
    for condition_index, condition in enumerate(conditions):
        rate = 1 - 0.5 * condition_index / len(conditions)
        for infant in range(infant_count):
            stored_ages = [age for age in ages if has_checkpoint(condition, infant, age)]
            status = "finished" if len(stored_ages) == len(ages) else "unfinished"
            reason = dict(failures).get((condition, infant), "")
            seeds = divmod(infant, learner_seeds) if learner_seeds else (infant, infant)
            infants.append((condition, infant, "failed" if reason else status, reason, *seeds))
            for age in stored_ages:
                checkpoint = (condition, infant, float(age))
                prefix = (*checkpoint, age - months_preterm, 0.88 * age)
                totals = (0.88 * age, 0.5 * age, 0.6 * age, 1000 * age + infant, 500 * age, 70 * age)
                exposure.append((*checkpoint, *totals))
                for rank, word in enumerate(WORDS, 1):
                    namings.append((*checkpoint, word, 60 * age / rank, 30 * age / rank))
                progress = rate * age / 12
                known = [float(2 * (index + 1) <= rate * age + infant % 2) for index in range(len(WORDS))]
                for key in series:
                    probe, measure, layer, language = key
                    offset = 0.01 * (infant % 10) + rng.normal(0, 0.002)
                    untrained, value, chance = {
                        "accuracy": (0.5, 0.5 + 0.4 * progress + offset, 0.5),
                        "vocabulary": (0.0, sum(known), 0.0),
                        "error_across": (0.35, 0.35 - 0.2 * progress + offset, 0.5),
                    }.get(measure, (-0.1, -0.1 + progress + offset, 0.0))
                    scores.append((*prefix, *key, value, chance))
                    baselines.append((*prefix, *key, untrained, chance, "untrained"))
                    if layer:
                        baselines.append(
                            (*prefix, probe, measure, "log_mel", language, 0.3, chance, "log_mel")
                        )
                    if measure == "vocabulary":
                        labels = (*checkpoint, probe, "known", layer, language)
                        trials += [(*labels, *trial) for trial in zip(WORDS, known, strict=True)]

    scores = pd.DataFrame(scores, columns=SCORE_COLUMNS)
    ceilings = (
        scores["measure"].map({"accuracy": 1, "error_across": 1, "vocabulary": len(WORDS)}).astype(float)
    )
    scores = scores.assign(floor=0 * ceilings, ceiling=ceilings, talkers_heard="no")
    baselines = pd.DataFrame(baselines, columns=[*SCORE_COLUMNS, "baseline"])
    baselines["variance"] = np.where(_is_effect_size(baselines), 0.01, np.nan)
    effects = scores[_is_effect_size(scores)].rename(columns={"value": "yi"}).assign(vi=0.01)
    environment = {"id": "home", "sample": 1.0, "naming_rates": "seedlings", **dict(environment)}
    settings = {"learner.id": "listener"} | {
        f"environment.{key}": value for key, value in environment.items()
    }
    columns = ["condition", "infant", "status", "reason", "family_seed", "learner_seed"]
    infants = pd.DataFrame(infants, columns=columns).assign(**settings)
    scenario = {
        "name": "synthetic",
        "seed": 1,
        "ages_months": list(ages),
        "environment": environment,
        "learner": {"id": "listener"},
        "probe": {probe: {"id": probe} for probe, *_ in series},
        "libraries": [{"infantsim": "0.1.0"}],
        "changes": [],
        "conditions": {},
        "sweep": {},
        "report_audio": report_audio,
        "vary": {},
        "real_infants": dict(real_infants),
    }
    if all(name.startswith("snr_db=") for name in conditions):
        infants["environment.snr_db"] = infants["condition"].str.extract(r"=(\w+)")[0].astype(float)
        scenario["sweep"] = {"environment.snr_db": infants["environment.snr_db"].unique().tolist()}
    if vary_attention:
        for table in (infants, scores):
            table["environment.attention"] = 0.1 * (table["infant"] // (learner_seeds or 1))
        scenario["vary"] = {"environment.attention": {"uniform": {"min": 0, "max": 1}}}
    return Results(
        scores=scores,
        baselines=baselines,
        trials=pd.DataFrame(trials, columns=[*CHECKPOINT_KEYS, *SERIES, "item", "value"]),
        exposure=pd.DataFrame(exposure, columns=EXPOSURE_COLUMNS),
        namings=pd.DataFrame(namings, columns=[*CHECKPOINT_KEYS, "item", "namings", "true_pairings"]),
        infants=infants,
        effects=effects,
        scenario=scenario,
        notes={name: ["Voices are synthetic."] for name in conditions},
    )


def _is_effect_size(table):
    return table["measure"].astype(str).str.startswith("effect_size")
