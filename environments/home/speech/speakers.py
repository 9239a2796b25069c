"""A family's speakers, and their fractions of the speech on a given day."""

from typing import Literal, NamedTuple

import numpy as np

from ..acoustics.playback import NORMAL_SPEED_PERCENT, SPEED_JITTER, SPEEDS_PERCENT

Register = Literal["child", "adult"]
"""The addressee of an utterance."""

ROLE_FRACTIONS = {"mother": 0.64, "father": 0.16, "visitor": 0.13, "sibling": 0.07}
"""Fractions of child-directed speech, based on noun counts in the SEEDLingS day-long recordings."""
ADULT_DIRECTED_FACTORS = {"mother": 0.8, "father": 1.6, "visitor": 1.7, "sibling": 0.0, "recorded": 1.0}
"""Multipliers of `ROLE_FRACTIONS` for adult-directed speech."""
SIBLING_COUNT_PROBABILITIES = (0.4, 0.4, 0.2)
FAMILY_CONCENTRATION, DAY_CONCENTRATION = 25.0, 30.0
"""Dirichlet concentrations of the fractions: between families, and between the days of one family."""
VISITORS_PER_DAY = 3
SPEAKER_TILT_SD = 0.15


class Speaker(NamedTuple):
    name: str
    role: str
    """mother, father, sibling, visitor or, for a manifest's speaker, recorded."""
    voice_index: int
    speed_index: int | None = None
    """Central index into `SPEEDS_PERCENT`, which distinguishes families. None disables speed and tilt changes."""
    tilt: float = 0.0
    mean_stretch: float = 1.0
    """Mean ratio of playback duration to clip duration."""


class VoiceRoles(NamedTuple):
    """The voice indices available for each role."""

    mother: range
    father: range
    visitor: range
    sibling: range


def sample_family(rng: np.random.Generator, roles: VoiceRoles) -> dict[Speaker, float]:
    """Sample two parents, up to two siblings, and visitors whose fractions follow a Zipf distribution."""
    speakers: dict[Speaker, float] = {}

    def add_speaker(name: str, role: str, voice_index: int, fraction: float) -> None:
        speed_index = int(rng.integers(SPEED_JITTER, len(SPEEDS_PERCENT) - SPEED_JITTER))
        tilt = float(np.clip(rng.normal(0, SPEAKER_TILT_SD), -0.4, 0.4))
        speeds = np.array(SPEEDS_PERCENT[speed_index - SPEED_JITTER : speed_index + SPEED_JITTER + 1])
        mean_stretch = float(np.mean(NORMAL_SPEED_PERCENT / speeds))
        speakers[Speaker(name, role, voice_index, speed_index, tilt, mean_stretch)] = float(fraction)

    draws = rng.dirichlet(np.array(list(ROLE_FRACTIONS.values())) * FAMILY_CONCENTRATION)
    fractions = dict(zip(ROLE_FRACTIONS, draws.tolist(), strict=True))
    parents = (("mother", roles.mother), ("father", roles.father))
    for (role, voices), draw in zip(parents, rng.random(2), strict=True):
        add_speaker(role, role, voices[int(draw * len(voices))], fractions[role])
    sibling_count = rng.choice(len(SIBLING_COUNT_PROBABILITIES), p=SIBLING_COUNT_PROBABILITIES)
    mean_sibling_count = np.dot(SIBLING_COUNT_PROBABILITIES, range(len(SIBLING_COUNT_PROBABILITIES)))
    for rank, voice_index in enumerate(rng.permutation(roles.sibling)[:sibling_count].tolist(), 1):
        add_speaker(f"sibling_{rank}", "sibling", voice_index, fractions["sibling"] / mean_sibling_count)
    weights = 1 / np.arange(1, len(roles.visitor) + 1)
    for rank, voice_index in enumerate(rng.permutation(roles.visitor).tolist(), 1):
        fraction = fractions["visitor"] * weights[rank - 1] / weights.sum()
        add_speaker(f"visitor_{rank}", "visitor", voice_index, fraction)
    return _normalize_weights(speakers)


def sample_daily_speakers(rng: np.random.Generator, family: dict[Speaker, float]) -> dict[Speaker, float]:
    """Sample one day's speakers and their fractions of child-directed speech. The expectation is `family`."""
    present = {speaker: fraction for speaker, fraction in family.items() if speaker.role != "visitor"}
    if visitors := [speaker for speaker in family if speaker.role == "visitor"]:
        fractions = np.array([family[speaker] for speaker in visitors])
        for i in rng.choice(len(visitors), VISITORS_PER_DAY, p=fractions / fractions.sum()):
            present[visitors[i]] = present.get(visitors[i], 0) + fractions.sum() / VISITORS_PER_DAY
    # The epsilon keeps every speaker selectable, because one may have the only recording of an object.
    draws = rng.dirichlet(np.array(list(present.values())) * DAY_CONCENTRATION) + 1e-9
    return _normalize_weights(dict(zip(present, draws.tolist(), strict=True)))


def divide_speech(
    speakers: dict[Speaker, float], languages: dict[str, float], bilingual: str
) -> dict[Register, dict[tuple[Speaker, str], float]]:
    """Return each register's fractions by (speaker, language). Every language keeps its overall fraction."""
    adult_weights = {s: fraction * ADULT_DIRECTED_FACTORS[s.role] for s, fraction in speakers.items()}

    def split_by_language(weights: dict[Speaker, float]) -> dict[tuple[Speaker, str], float]:
        fractions = {
            (speaker, code): speaker_fraction * language_fraction
            for speaker, speaker_fraction in _normalize_weights(weights).items()
            for code, language_fraction in languages.items()
        }
        if bilingual == "one_parent_one_language":
            parents = [speaker for speaker in weights if speaker.role in ("mother", "father")]
            for parent, code in zip(parents, languages, strict=True):
                fractions[parent, code] = sum(fractions.pop((speaker, code)) for speaker in parents)
        return {key: fraction for key, fraction in fractions.items() if fraction}

    return {"child": split_by_language(speakers), "adult": split_by_language(adult_weights)}


def _normalize_weights(weights: dict[Speaker, float]) -> dict[Speaker, float]:
    total = sum(weights.values())
    return {speaker: weight / total for speaker, weight in weights.items()}
