"""Sentences that state an object's attributes, such as "the red ball is rolling", from `referents.grammar`.

The file has the syntax of the other grammar files, without weights, `<noun>` or access to their rules. Conditions
can also test the sentence's attributes and their dimensions.

- `action`, `color`, `size`, `number`: Each attribute's words, as in `[red] rouge/rouges`, and an empty option such
  as `[-color]`. Attributes are recognised in text by these words, so no two may share a form.
- `description`: Training frames, such as `[action] the {number} {size} {color} {noun} is/are {action}.`
- `carrier`: Held-out frames, used with the noun of `toy` and one attribute.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np

from infantsim.io.atomic import compute_digest, compute_file_digest
from infantsim.materials.attributes import COUNTS, KIND_BY_DIMENSION, load_attributes
from infantsim.materials.language.config import SentenceFormatter, read_language_config
from infantsim.materials.language.grammar import expand_rule, validate_rules
from infantsim.materials.language.grammar_parser import FeatureTable, GrammarParser
from infantsim.materials.language.language import Language
from infantsim.materials.language.nouns import PLURAL, SINGULAR, Lexicon, NounForm
from infantsim.seeds import WeightedSampler
from infantsim.settings import InputError

FILE_NAME = "referents.grammar"
TEST_NOUN = "toy"
"""The noun of all test sentences. It is compatible with every attribute, and so cues none."""

_WORD = re.compile(r"[^\W\d_]+")


@lru_cache(4096)
def _pad_words(text: str) -> str:
    """Return the lower-case words with a space on both sides of each, so that `in` matches whole words."""
    return f" {' '.join(_WORD.findall(text.lower()))} "


class DescriptionGrammar:
    """Generates descriptions, and recovers the attributes that a text states. See docs/reference/meaning.md."""

    def __init__(self, language: Language) -> None:
        self._language, self._path = language, language.directory / FILE_NAME
        config, attributes = read_language_config(language.directory / "language.toml"), load_attributes()
        self._format_sentence = SentenceFormatter(config)
        self._lexicon = Lexicon(language.directory / "nouns.csv", config)
        self._features = FeatureTable([*attributes, *KIND_BY_DIMENSION], self._lexicon.features)
        agreement = {
            len(conditions): [self._features.parse_condition(text, str(self._path)) for text in conditions]
            for conditions in config.agreement
        }
        parser = GrammarParser(self._features, agreement)
        parser.parse_file(self._path)
        self._rules, required = parser.rules, ("description", "carrier", *KIND_BY_DIMENSION)
        if missing := [name for name in required if name not in self._rules]:
            raise InputError(f"{self._path} has no rule '{missing[0]}:'. See docs/reference/meaning.md.")
        validate_rules(self._rules, dict.fromkeys(required, True), self._features.context_mask)
        self.digest = compute_digest([language.digest, compute_file_digest(self._path)])
        self._words = {name: self._list_words(name) for name in attributes}
        for name in attributes:
            self._validate_sentences(name)

    def _bind_form(self, text: str, features: Iterable[str], attributes: Sequence[str]) -> NounForm:
        dimensions = [load_attributes()[name].dimension for name in attributes]
        return NounForm(text, self._features.to_mask([*features, *attributes, *dimensions]), 1.0, 1.0)

    def _list_words(self, attribute: str) -> frozenset[str]:
        """Return the attribute's words in agreement with every noun, padded with spaces."""
        rule = self._rules[load_attributes()[attribute].dimension]
        forms = {
            self._bind_form("", (*noun.features, number), [attribute]).features & rule.dependency_mask
            for noun in self._lexicon.entries.values()
            for number in (SINGULAR, PLURAL)
        }
        texts = (text for mask in forms for text in expand_rule(rule, NounForm("", mask, 1.0, 1.0)))
        return frozenset(_pad_words(text) for text in texts if _WORD.search(text))

    def _validate_sentences(self, attribute: str) -> None:
        carriers = self.list_test_sentences(attribute)
        descriptions = self._expand_sentences("description", TEST_NOUN, [attribute], 0.0)
        for rule, texts in (("carrier", carriers), ("description", descriptions)):
            if not texts:
                raise InputError(
                    f"{self._path}: {rule} has no sentence that contains a word for {attribute!r} and for no "
                    f"other attribute. Add an option [{attribute}], and use its rule in every frame."
                )
        if shared := set(carriers) & set(descriptions):
            raise InputError(f"{self._path}: {min(shared)!r} is a carrier and a description. Reword one.")

    def _expand_sentences(self, rule: str, name: str, attributes: Sequence[str], draw: float) -> list[str]:
        """Return the sentences that state exactly `attributes`. Without a numeral, `draw` selects the noun's number."""
        noun = self._lexicon.resolve_noun(name)
        forms = [((text, features), probability) for text, features, probability in noun.list_forms()]
        text, features = WeightedSampler(forms).select_item(draw)
        for count in (COUNTS[attribute] for attribute in attributes if attribute in COUNTS):
            if "mass" in noun.features or not noun.singular:
                return []
            is_plural = count > 1 and bool(noun.plural)
            text = noun.plural if is_plural else noun.singular
            features = (*noun.features, PLURAL if is_plural else SINGULAR)
        texts = expand_rule(self._rules[rule], self._bind_form(text, features, attributes))
        return [
            sentence
            for sentence in dict.fromkeys(map(self._format_sentence, texts))
            if self.find_attributes(sentence, [name]) == set(attributes)
        ]

    def sample_description(
        self, rng: np.random.Generator, name: str, attributes: Sequence[str], avoid: Collection[str]
    ) -> str | None:
        """Sample a sentence about the noun `name` without another noun of `avoid`, or None if there is none."""
        texts = self._expand_sentences("description", name, attributes, rng.random())
        for text in (texts[index] for index in map(int, rng.permutation(len(texts)))):
            # A homonym or a nested noun is detected as in the noun alone.
            actual, expected = self._language.find_namings([text, self._language.get_noun(name)], avoid)
            if actual == expected and not self._language.is_test_sentence(text):
                return text
        return None

    def list_test_sentences(self, attribute: str) -> list[str]:
        """Return held-out sentences about `TEST_NOUN`. An index has the same frame throughout a dimension."""
        return self._expand_sentences("carrier", TEST_NOUN, [attribute], 0.0)

    def find_attributes(self, text: str, nouns: Iterable[str]) -> set[str]:
        """Return the attributes whose words occur in `text` outside `nouns`: "petit pois" states no size."""
        words = _pad_words(text)
        forms = (
            form for noun in map(self._lexicon.resolve_noun, nouns) for form in (noun.plural, noun.singular)
        )
        for form in sorted(filter(None, forms), key=lambda form: (-len(form), form)):
            words = words.replace(_pad_words(form), " _ ")
        return {name for name, forms in self._words.items() if any(form in words for form in forms)}

    def find_grammatical_number(self, text: str, nouns: Iterable[str]) -> str | None:
        """Return `SINGULAR` or `PLURAL` for the first of `nouns` in `text`, or None if its form marks neither."""
        words = _pad_words(text)
        for noun in map(self._lexicon.resolve_noun, nouns):
            if noun.singular and noun.plural and noun.singular != noun.plural:
                for number, form in ((PLURAL, noun.plural), (SINGULAR, noun.singular)):
                    if _pad_words(form) in words:
                        return number
        return None


def load_descriptions(language: Language) -> DescriptionGrammar:
    """Load the language's description grammar. Memoized until its file changes."""
    if not (path := language.directory / FILE_NAME).is_file():
        raise InputError(
            f"referents: the language {language.code} cannot name actions, properties or number, because {path} "
            'does not exist. Add it as in docs/reference/meaning.md, or set referents = ["objects"].'
        )
    return _read_descriptions(language, path.stat().st_mtime_ns)


@lru_cache(8)
def _read_descriptions(language: Language, _cache_key: int) -> DescriptionGrammar:
    return DescriptionGrammar(language)
