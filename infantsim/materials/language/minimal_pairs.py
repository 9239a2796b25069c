"""Lexically balanced minimal pairs for the six syntactic phenomena of BabySLM."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from infantsim.materials.language.grammar import expand_option
from infantsim.materials.language.grammar_parser import Rule
from infantsim.settings import InputError

PHENOMENA = (
    "adjective_noun_order",
    "noun_verb_order",
    "anaphor_gender_agreement",
    "anaphor_number_agreement",
    "determiner_noun_agreement",
    "noun_verb_agreement",
)
_TEMPLATE = re.compile(r"([^_]*)_([^_]+)_([^_]*)_([^_]+)_([^_]*)")


class MinimalPair(NamedTuple):
    phenomenon: str
    good: str
    bad: str


def generate_pairs(rule: Rule, format_sentence: Callable[[str], str]) -> Iterator[MinimalPair]:
    """Yield the pairs of one phenomenon, from templates with two slots delimited by underscores.

    "the _big_ _dog_" is made ungrammatical by swapping the slots. "_this~these_ _dog~dogs_" yields two pairs, in
    which every form is grammatical once and ungrammatical once. Both sets of sentences thus have the same words.
    """
    for option in rule.options:
        for text in expand_option(option):
            template = _TEMPLATE.fullmatch(text)
            prefix, first, infix, second, suffix = template.groups() if template else [""] * 5
            match first.split("~"), second.split("~"):
                case [a], [b] if a != b:
                    slot_pairs = [((a, b), (b, a))]
                case [a, other_a], [b, other_b] if a != other_a and b != other_b:
                    slot_pairs = [((a, b), (a, other_b)), ((other_a, other_b), (other_a, b))]
                case _:
                    raise InputError(
                        f"{option.location}: {text!r} must mark two words to swap, as in 'the _big_ _dog_', "
                        "or two that agree, as in '_this~these_ _dog~dogs_'."
                    )
            for slots in slot_pairs:
                good, bad = (format_sentence(f"{prefix}{x}{infix}{y}{suffix}") for x, y in slots)
                yield MinimalPair(rule.name, good, bad)
