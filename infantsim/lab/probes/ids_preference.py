"""Preference for infant-directed speech, as in MetaEval (Cruz Blandón et al. 2023)."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from infantsim.contracts import Upbringing
from infantsim.lab.base.preference import PreferenceProbe, PreferenceSettings, Stimulus
from infantsim.lab.stimuli.matched_sets import synthesize_sets
from infantsim.materials.bank import Clip
from infantsim.materials.language import Language
from infantsim.materials.voices import SpeakingStyle
from infantsim.seeds import generator
from infantsim.settings import InputError

STYLES: tuple[SpeakingStyle, SpeakingStyle] = ("infant_directed", "adult_directed")


class IdsPreferenceSettings(PreferenceSettings):
    talkers: Annotated[int, Field(ge=2)] = 12
    """Number of held-out talkers. Every talker speaks in both registers."""
    passages: Annotated[int, Field(ge=2)] = 10
    """Number of two-sentence passages per talker."""


class IdsPreference(PreferenceProbe):
    """Infant-directed minus adult-directed speech. By default, a higher loss counts as preference.

    Both registers have the same talkers, passages and duration. They differ in pitch, pitch range and tempo.
    """

    settings_type = IdsPreferenceSettings
    settings: IdsPreferenceSettings
    column, categories = "register", ("child", "adult")
    synonyms: ClassVar[Mapping[str, str]] = {"ids": "child", "ads": "adult"}

    def __init__(self, settings: IdsPreferenceSettings, upbringing: Upbringing) -> None:
        super().__init__(settings, upbringing)
        for language in self.languages if settings.stimuli is None else []:
            if settings.passages > (available := len(language.test_prose()) // 2):
                raise InputError(
                    f"passages={settings.passages} exceeds the {available} available in {language.code}. "
                    "Lower it, or give stimuli."
                )

    def synthesize_stimuli(self, language: Language) -> tuple[Sequence[Clip], list[Stimulus]]:
        prose = generator("passages", language.code).permutation(language.test_prose()).tolist()
        sets = [[" ".join(prose[2 * n : 2 * n + 2])] * 2 for n in range(self.settings.passages)]
        clips, refs = synthesize_sets(self.settings, language.espeak, sets, "cut_together", styles=STYLES)
        return clips, [
            Stimulus(sets[n][0], talker, name) for n, talker, _ in refs for name in self.categories
        ]
