"""`analyses.toml`: a language's words and sentences for the analysis probes. Editing it changes no training input.

The keys, with the probes that read them and the built-in languages that have them:

- `homonyms` (`homonyms`; en, fr): Two `words`, an `article`, and two equally long lists of at least 4 `contexts`.
- `synonyms` (`synonyms`; en, fr): Two nouns that fit the carrier sentences.
- `two_phrase_sentences` (`prosodic_boundaries`; en, fr): A sentence with one comma, at the phrase boundary.
- `tagged_frames` (`word_importance`; en, fr, ja): `{noun}` among words of the form `word/part_of_speech`.
- `number_frames` (`plurals`; en, fr, es): A singular and a plural sentence with `{noun}`.
"""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field

from infantsim.io.toml_reader import read_toml
from infantsim.materials.language.language import Language
from infantsim.settings import InputError, Settings

FILE_NAME = "analyses.toml"
NOUN_SLOT = "{noun}"
PartOfSpeech = Literal[
    "noun", "verb", "adjective", "adverb", "determiner", "pronoun", "adposition", "particle"
]


def parse_tagged_frame(frame: str) -> list[tuple[str, str]]:
    """Return the (word, part of speech) pairs of a frame such as "the/determiner {noun} fell/verb"."""
    tokens = (f"{token}/noun" if token == NOUN_SLOT else token for token in frame.split())
    return [(word, tag) for word, _, tag in (token.rpartition("/") for token in tokens)]


def _validate_slot(frame: str) -> str:
    if frame.count(NOUN_SLOT) != 1:
        raise ValueError(f"{frame!r} must contain {NOUN_SLOT} once")
    return frame


def _validate_tags(frame: str) -> str:
    if any(not word or tag not in get_args(PartOfSpeech) for word, tag in parse_tagged_frame(frame)):
        raise ValueError(
            f"every word of {frame!r} must end in / and one of {', '.join(get_args(PartOfSpeech))}"
        )
    return _validate_slot(frame)


def _validate_phrases(sentence: str) -> str:
    if [len(phrase.split()) > 1 for phrase in sentence.split(", ")] != [True, True]:
        raise ValueError(f"{sentence!r} must be two phrases of at least two words, separated by a comma")
    return sentence


def _validate_counts(contexts: list[list[str]]) -> list[list[str]]:
    if len(contexts) != 2 or len(contexts[0]) != len(contexts[1]) or len(contexts[0]) < 4:
        raise ValueError("must be two lists of equal length, with at least 4 contexts each")
    return contexts


Word = Annotated[str, Field(pattern=r"^\w+$")]
WordPair = Annotated[list[Word], Field(min_length=2, max_length=2)]
NounFrame = Annotated[str, AfterValidator(_validate_slot)]


class HomonymPair(Settings):
    words: WordPair
    article: Word
    contexts: Annotated[list[list[str]], AfterValidator(_validate_counts)]
    """Per word, the beginnings of sentences that end in `article` and that word."""


class AnalysisConfig(Settings):
    homonyms: list[HomonymPair] | None = Field(None, min_length=1)
    synonyms: list[WordPair] | None = Field(None, min_length=2)
    """Nouns that fit the carrier sentences of the noun for "toy"."""
    two_phrase_sentences: list[Annotated[str, AfterValidator(_validate_phrases)]] | None = Field(
        None, min_length=1
    )
    tagged_frames: list[Annotated[str, AfterValidator(_validate_tags)]] | None = Field(None, min_length=1)
    number_frames: list[Annotated[list[NounFrame], Field(min_length=2, max_length=2)]] | None = Field(
        None, min_length=1
    )
    """The singular and plural versions of sentences without a numeral."""


def load_analysis_config(language: Language, required_key: str | None = None) -> AnalysisConfig:
    """Read the language's file, which may be absent. Raise `InputError` if it does not set `required_key`."""
    path = language.directory / FILE_NAME
    table = read_toml(path) if path.exists() else {}
    try:
        config = AnalysisConfig.from_table(table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if required_key and getattr(config, required_key) is None:
        raise InputError(
            f"this probe has no stimuli for language={language.code}, whose {FILE_NAME} does not set "
            f"{required_key}. Set language to another, or add the key as in docs/reference/analyses.md."
        )
    return config
