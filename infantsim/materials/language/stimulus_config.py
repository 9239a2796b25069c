"""`stimuli.toml`: the language-specific data from which probes build their stimuli.

The keys, with the probes that read them:

- `[abx]` (`abx`): `sets`: the `phones` that are compared with each other, and their `contexts` (the phone before
  and the phone after). `filler_consonants` and `filler_vowels` complete the nonword. A set that differs only in `ː`
  is not matched in duration.
- `lextest_words` (`lextest`): The words.
- `vowel_contrasts`, `vowel_frames`, `non_native_vowel_contrasts` (`vowel_discrimination`): The native pairs; the
  syllables in which they occur (`"p _ t"`); and pairs that the language lacks, by espeak-ng code, in the default
  frames. A multilingual environment is tested on those that all its languages lack.
- `[tone_discrimination]` (`tone_discrimination`): `tones` maps a contour to its tone number, which is appended to
  each of the romanised `syllables`.
- `phonotactic_pairs`, `phonotactic_ending` (`phonotactic_preference`): Probable nonwords with their improbable
  partners. By default CVC nonwords are derived from the words, or CVCV ones with the ending vowel, for a language
  that restricts codas.
- `mispronunciations`, `similar_phones` (`mispronunciation`): The changes (`onset`, `vowel`, `coda`, `tone` of the
  first syllable, `vowel_length`, `consonant_length`), and groups of phones that differ in one feature.
- `illegal_sequences` (`spot_the_word`, `mispronunciation`, `phonotactic_preference`): Regular expressions over
  phones that no derived nonword may match.
- `phone_mergers` (`spot_the_word`, `phonotactic_preference`): IPA characters that never distinguish a pseudoword
  from a word, such as allophones.
- `inflection_suffixes`, `elision_onset` (the same): Further forms that count as words: suffixed words, and clitics
  before words that match the pattern.
- `[sessions.NAME]` (the familiarisation probe of that name): Labels with their phones: 12 syllables for
  `statistical_segmentation`, 3 for `distributional_learning` (built in for English and Mandarin only), 6 words for
  `cross_situational` and 9 for `mutual_exclusivity`. `phonotactic_learning` takes two `consonant_groups` of five,
  two `vowels` and the `phonotactic_ending`.
- `foils` (`word_detection`): The letter model of nonce nouns: `min_letters`, `max_letters`, `context_letters` (0 to
  2) and `phones_per_letter`.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, Field

from infantsim.io.atomic import compute_digest
from infantsim.io.toml_reader import read_toml
from infantsim.materials.language.config import locate_key
from infantsim.materials.language.language import Language
from infantsim.materials.voices import Phonemes, is_vowel
from infantsim.materials.voices.speech_config import Pattern, get_base_language
from infantsim.settings import InputError, Settings

FILE_NAME = "stimuli.toml"
_BUILT_IN_DIRECTORY = Path(__file__).parent
_Item = TypeVar("_Item")

PhoneChange = Literal["onset", "vowel", "coda", "tone", "vowel_length", "consonant_length"]


def parse_phones(text: str) -> Phonemes:
    """Parse space-separated IPA phones. In a tone language, every vowel ends in its tone number: "m ɑ3"."""
    phones = tuple(phone.rstrip("123456") for phone in text.split())
    return Phonemes(phones, tones=tuple(map(int, re.findall(r"[1-6](?!\S)", text))))


def _require_count(minimum: int, maximum: int) -> AfterValidator:
    def validate_phones(text: str) -> str:
        if not minimum <= len(text.split()) <= maximum:
            count = minimum if minimum == maximum else f"{minimum} to {maximum}"
            raise ValueError(f"{text!r} must be {count} phones, separated by spaces")
        return text

    return AfterValidator(validate_phones)


def _validate_frame(frame: str) -> str:
    phones = frame.split()
    if phones.count("_") != 1 or any(map(is_vowel, phones[: phones.index("_")])):
        raise ValueError(f"{frame!r} must have one _ in the position of its first vowel, as in 'p _ t'")
    return frame


def _validate_distinct(items: list[_Item]) -> list[_Item]:
    if duplicates := [item for item in items if items.count(item) > 1]:
        raise ValueError(f"{duplicates[0]!r} is listed twice. Remove one")
    return items


PhoneList = Annotated[str, _require_count(1, 80)]
PhonePair = Annotated[str, _require_count(2, 2)]
PhoneClass = Annotated[str, _require_count(2, 80)]
Words = Annotated[list[str], AfterValidator(_validate_distinct)]


class AbxSet(Settings):
    phones: PhoneClass
    """The vowels, or the consonants, that are compared with each other."""
    contexts: list[PhonePair] = Field(min_length=1)
    """The phones before and after the target."""


class AbxInventory(Settings):
    sets: list[AbxSet] = Field(min_length=1)
    filler_consonants: PhoneList
    filler_vowels: PhoneList
    """The rest of a nonword is sampled from the fillers."""
    is_default: bool = False
    """If true, `abx` also tests this built-in language in environments that lack it."""


class FoilModel(Settings):
    min_letters: int = Field(default=4, ge=1)
    max_letters: int = Field(default=8, ge=1)
    context_letters: int = Field(default=2, ge=0, le=2)
    """A letter is conditioned on this many previous letters or, if 0, on its index in the word."""
    phones_per_letter: int = Field(default=1, ge=1)
    """More phones indicate that the synthesizer spells the foil out."""


class ToneStimuli(Settings):
    tones: dict[str, Annotated[int, Field(ge=1, le=6)]] = Field(min_length=2)
    """The number of every tested tone, by its pitch contour on a scale of 1 to 5."""
    syllables: Words = Field(min_length=1)
    """Romanized syllables to which a tone number is appended."""


class ConsonantPositions(Settings):
    consonant_groups: list[Annotated[str, _require_count(5, 5)]] = Field(min_length=2, max_length=2)
    """One group supplies the first consonant of a nonword, and the other the second."""
    vowels: PhonePair


def _require_entries(count: int) -> AfterValidator:
    def validate_entries(entries: dict[str, str]) -> dict[str, str]:
        if len(set(entries.values())) != count or len(entries) != count:
            raise ValueError(f"must have {count} distinct entries")
        return entries

    return AfterValidator(validate_entries)


class SessionStimuli(Settings):
    """The nonwords of the familiarization probes, by probe. A table maps labels to phones."""

    statistical_segmentation: Annotated[dict[str, PhoneList], _require_entries(12)] | None = None
    """The syllables of four trisyllabic words."""
    distributional_learning: Annotated[dict[str, PhoneList], _require_entries(3)] | None = None
    """The unaspirated end of the voice onset time continuum, and two fillers."""
    cross_situational: Annotated[dict[str, PhoneList], _require_entries(6)] | None = None
    mutual_exclusivity: Annotated[dict[str, PhoneList], _require_entries(9)] | None = None
    """Three taught words, then six new ones."""
    phonotactic_learning: ConsonantPositions | None = None


class StimulusConfig(Settings):
    espeak: str = ""
    """The espeak-ng accent whose phones a built-in file uses."""
    lextest_words: Words = Field(default_factory=list)
    abx: AbxInventory | None = None
    vowel_contrasts: list[PhonePair] = Field(default_factory=list)
    non_native_vowel_contrasts: dict[str, list[PhonePair]] = Field(default_factory=dict)
    """Contrasts that this language lacks, by the espeak-ng code of a language that has them."""
    vowel_frames: list[Annotated[str, AfterValidator(_validate_frame)]] = Field(min_length=1)
    tone_discrimination: ToneStimuli | None = None
    phonotactic_pairs: dict[PhoneList, PhoneList] = Field(default_factory=dict)
    """High-probability nonwords with their low-probability partners. By default they are derived from words."""
    phonotactic_ending: str = ""
    """A vowel that is appended to derived CVC nonwords, if the language restricts codas."""
    similar_phones: list[PhoneClass]
    """Groups of phones that differ mainly in one feature."""
    mispronunciations: list[PhoneChange] = Field(min_length=1)
    phone_mergers: dict[Annotated[str, Field(min_length=1, max_length=1)], str]
    """IPA characters that talkers interchange, so that they never distinguish a pseudoword from a word."""
    illegal_sequences: list[Pattern] = Field(default_factory=list)
    """Patterns of space-separated phones that nonwords must not contain, although their bigrams occur in words."""
    inflection_suffixes: list[str]
    elision_onset: Pattern = ""
    """Matches the start of the words before which a clitic elides."""
    foils: FoilModel = FoilModel()
    sessions: SessionStimuli = SessionStimuli()

    def is_legal(self, phones: Sequence[str]) -> bool:
        return not any(re.search(pattern, " ".join(phones)) for pattern in self.illegal_sequences)

    @cached_property
    def digest(self) -> str:
        return compute_digest(self.model_dump_json())


def load_stimulus_config(language: Language) -> StimulusConfig:
    """Read the language's own file, or else the built-in one of its espeak-ng language."""
    if (path := language.directory / FILE_NAME).exists():
        return _read_config(path)
    config = read_built_in_stimulus_config(get_base_language(language.espeak))
    if config.espeak == language.espeak:  # The phone tables suit no other accent.
        return config
    return config.model_copy(update={"abx": None, "phonotactic_pairs": {}, "sessions": SessionStimuli()})


def read_built_in_stimulus_config(code: str) -> StimulusConfig:
    """Read the file in the built-in directory `code`, or only the defaults if there is none."""
    path = _BUILT_IN_DIRECTORY / code / FILE_NAME
    return _read_config(path if path.exists() else _BUILT_IN_DIRECTORY / FILE_NAME)


def make_missing_stimuli_error(probe_name: str, language: Language, key: str, remedy: str) -> InputError:
    return InputError(
        f"{probe_name} has no built-in stimuli for language={language.code}, whose {FILE_NAME} does not set "
        f"{key}. {remedy}"
    )


def _read_config(path: Path) -> StimulusConfig:
    table = read_toml(_BUILT_IN_DIRECTORY / FILE_NAME) | read_toml(path)
    try:
        return StimulusConfig.from_table(table)
    except InputError as error:
        key = re.split(r"\W", str(error))[0]
        raise InputError(f"{locate_key(key, path)}: {error}") from None
