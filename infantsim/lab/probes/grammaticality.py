"""Grammatical versus ungrammatical sentences, the syntactic test of BabySLM (Lavechin et al. 2023)."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from infantsim.contracts import Upbringing
from infantsim.io.csv_reader import Row
from infantsim.lab.base.acceptability import AcceptabilityProbe, ClipPair
from infantsim.lab.settings import LabSettings
from infantsim.lab.stimuli.matched_sets import synthesize_sets
from infantsim.materials.bank import Clip
from infantsim.materials.language import PHENOMENA, Language
from infantsim.seeds import generator

TALKERS_PER_PAIR = 2


class GrammaticalitySettings(LabSettings):
    pairs_per_phenomenon: Annotated[int, Field(ge=2, multiple_of=2)] = 200
    """Maximum number of sentence pairs per syntactic phenomenon."""


class Grammaticality(AcceptabilityProbe):
    """Tests whether a sentence is more probable than a variant with two words swapped or an agreement error.

    `accuracy` is over all pairs, so phenomena are weighted by their pair counts. Every word occurs equally often
    in grammatical and ungrammatical sentences, so a unigram model is at chance.
    """

    settings_type = GrammaticalitySettings
    settings: GrammaticalitySettings
    manifest_column = trial_column = "phenomenon"

    def __init__(self, settings: GrammaticalitySettings, upbringing: Upbringing) -> None:
        super().__init__(settings, upbringing)
        for language in self.languages if settings.stimuli is None else []:
            language.minimal_pairs()  # Fails early if the language has no minimal pairs.

    def synthesize_stimuli(self, language: Language) -> tuple[Sequence[Clip], list[ClipPair]]:
        all_pairs, selected = language.minimal_pairs(), []
        for phenomenon in PHENOMENA:
            pairs = [pair for pair in all_pairs if pair.phenomenon == phenomenon]
            # Sample two at a time, since an agreement pair is counterbalanced by the next pair.
            starts = generator("grammaticality", phenomenon).permutation(range(0, len(pairs), 2))
            for start in sorted(starts[: self.settings.pairs_per_phenomenon // 2]):
                selected += pairs[start : start + 2]
        sets = [(pair.good, pair.bad) for pair in selected]
        clips, refs = synthesize_sets(self.settings, language.espeak, sets, talkers_per_set=TALKERS_PER_PAIR)
        return clips, [
            ClipPair(" / ".join(sets[index]), selected[index].phenomenon, speaker, first, first + 1)
            for index, speaker, first in refs
        ]

    def parse_group(self, row: Row) -> str:
        if not (words := re.findall(r"[^\W_]+", row["phenomenon"].casefold())):
            raise row.make_error(f"phenomenon={row['phenomenon']!r} is invalid. Use letters or digits.")
        return "_".join(words)
