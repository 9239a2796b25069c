"""Correlation between the similarity of spoken words in a layer and human ratings (Chrupała et al. 2017)."""

import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal

import numpy as np

from infantsim.contracts import HearingFilter, Learner, Outcome, Score, Upbringing
from infantsim.lab.base.analysis import extract_features, extract_log_mel_features
from infantsim.lab.base.probe import BaseProbe
from infantsim.lab.scoring.arrays import group_indices
from infantsim.lab.scoring.correlation import compute_spearman, compute_type_vectors, make_signed_score
from infantsim.lab.settings import LabSettings
from infantsim.lab.stimuli import word_list
from infantsim.lab.stimuli.alignments import normalize_text
from infantsim.lab.stimuli.analyses.ratings import read_ratings
from infantsim.lab.stimuli.naming_sentences import get_noun_or_name
from infantsim.lab.stimuli.phonological_neighbors import get_pronunciations
from infantsim.lab.stimuli.playing import Token, clips_of, play
from infantsim.materials.bank import Clip
from infantsim.materials.corpus.manifest import Manifest
from infantsim.materials.language import Language
from infantsim.settings import InputError, InputPath
from infantsim.units import Doubles, Floats

MIN_PAIRS = 10
MAX_WORDS = 2000


class SemanticRelatednessSettings(LabSettings):
    """Human ratings. The test language is `language`, or else the environment's dominant language."""

    table: InputPath
    """CSV with `word1`, `word2` and `similarity`, which is higher for more related words."""
    pairs: Literal["in_vocabulary", "all"] = "in_vocabulary"
    """With "in_vocabulary", synthesized pairs are limited to the words of the language's files and the objects."""


class SemanticRelatedness(BaseProbe):
    """`correlation`: Spearman's correlation between human ratings and the cosine similarity of isolated words.

    `partial_correlation` controls for log-Mel similarity, shared phones, and the sum and difference of the words'
    log frequencies. `pairs` is the number of pairs used. A trial is one pair at one layer.
    """

    settings_type = SemanticRelatednessSettings
    settings: SemanticRelatednessSettings

    def __init__(self, settings: SemanticRelatednessSettings, upbringing: Upbringing) -> None:
        super().__init__(settings, upbringing)
        language, *others = self.languages
        if others and settings.language is not None:
            raise InputError(f"language={settings.language}: give only the language of the table's words.")
        self.languages, table = [language], read_ratings(settings.table)
        words, scope = {word for pair in table for word in pair}, ""
        if self.manifest is not None:
            words, scope = _list_shared_words(self.manifest), " whose words every speaker in stimuli says"
        elif settings.pairs == "in_vocabulary":
            nouns = " ".join(get_noun_or_name(language, name) for name in upbringing.objects)
            vocabulary = set(_split_letters(f"{language.read_source_text()} {nouns}"))
            words = {word for word in words if vocabulary.issuperset(_split_letters(word))}
            scope = f' in the vocabulary of language={language.code} (pairs="all" includes the others)'
        self.ratings = {pair: rating for pair, rating in table.items() if words.issuperset(pair)}
        self.words = sorted({word for pair in self.ratings for word in pair})
        if len(self.ratings) < MIN_PAIRS or len(set(self.ratings.values())) == 1:
            raise InputError(
                f"{settings.table} has {len(self.ratings)} pairs{scope}. At least {MIN_PAIRS} are required, "
                "and their ratings must vary."
            )
        if len(self.words) > MAX_WORDS:
            raise InputError(f"{settings.table} has {len(self.words):,} words. Use at most {MAX_WORDS:,}.")

    def get_stimuli(self, language: Language) -> tuple[Sequence[Clip], list[str], list[Doubles]]:
        """Return the clips, their words, and the covariates of the pairs that do not depend on hearing."""
        if self.manifest is None:
            clips, (words, _) = word_list.synthesize_words(language.espeak, self.words, self.settings)
        else:
            clips, words = clips_of(self.manifest.load_clips()), _list_recorded_words(self.manifest)
        forms = zip(self.words, get_pronunciations(language, self.words), strict=True)
        phones = {word: form.phones if form else tuple(word) for word, form in forms}
        overlap = np.array([SequenceMatcher(None, phones[a], phones[b]).ratio() for a, b in self.ratings])
        counts = language.estimate_word_frequencies()
        first, second = np.log1p([[counts.get(word, 0) for word in pair] for pair in self.ratings]).T
        return clips, words, [overlap, first + second, np.abs(first - second)]

    def evaluate_language(self, learner: Learner, hearing: HearingFilter, language: Language) -> Outcome:
        clips, words, covariates = self.get_stimuli(language)
        indices = {word: index for index, word in enumerate(self.words)}
        tokens = [Token(i, 0, len(clips[i].audio), word) for i, word in enumerate(words) if word in indices]
        type_ids = np.array([indices[token.label] for token in tokens])
        first, second = np.array([[indices[word] for word in pair] for pair in self.ratings]).T

        def compute_similarities(features: Floats) -> Doubles:
            vectors = compute_type_vectors(features, type_ids)
            similarities: Doubles = (vectors[first] * vectors[second]).sum(axis=1)
            return similarities

        played, ratings = play(clips, hearing, self.settings.snr_db), list(self.ratings.values())
        acoustic_features = extract_log_mel_features(clips, self.settings.snr_db, tokens, "mean")
        covariates.append(compute_similarities(acoustic_features))
        outcome = Outcome([])
        for layer, features in extract_features(learner, played, tokens, "mean").items():
            values = compute_similarities(features)
            for measure, controls in (("correlation", []), ("partial_correlation", covariates)):
                outcome.scores.append(
                    make_signed_score(measure, compute_spearman(values, ratings, controls), layer)
                )
            outcome.trials.extend(
                {
                    "item": "/".join(pair),
                    "measure": "similarity",
                    "value": value,
                    "layer": layer,
                    "rating": rating,
                }
                for (pair, rating), value in zip(self.ratings.items(), values.tolist(), strict=True)
            )
        outcome.scores.append(Score("pairs", float(len(ratings)), None))
        return outcome


def _split_letters(text: str) -> list[str]:
    letters = normalize_text(unicodedata.normalize("NFKC", text))
    return "".join(character if character.isalpha() else " " for character in letters).split()


def _list_recorded_words(manifest: Manifest) -> list[str]:
    """Take a row's word from its text, or else from its object."""
    return [normalize_text(row.text or " ".join(row.objects)) for row in manifest.utterances]


def _list_shared_words(manifest: Manifest) -> set[str]:
    """Return the words that every speaker says, so that no pair is more similar because of its speakers."""
    words = _list_recorded_words(manifest)
    by_speaker = group_indices(row.speaker for row in manifest.utterances).values()
    return set(words).intersection(*({words[i] for i in indices} for indices in by_speaker))
