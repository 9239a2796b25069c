"""Phone, syllable and word tokens of aligned utterances."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import numpy as np

from infantsim.lab.stimuli.playing import Token
from infantsim.materials.bank import Interval
from infantsim.materials.corpus.formats.tiers import NON_SPEECH_PATTERN
from infantsim.materials.corpus.segment import ALIGNMENT_TOLERANCE_S, Segment
from infantsim.materials.voices import is_vowel
from infantsim.units import SAMPLE_RATE_HZ

Unit = Literal["phones", "syllables", "words"]

_ARPABET_VOWEL = re.compile(r"(?i)(a[aehowy]|ax(r|-h)?|e[hrylmn]|eng|i[hxy]|o[wy]|u[hwx])[012]?(_[BIES])?")
_ARPABET_ONLY_VOWEL = re.compile(r"(?i)([aeiu]h|[aeio]y|[aou]w)[012]?(_[BIES])?")


class Alignment(NamedTuple):
    """One clip's intervals, in samples and in temporal order."""

    speaker: str
    words: Sequence[Interval]
    phones: Sequence[Interval]
    sentences: Sequence[Interval]
    """Labeled with their text, so that a sentence can be held out across all speakers."""


def to_alignment(utterance: Segment) -> Alignment:
    """Convert a manifest row, dropping silences. A one-word utterance without a word tier becomes that word."""

    def get_tier(name: str) -> list[Interval]:
        return [
            Interval(to_sample(part.start_s), to_sample(part.end_s), part.text)
            for part in utterance.parts
            if part.tier == name and not NON_SPEECH_PATTERN.fullmatch(part.text)
        ]

    def to_sample(time_s: float) -> int:
        return round(min(max(time_s - utterance.start_s, 0), utterance.duration_s) * SAMPLE_RATE_HZ)

    words, phones = get_tier("word"), get_tier("phone")
    text, length = normalize_text(utterance.text), to_sample(utterance.end_s)
    if not words and len(text.split()) == 1 and not NON_SPEECH_PATTERN.fullmatch(utterance.text):
        start, end = (phones[0].start, phones[-1].end) if phones else (0, length)
        words = [Interval(start, end, utterance.text)]
    sentence = Interval(0, length, text or " ".join(phone.label for phone in phones))
    return Alignment(utterance.speaker, words, phones, [sentence])


def normalize_text(text: str) -> str:
    """Fold case and strip the punctuation around every word."""
    marks = "".join(char for char in text if unicodedata.category(char).startswith("P"))
    return " ".join(filter(None, (word.strip(marks) for word in text.casefold().replace("’", "'").split())))


def split_at_pauses(intervals: Sequence[Interval]) -> list[list[Interval]]:
    runs: list[list[Interval]] = []
    for interval in intervals:
        if not runs or interval.start - runs[-1][-1].end > ALIGNMENT_TOLERANCE_S * SAMPLE_RATE_HZ:
            runs.append([])
        runs[-1].append(interval)
    return runs


def find_vowels(phones: Collection[str]) -> set[str]:
    """Return the vowels of an ARPAbet (including TIMIT) or IPA inventory. Other alphabets yield none."""
    if all(map(str.isascii, phones)) and any(map(_ARPABET_ONLY_VOWEL.fullmatch, phones)):
        return set(filter(_ARPABET_VOWEL.fullmatch, phones))
    is_ipa = not any(re.search(r"[A-Z0-9@{}&~]", phone) for phone in phones)
    return set(filter(is_vowel, phones)) if is_ipa else set()


def list_tokens(clips: Sequence[Alignment], vowels: Collection[str] | None = None) -> dict[Unit, list[Token]]:
    """Return all tokens by unit, in order. Syllables require words, phones and `vowels` (default: detected).

    A syllable lies within one word. Its onset is the longest one that begins some word of these clips.
    """
    phones = [Token(i, *phone) for i, clip in enumerate(clips) for phone in clip.phones]
    if vowels is None:
        vowels = find_vowels({phone.label for phone in phones})
    word_phones = [(i, word) for i, clip in enumerate(clips) for word in _group_phones_by_word(clip)]
    onsets: set[tuple[str, ...]] = {()}
    for _, word in word_phones:
        if nuclei := [i for i, phone in enumerate(word) if phone.label in vowels]:
            onsets.add(tuple(phone.label for phone in word[: nuclei[0]]))
    syllables = [
        Token(i, syllable[0].start, syllable[-1].end, " ".join(phone.label for phone in syllable))
        for i, word in (word_phones if vowels else [])
        for syllable in _split_syllables(word, vowels, onsets)
    ]
    words = [
        Token(i, a, b, normalize_text(text)) for i, clip in enumerate(clips) for a, b, text in clip.words
    ]
    return {"phones": phones, "syllables": syllables, "words": words}


def _group_phones_by_word(alignment: Alignment) -> Iterator[list[Interval]]:
    """Assign every phone to the word that contains its midpoint."""
    midpoints = [(phone.start + phone.end) / 2 for phone in alignment.phones]
    word_indices = np.searchsorted([word.start for word in alignment.words], midpoints, "right") - 1
    assigned = (
        (index, phone)
        for index, midpoint, phone in zip(word_indices, midpoints, alignment.phones, strict=True)
        if index >= 0 and midpoint < alignment.words[index].end
    )
    return ([phone for _, phone in group] for _, group in groupby(assigned, key=lambda pair: pair[0]))


def _split_syllables(
    word: list[Interval], vowels: Collection[str], onsets: set[tuple[str, ...]]
) -> Iterator[list[Interval]]:
    labels = tuple(phone.label for phone in word)
    nuclei = [i for i, label in enumerate(labels) if label in vowels]
    splits = [
        next(i for i in range(previous + 1, nucleus + 1) if labels[i:nucleus] in onsets)
        for previous, nucleus in pairwise(nuclei)
    ]
    return (word[start:end] for start, end in pairwise([0, *splits, len(word)]))
