"""Phone selectivity of single units (Räsänen & Khorrami 2019)."""

from collections import Counter

import numpy as np

from infantsim.contracts import HearingFilter, Learner, Outcome, Score
from infantsim.lab.base.aligned_speech import AlignedSpeechProbe
from infantsim.lab.scoring.selectivity import compute_chance_selectivity, compute_selectivity
from infantsim.lab.stimuli.passages import Passages
from infantsim.lab.tokens import extract_token_frames
from infantsim.materials.language import Language
from infantsim.settings import InputError

MIN_TOKENS = 10


class PhoneSelectivity(AlignedSpeechProbe):
    """`psi`: the number of phones that a unit distinguishes from a phone at p < 0.05. `t`: the tests' mean |t|.

    Both use a token's middle frame, are averaged over units and then over the phones with at least ten tokens,
    and increase with the token count. A trial is one phone at one layer.
    """

    def validate_passages(self, passages: Passages, source: str) -> None:
        if len(_count_phones(passages)) < 2:
            raise InputError(f"{source} needs two phones with {MIN_TOKENS} tokens. Add rows with tier=phone.")

    def evaluate_language(self, learner: Learner, hearing: HearingFilter, language: Language) -> Outcome:
        played, passages = self.play_stimuli(hearing, language)
        outcome, counts = Outcome([]), _count_phones(passages)
        tokens = sorted((t for t in passages.tokens["phones"] if t.label in counts), key=lambda t: t.label)
        splits = np.cumsum(list(counts.values()))[:-1]
        chances = compute_chance_selectivity(list(counts.values()))
        for layer, frames in extract_token_frames(learner, played, tokens, "middle").items():
            results = compute_selectivity(np.split(np.concatenate(frames), splits))
            for measure, values, chance in zip(("psi", "t"), results, chances, strict=True):
                mean, ceiling = float(values.mean()), len(counts) - 1 if measure == "psi" else None
                outcome.scores.append(Score(measure, mean, chance, layer, floor=0, ceiling=ceiling))
                outcome.trials.extend(
                    {"item": phone, "measure": measure, "value": value, "layer": layer, "tokens": count}
                    for (phone, count), value in zip(counts.items(), values.tolist(), strict=True)
                )
        return outcome


def _count_phones(passages: Passages) -> dict[str, int]:
    counts = Counter(token.label for token in passages.tokens["phones"])
    return {phone: count for phone, count in sorted(counts.items()) if count >= MIN_TOKENS}
