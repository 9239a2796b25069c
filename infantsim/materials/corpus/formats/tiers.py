"""Classifies TextGrid and ELAN tiers by name, and converts their annotations to manifest rows."""

import re
from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from infantsim.materials.corpus.manifest_builder import ManifestBuilder
from infantsim.materials.corpus.roles import DEFAULT_ROLE, get_exclusion_reason, infer_role
from infantsim.materials.corpus.segment import TIERS

NON_SPEECH_PATTERN = re.compile(r"(?i)(sil|sp|spn|nsn|pau|epi|h#|<.*>|\[.*\]|\+.*\+|\{.+\})(_[BIES])?")
"""Forced aligners' labels for silence and noise."""

_PAUSE_LABEL = re.compile(r"\W*|_+|!?(silence|silent|sil)|\{\w+\}|<[^<>]*>|\[[^\[\]]*\]|sp", re.IGNORECASE)
_FAVE_NOISE_LABELS = ("ns", "lg", "cg", "ls", "br")
_SAMPA_SYMBOL = re.compile(r"[@{}&?][:~]?")
"""SAMPA phones that contain no letter."""

_NAMES_BY_KIND = {
    "word": r"words?|wrd|ort-mau|ort|mots?|tokens?|tokensalign",
    "phone": r"phones?|phonemes?|phon|phn|(?<!kan-)(?<!ort-)mau|phonalign",
    "utterance": r"utterances?|utt|phrases?|sentences?|transcript(?:ion)?s?|text|tx|ipus?|trn|ortho\w*|speech",
    "speaker": r"speakers?|talkers?",
    "object": r"objects?|named",
    "attended": r"attended",
}
_NAME_TEMPLATES = (r"(?:{})()", r"(.+?)[\s_:@-]+(?:{})", r"(?:{})[\s_:@-]+(.+)")
"""Group 1 is the speaker, which only speech tiers may include."""
_NAME_PATTERNS = [
    (kind, re.compile(template.format(names), re.IGNORECASE))
    for kind, names in _NAMES_BY_KIND.items()
    for template in (_NAME_TEMPLATES if kind in TIERS else _NAME_TEMPLATES[:1])
]
_IGNORED_TIER_NAME = re.compile(
    r"(?i)(?<![a-z])(notes?|comments?|remarks?|errors?|misc|code|tocode|context|remember|on_off|translation|"
    r"gloss|ft|gestures?|gaze|noises?|tones?|syllables?|syll|pitch|kan|pos|events?)(?![a-z])"
)


class Annotation(NamedTuple):
    start_s: float
    end_s: float
    label: str
    register: str = ""


@dataclass(frozen=True)
class Tier:
    """`kind` is a manifest tier, a manifest column that the labels fill, or empty if the name is unrecognized."""

    name: str
    annotations: list[Annotation]
    kind: str = ""
    speaker: str = ""


def classify_tier(name: str, annotations: list[Annotation], speaker: str = "") -> Tier:
    """Infer kind and speaker from a name such as "words" or "Ann - word" (MFA, FAVE) or "words@Ann" (ELAN)."""
    name = name.strip().strip('"').strip()
    for kind, pattern in _NAME_PATTERNS:
        if (match := pattern.fullmatch(name)) and not _IGNORED_TIER_NAME.search(name):
            if kind == "speaker" and _has_sentence_labels(annotations):
                kind = "utterance"
            return Tier(name, annotations, kind, speaker or match[1])
    return Tier(name, annotations, "", speaker)


def _has_sentence_labels(annotations: list[Annotation]) -> bool:
    """Distinguish what a speaker says from speakers' names, which are short, capitalized or repeated."""
    labels = [annotation.label.strip() for annotation in annotations]
    distinct = set(labels)
    is_repetitive = 2 * len(distinct) <= len(labels)

    def is_sentence(label: str) -> bool:
        is_phrase = " " in label and not label.istitle() and not label[-1].isdigit() and not is_repetitive
        return is_phrase or bool(re.search(r"\w{3}[.?!]$|[。？！]$", label))

    return 2 * sum(map(is_sentence, distinct)) >= len(distinct) > 0


def record_skipped_tier(builder: ManifestBuilder, tier: Tier) -> None:
    builder.skipped_counts[f"labels on the non-speech tier {tier.name!r}"] += len(tier.annotations)


