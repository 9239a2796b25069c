"""Samples utterances from a text model: their lengths, types and repetitions from its outline, then their words.

Generation takes passages of 32 rows, with a Gaussian weight on age (SD 6 months). A corpus counts as at most 3,000
utterances, and as half if its mean length is 1.25 times the median corpus's. Ages beyond the data use the nearest.

- Outline. The model stores each training utterance's age, length, final punctuation, and distance to an utterance
  that it repeats or shares a content word with.
- Words. A GRU of 192 units with tied embeddings, where GILES has a transformer, fills each row given the age, the
  remaining length, the punctuation and an optional keyword. Its vocabulary is up to 8,000 words that occur three
  times. Name placeholders such as `NAME`, and capitalised words that only one corpus has, are omitted. The
  temperature, from 0.7 to 1, is fitted to the transcripts' type-token ratio.
- Copies. A row whose real utterance has several words and occurs in no other corpus never gets a training
  utterance.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from infantsim.materials.text_model.corpus import (
    FIRST_CONTENT_WORD,
    FIRST_WORD,
    KEYWORD,
    MAX_WORD_COUNT,
    NO_WORD,
    TERMINATORS,
    Ids,
    hash_words,
)
from infantsim.materials.text_model.model import TextModel
from infantsim.materials.text_model.network import HIDDEN_SIZE, TextNetwork, WordContexts
from infantsim.seeds import sample_indices
from infantsim.units import Doubles

PASSAGE_LENGTH = 32
"""The number of consecutive rows that are taken from the outline at once."""
AGE_SD_MONTHS = 6.0
MAX_ATTEMPTS = 12
MAX_BATCH_SIZE = 256

TextFilter = Callable[[list[str], list[int]], Sequence[bool]]
"""Maps candidate texts, and their indices in the request, to whether each is acceptable."""


class SampledText(NamedTuple):
    text: str
    """Empty if no acceptable text was found."""
    continues_topic: bool
    """Whether this or a later utterance repeats, or shares a word with, an utterance before this one."""


class TextSampler:
    """Computes in double precision, so that the rounding of a CPU type or thread count changes no word."""

    def __init__(self, model: TextModel, excluded_words: frozenset[str] = frozenset()) -> None:
        """The lowercase `excluded_words` occur only as keywords."""
        self._model, self._training_hashes = model, set(model.hashes.tolist())
        self._word_ids = {word.lower(): index for index, word in enumerate(model.words) if word}
        with torch.device("meta"):  # draws nothing from the global generator
            self._network = TextNetwork(len(model.words)).eval()
        weights = {name: torch.from_numpy(array).double() for name, array in model.weights.items()}
        is_excluded = [not word or word.lower() in excluded_words for word in model.words]
        is_excluded[KEYWORD] = False
        weights["word_biases"][torch.tensor(is_excluded)] = -torch.inf
        self._network.load_state_dict(weights, assign=True)
        self._get_row_weights = lru_cache(16)(self._compute_row_weights)

    def sample_texts(self, rng: np.random.Generator, age_months: float, count: int) -> list[str]:
        """Return the non-empty texts of `sample_discourse`, without a filter."""
        discourse = self.sample_discourse(rng, age_months, count, lambda texts, _: [True] * len(texts))
        return [text for text, _ in discourse if text]

    def sample_discourse(
        self, rng: np.random.Generator, age_months: float, count: int, accept: TextFilter
    ) -> list[SampledText]:
        """Sample `count` consecutive utterances. Those on one topic share the rarest word of the first."""
        outline, indices = self._model.outline, np.arange(count)
        starts = sample_indices(rng, self._get_row_weights(age_months), -(count // -PASSAGE_LENGTH))
        passages, offsets = np.divmod(indices, PASSAGE_LENGTH)
        rows = (starts[passages] + offsets - PASSAGE_LENGTH // 2) % len(outline.lags)
        lags = outline.lags[rows] * (outline.lags[rows] <= offsets)
        is_repeat, roots, originals = outline.is_repeat[rows] & (lags > 0), indices.copy(), indices.copy()
        continues_topic = np.zeros(count, np.bool_)
        for index in np.flatnonzero(lags).tolist():
            earlier = index - lags[index]
            roots[index], continues_topic[earlier + 1 : index + 1] = roots[earlier], True
            if is_repeat[index]:
                originals[index] = originals[earlier]
        texts, keywords = [""] * count, np.zeros(count, np.int64)
        for is_selected in (lags == 0, (lags > 0) & ~is_repeat):
            selected = np.flatnonzero(is_selected)
            tokens = self._fill_texts(rng, age_months, rows, keywords[roots], selected, accept, texts)
            keywords = np.where(tokens.max(axis=1) >= FIRST_CONTENT_WORD, tokens.max(axis=1), NO_WORD)
        return list(map(SampledText, [texts[index] for index in originals], continues_topic.tolist()))

    def sample_mentions(
        self, rng: np.random.Generator, age_months: float, words: Sequence[str], accept: TextFilter
    ) -> list[str]:
        """Sample an utterance that contains each of `words`. It is empty for a word outside the vocabulary."""
        outline, texts = self._model.outline, [""] * len(words)
        has_topic = (outline.lags > 0) & ~outline.is_repeat
        rows = sample_indices(rng, self._get_row_weights(age_months) * (has_topic + 1e-9), len(words))
        keywords = np.array([self._word_ids.get(word.lower(), NO_WORD) for word in words], np.int64)
        self._fill_texts(rng, age_months, rows, keywords, np.flatnonzero(keywords), accept, texts)
        return texts

    def _compute_row_weights(self, age_months: float) -> Doubles:
        outline = self._model.outline
        distances = (outline.ages_months - self._clip_age(age_months)) / AGE_SD_MONTHS
        return np.asarray(outline.weights * np.exp(-(distances**2 - (distances**2).min()) / 2))

    def _clip_age(self, age_months: float) -> float:
        ages_months = self._model.outline.ages_months
        return float(np.clip(age_months, ages_months.min(), ages_months.max()))

    def _fill_texts(
        self,
        rng: np.random.Generator,
        age_months: float,
        rows: Ids,
        keywords: Ids,
        pending: Ids,
        accept: TextFilter,
        texts: list[str],
    ) -> Ids:
        """Set `texts` at the indices `pending`, and return the word ids of all indices.

        A rejected text is sampled again with the same length and type, so that rejection biases neither.
        """
        model, tokens = self._model, np.zeros((len(rows), MAX_WORD_COUNT), np.int64)
        pending = pending[np.argsort(-model.outline.word_counts[rows[pending]], kind="stable")]
        for _ in range(MAX_ATTEMPTS):
            if not len(pending):
                break
            for batch in np.split(pending, range(MAX_BATCH_SIZE, len(pending), MAX_BATCH_SIZE)):
                tokens[batch] = self._sample_tokens(rng, age_months, rows[batch], keywords[batch])
            utterances = [[model.words[i] for i in row if i] for row in tokens[pending].tolist()]
            marks = [TERMINATORS[index] for index in model.outline.terminators[rows[pending]]]
            candidates = [" ".join(words) + mark for words, mark in zip(utterances, marks, strict=True)]
            candidates = [text[0].upper() + text[1:] for text in candidates]
            is_copy = np.array([hash_words(words) in self._training_hashes for words in utterances])
            is_accepted = ~(is_copy & model.outline.is_novel[rows[pending]])
            is_accepted &= accept(candidates, pending.tolist())
            for index in np.flatnonzero(is_accepted).tolist():
                texts[pending[index]] = candidates[index]
            pending = pending[~is_accepted]
        tokens[pending] = NO_WORD
        return tokens

    @torch.no_grad()
    def _sample_tokens(self, rng: np.random.Generator, age_months: float, rows: Ids, keywords: Ids) -> Ids:
        """Return padded word ids for the outline's `rows`, which are ordered by descending length."""
        outline, keywords = self._model.outline, keywords.copy()
        word_counts, terminators = outline.word_counts[rows], outline.terminators[rows]
        tokens = np.zeros((len(rows), MAX_WORD_COUNT + 1), np.int64)
        ages_months = np.full(len(rows), self._clip_age(age_months))
        hidden = torch.zeros(1, len(rows), HIDDEN_SIZE, dtype=torch.float64)
        for position in range(word_counts[0]):
            count = int(np.count_nonzero(word_counts > position))
            remaining_counts = word_counts - position - 1
            columns = tokens[:, position], keywords, remaining_counts, terminators, ages_months
            contexts = WordContexts._make(torch.from_numpy(column[:count]) for column in columns)
            logits, hidden = self._network(contexts, torch.tensor([count]), hidden[:, :count])
            logits[:, KEYWORD].masked_fill_(contexts.keywords == NO_WORD, -torch.inf)
            cumulative = logits.div_(self._model.temperature).softmax(1).cumsum_(1)
            draws = torch.from_numpy(1 - rng.random((count, 1))) * cumulative[:, -1:]
            words = torch.searchsorted(cumulative, draws)[:, 0].numpy()
            is_keyword = (words < FIRST_WORD) | (words == keywords[:count]) | (remaining_counts[:count] == 0)
            is_keyword &= keywords[:count] != NO_WORD
            tokens[:count, position + 1] = np.where(is_keyword, keywords[:count], words)
            keywords[:count][is_keyword] = NO_WORD
        return tokens[:, 1:]
