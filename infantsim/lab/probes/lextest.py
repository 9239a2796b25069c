"""Word-form discrimination by CDI-Lextest (Khorrami, Cruz Blandón & Räsänen 2023)."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, field_validator

from infantsim.contracts import HearingFilter, Learner, Outcome, Score, Upbringing
from infantsim.lab.base.probe import LabeledProbe
from infantsim.lab.scoring import nearest_neighbors
from infantsim.lab.scoring.arrays import group_indices
from infantsim.lab.scoring.dtw import DtwOptions
from infantsim.lab.settings import LabSettings
from infantsim.lab.stimuli import word_list
from infantsim.lab.stimuli.alignments import normalize_text
from infantsim.lab.stimuli.playing import Token, play
from infantsim.lab.tokens import extract_token_frames, reject_collapsed_tokens
from infantsim.materials.bank import Clip
from infantsim.materials.corpus.manifest import Manifest
from infantsim.materials.language import Language
from infantsim.settings import InputError

MEASURES: dict[nearest_neighbors.Method, str] = {"pooled": "score", "dtw": "score_dtw"}


class LextestSettings(LabSettings):
    talkers: Annotated[int, Field(ge=2)] = 10
    """Number of held-out talkers. Every talker says every word as a statement and as a question."""
    words: Annotated[list[str], Field(min_length=2)] | None = None
    """Words to synthesize instead of the 89 CDI words."""
    dtw_queries: Annotated[int, Field(ge=0)] = 2
    """Number of tokens per word whose neighbors are found by DTW, which is slow. 0 omits `score_dtw`."""

    @field_validator("words")
    @classmethod
    def _normalize_words(cls, words: list[str] | None) -> list[str] | None:
        normalized = list(map(normalize_text, words or []))
        for word, text in zip(words or [], normalized, strict=True):
            if not text or normalized.count(text) > 1:
                raise ValueError(f"{word!r} is empty or is listed twice. Remove it.")
        return normalized or None


class Lextest(LabeledProbe[word_list.WordList]):
    """The fraction of a token's nearest neighbors, outside its talker and style, that are the same word.

    `score` compares mean frames by cosine. `score_dtw` compares frames by DTW, for a fixed sample of query tokens
    against all others. A trial is one word at one layer.
    """

    settings_type = LextestSettings
    settings: LextestSettings

    def __init__(self, settings: LextestSettings, upbringing: Upbringing) -> None:
        if settings.words and (settings.stimuli is not None or len(settings.languages(upbringing)) > 1):
            raise InputError("words are synthesized in one language. Set language to it, and remove stimuli.")
        super().__init__(settings, upbringing)
        for language in self.languages if self.manifest is None else []:
            count = len(self._get_words(language)) * settings.talkers * len(word_list.STYLES)
            if count > word_list.MAX_TOKENS:
                raise InputError(
                    f"words and talkers={settings.talkers} yield {count:,} tokens, and the limit is "
                    f"{word_list.MAX_TOKENS:,} tokens. List fewer words, or lower talkers."
                )

    def evaluate_language(self, learner: Learner, hearing: HearingFilter, language: Language) -> Outcome:
        clips, (words, groups) = self.get_stimuli(language)
        tokens = [Token(i, 0, len(clips[i].audio), word) for i, word in enumerate(words)]
        outcome, played = Outcome([]), play(clips, hearing, self.settings.snr_db)
        chances = nearest_neighbors.compute_neighbor_chance(words, groups)
        dtw_queries = _select_queries(words, self.settings.dtw_queries)
        for layer, frames in extract_token_frames(learner, played, tokens).items():
            reject_collapsed_tokens(nearest_neighbors.pool_frames(frames), layer, by_angle=True)
            for method, measure in MEASURES.items():
                if not (queries := dtw_queries if method == "dtw" else list(range(len(words)))):
                    continue
                subset = queries if len(queries) < len(words) else None
                scores = nearest_neighbors.compute_neighbor_scores(
                    frames, words, groups, method, subset, DtwOptions(learner.device)
                )
                value, chance = float(scores.mean()), float(chances[queries].mean())
                outcome.scores.append(Score.share(measure, value, chance, layer))
                for word, indices in group_indices(words[i] for i in queries).items():
                    columns = {"value": float(scores[indices].mean()), "tokens": len(indices)}
                    outcome.trials.append({"item": word, **columns, "measure": measure, "layer": layer})
        return outcome

    def _get_words(self, language: Language) -> list[str]:
        return self.settings.words or word_list.load_cdi_words(language)

    def synthesize_stimuli(self, language: Language) -> tuple[Sequence[Clip], word_list.WordList]:
        return word_list.synthesize_words(language.espeak, self._get_words(language), self.settings)

    def read_labels(self, manifest: Manifest) -> word_list.WordList:
        return word_list.read_word_list(manifest)


def _select_queries(words: Sequence[str], per_word: int) -> list[int]:
    """Select tokens round-robin across words, so that the groups are sampled evenly."""
    return sorted(
        indices[(rank * per_word + offset) % len(indices)]
        for rank, indices in enumerate(group_indices(words).values())
        for offset in range(min(per_word, len(indices)))
    )