def select_speech_tiers(tiers: list[Tier], builder: ManifestBuilder) -> list[Tier]:
    """Select the tiers that contain or label speech, and count the others as skipped.

    If no name identifies a speech tier, every tier is treated as a speaker's utterances, as in MFA's input.
    """
    tiers = _pair_word_and_phone_tiers([tier for tier in tiers if tier.annotations])
    speakers = {tier.speaker for tier in tiers if tier.kind in TIERS}
    segmented_speakers = {tier.speaker for tier in tiers if tier.kind == "utterance"}
    selected = []
    for tier in tiers:
        speaker = tier.speaker or tier.name
        is_known = speaker in speakers or infer_role(tier.name) != DEFAULT_ROLE
        is_speaker_tier = not speakers or (is_known and speaker not in segmented_speakers)
        if tier.kind:
            selected.append(tier)
        elif is_speaker_tier and not _IGNORED_TIER_NAME.search(tier.name):
            selected.append(replace(tier, kind="utterance", speaker=speaker))
        else:
            record_skipped_tier(builder, tier)
    if not any(tier.kind in TIERS for tier in selected):  # the file has only speaker turns
        for turns in [tier.annotations for tier in selected if tier.kind == "speaker"]:
            selected.append(Tier("", [turn._replace(label="") for turn in turns], "utterance"))
    return selected


def _pair_word_and_phone_tiers(tiers: list[Tier]) -> list[Tier]:
    """Assign adjacent unpaired phone and word tiers to one speaker, as in FAVE files with a misspelled name."""
    present = {(tier.speaker, tier.kind) for tier in tiers}
    renamed: dict[str, str] = {}
    for pair in pairwise(tiers):
        phones, words = sorted(pair, key=lambda tier: tier.kind)
        is_unpaired = (phones.speaker, "word") not in present and (words.speaker, "phone") not in present
        is_unassigned = phones.speaker not in renamed and words.speaker not in renamed.values()
        if (phones.kind, words.kind) == ("phone", "word") and is_unpaired and is_unassigned:
            renamed[phones.speaker] = words.speaker
    return [
        replace(tier, speaker=renamed.get(tier.speaker, tier.speaker)) if tier.kind == "phone" else tier
        for tier in tiers
    ]


def add_tier_rows(
    builder: ManifestBuilder, source: Path, audio: Path, tiers: list[Tier], **base: str
) -> None:
    """Add the annotations of classified tiers in time order. Every row also gets the `base` cells."""
    label_tiers = {tier.kind: sorted(tier.annotations) for tier in tiers if tier.kind not in TIERS}
    entries = [(annotation, tier) for tier in tiers if tier.kind in TIERS for annotation in tier.annotations]
    for annotation, tier in sorted(entries, key=lambda pair: (pair[0].start_s, TIERS.index(pair[1].kind))):
        text = " ".join(annotation.label.split())
        if _is_non_speech(text, tier.kind):
            builder.skipped_counts["labels for silence, noise or unknown words"] += 1
            continue
        cells = {column: _find_label(labels, annotation) for column, labels in label_tiers.items()}
        speaker = tier.speaker or cells.get("speaker") or builder.infer_speaker(source)
        if tier.kind != "utterance":
            cells = dict.fromkeys(cells, "")
        cells |= {"speaker": speaker, "tier": tier.kind, "text": text, "register": annotation.register}
        cells["left_out"] = get_exclusion_reason(speaker)
        builder.add_row(source, 0, audio, (annotation.start_s, annotation.end_s), **cells, **base)


def _is_non_speech(label: str, kind: str) -> bool:
    if kind == "utterance":
        return bool(label and _PAUSE_LABEL.fullmatch(label))
    if kind == "phone" and (label in _FAVE_NOISE_LABELS or _SAMPA_SYMBOL.fullmatch(label)):
        return label in _FAVE_NOISE_LABELS
    return bool(_PAUSE_LABEL.fullmatch(label) or NON_SPEECH_PATTERN.fullmatch(label))


def _find_label(labels: list[Annotation], target: Annotation) -> str:
    midpoint_s = (target.start_s + target.end_s) / 2
    index = bisect_right(labels, midpoint_s, key=lambda label: label.start_s) - 1
    return labels[index].label if index >= 0 and midpoint_s <= labels[index].end_s else ""
