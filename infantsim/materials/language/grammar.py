"""Validates a parsed grammar, enumerates its expansions, and samples from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from infantsim.materials.language.grammar_parser import NOUN, UNCONDITIONAL, Condition, Option, Rule
from infantsim.materials.language.nouns import NounForm
from infantsim.seeds import WeightedSampler
from infantsim.settings import InputError, format_suggestion

WEIGHT_AGES_MONTHS = (12, 36)
"""The ages at which option weights are specified. Weights are interpolated between them and clamped outside."""
RANK_EXPONENT = 0.5
"""At a diversity of 1, an alternative's weight is proportional to rank ** -RANK_EXPONENT."""
MAX_RANK = 6
"""Higher ranks share this rank's weight, so that the tail of a long list still occurs within a month."""
MAX_NOUN_ATTEMPTS = 60
FIELD_SEPARATOR = ";"


def validate_rules(rules: Mapping[str, Rule], start_rules: Mapping[str, bool], context_mask: int) -> None:
    """Reject undefined, unused or recursive rules and unbound nouns, and set every `dependency_mask`.

    `start_rules` maps the name of every start symbol to whether the caller binds a noun for it.
    """
    defined = [name for name, rule in rules.items() if rule.options]
    for name, rule in rules.items():
        if not rule.options and rule is not NOUN:
            suggestion = format_suggestion(name, [*defined, NOUN.name])
            raise InputError(f"{rule.location}: {name} has no options. Define or replace it. {suggestion}")
    noun_references: dict[Rule, str] = {}

    def visit_rule(rule: Rule, ancestors: tuple[Rule, ...]) -> None:
        dependency_mask = 0
        for option in rule.options:
            children = [part for part in option.parts if isinstance(part, Rule)]
            for child in children:
                if child in ancestors:
                    raise InputError(f"{option.location}: {child.name} is recursive. Write out every depth.")
                if child.dependency_mask < 0:
                    visit_rule(child, (*ancestors, child))
                option.dependency_mask |= child.dependency_mask
            if option.condition.referenced & ~context_mask:
                noun_references.setdefault(rule, option.location)
            if option.binds_noun:
                option.dependency_mask |= option.noun_filter.referenced if option.noun_filter else 0
                option.dependency_mask &= context_mask
            elif NOUN in children:
                noun_references.setdefault(rule, option.location)
            elif locations := [noun_references[child] for child in children if child in noun_references]:
                noun_references.setdefault(rule, locations[0])
            dependency_mask |= option.dependency_mask | option.condition.referenced
        rule.dependency_mask = dependency_mask

    for name, has_noun in start_rules.items():
        if name in rules:
            if rules[name].dependency_mask < 0:
                visit_rule(rules[name], (rules[name],))
            if not has_noun and rules[name] in noun_references:
                raise InputError(
                    f"{noun_references[rules[name]]}: this option requires a noun, but {name} reaches it "
                    "without one. Bind a noun earlier, for example with <toy>."
                )
    if unused := [rule for rule in rules.values() if rule.dependency_mask < 0]:
        raise InputError(f"{unused[0].location}: {unused[0].name} is unused. Reference it or remove it.")


def expand_rule(rule: Rule, form: NounForm | None = None) -> Iterator[str]:
    """Yield every expansion of `rule` for `form` in file order. Used for test items, which sample no nouns."""
    if rule is NOUN:
        assert form
        yield form.text
    for option in rule.options:
        yield from expand_option(option, form)


def expand_option(option: Option, form: NounForm | None = None) -> Iterator[str]:
    if option.binds_noun:
        raise InputError(f"{option.location}: test items cannot use <noun>. Write out the words.")
    if option.condition.is_satisfied(form.features if form else 0):
        parts = ([part] if isinstance(part, str) else expand_rule(part, form) for part in option.parts)
        yield from map("".join, product(*parts))


@dataclass(slots=True)
class Derivation:
    """The mutable state of one utterance or episode during sampling."""

    random: Callable[[], float]
    context: int
    """Feature mask of the register, activity and keyword count."""
    pending_keywords: list[NounForm]
    """A stack: the next keyword is last."""
    fragments: list[str] = field(default_factory=list)
    tested_mask: int = 0
    """The features that the conditions of the selected options test."""
    failed: bool = False
    noun_acceptance: Mapping[str, float] | None = None
    """If set, a sampled noun form is kept with this probability, by its text."""
    has_sampled_noun: bool = False
    recalled_fields: dict[Rule, list[str]] = field(default_factory=dict)


def compute_age_fraction(age_months: float) -> float:
    """Return the position of an age between the two `WEIGHT_AGES_MONTHS`, from 0 to 1."""
    min_age, max_age = WEIGHT_AGES_MONTHS
    return (min(max(age_months, min_age), max_age) - min_age) / (max_age - min_age)


class GrammarSampler:
    """Samples rules at one age and diversity, with `forms` as the available nouns.

    Only options that can be expanded completely are selected, so agreement needs no backtracking.
    """

    def __init__(self, forms: Sequence[NounForm], age_months: float, diversity: float) -> None:
        self._age_fraction = compute_age_fraction(age_months)
        self._diversity = diversity
        self._forms_by_mask: dict[int, list[tuple[NounForm, float]]] = {}
        for form in forms:
            weight = form.probability * form.weight ** (1 / diversity)
            self._forms_by_mask.setdefault(form.features, []).append((form, weight))
        self._option_samplers: dict[tuple[Rule, int], WeightedSampler[Option]] = {}
        self._noun_samplers: dict[tuple[Option, int], WeightedSampler[NounForm]] = {}
        self._feasibility: dict[tuple[Rule | Option, int], bool] = {}
        self._filtered_masks: dict[tuple[Condition, int], list[int]] = {}

    def can_expand(self, rule: Rule, context: int, features: int) -> bool:
        """Stops at the first feasible option, so that samplers are built only for rules that are sampled."""
        if rule is NOUN:
            return True
        key = rule, (context | features) & rule.dependency_mask
        if (is_feasible := self._feasibility.get(key)) is None:
            is_feasible = self._feasibility[key] = any(
                self._compute_weight(option) > 0 and self._is_feasible(option, context, features)
                for option in rule.options
            )
        return is_feasible

    def sample_rule(self, rule: Rule, form: NounForm | None, derivation: Derivation) -> None:
        """Append a random expansion of `rule` to `derivation`. Requires that `can_expand` is true."""
        context, random = derivation.context, derivation.random
        option = self._get_option_sampler(rule, context, form.features if form else 0).sample_item(random)
        derivation.tested_mask |= option.condition.referenced
        if option.noun_filter:
            form = self._sample_noun(option, derivation)
        elif option.uses_next_keyword:
            form = derivation.pending_keywords.pop() if derivation.pending_keywords else None
            if form is None or not self._can_expand_parts(option, context, form.features):
                derivation.failed = True
                return
        for part in option.parts:
            if isinstance(part, str):
                derivation.fragments.append(part)
            elif form and part is NOUN:
                derivation.fragments.append(form.text)
            elif part.recalled_rule:
                self._recall_field(part, part.recalled_rule, form, derivation)
            else:
                self.sample_rule(part, form, derivation)

    def _sample_noun(self, option: Option, derivation: Derivation) -> NounForm:
        sampler, acceptance = self._get_noun_sampler(option, derivation.context), derivation.noun_acceptance
        derivation.has_sampled_noun = True
        for _ in range(MAX_NOUN_ATTEMPTS):
            form = sampler.sample_item(derivation.random)
            if acceptance is None or derivation.random() < acceptance[form.text]:
                return form
        derivation.failed = True
        return form

    def _recall_field(
        self, reference: Rule, rule: Rule, form: NounForm | None, derivation: Derivation
    ) -> None:
        fragments = derivation.fragments
        if (fields := derivation.recalled_fields.get(rule)) is None:
            start = len(fragments)
            self.sample_rule(reference, form, derivation)
            fields = derivation.recalled_fields[rule] = "".join(fragments[start:]).split(FIELD_SEPARATOR)
            del fragments[start:]
        if reference.field_index < len(fields):
            fragments.append(fields[reference.field_index].strip())
        elif not derivation.failed:
            raise InputError(
                f"{reference.location}: {rule.name} expands to {FIELD_SEPARATOR.join(fields)!r}, which has no "
                f"field {reference.field_index + 1}. Add it after a {FIELD_SEPARATOR!r}."
            )

    def _get_option_sampler(self, rule: Rule, context: int, features: int) -> WeightedSampler[Option]:
        key = rule, (context | features) & rule.dependency_mask
        if (sampler := self._option_samplers.get(key)) is None:
            feasible = (option for option in rule.options if self._is_feasible(option, context, features))
            weighted = [(option, self._compute_weight(option)) for option in feasible]
            sampler = self._option_samplers[key] = WeightedSampler(weighted)
        return sampler

    def _compute_weight(self, option: Option) -> float:
        start, end = option.weights
        weight = (start + (end - start) * self._age_fraction) * (self._diversity if option.is_rare else 1)
        return float(weight * min(option.rank, MAX_RANK) ** (-RANK_EXPONENT / self._diversity))

    def _is_feasible(self, option: Option, context: int, features: int) -> bool:
        if option.condition.referenced and not option.condition.is_satisfied(context | features):
            return False
        if option.noun_filter:
            return self._can_bind_noun(option, context)
        return option.uses_next_keyword or self._can_expand_parts(option, context, features)

    def _can_expand_parts(self, option: Option, context: int, features: int) -> bool:
        return all(isinstance(part, str) or self.can_expand(part, context, features) for part in option.parts)

    def _can_bind_noun(self, option: Option, context: int) -> bool:
        key = option, context & option.dependency_mask
        if (is_feasible := self._feasibility.get(key)) is None:
            weights = (weight for _, weight in self._iter_feasible_forms(option, context))
            is_feasible = self._feasibility[key] = any(weight > 0 for weight in weights)
        return is_feasible

    def _get_noun_sampler(self, option: Option, context: int) -> WeightedSampler[NounForm]:
        key = option, context & option.dependency_mask
        if (sampler := self._noun_samplers.get(key)) is None:
            sampler = self._noun_samplers[key] = WeightedSampler(
                list(self._iter_feasible_forms(option, context))
            )
        return sampler

    def _iter_feasible_forms(self, option: Option, context: int) -> Iterator[tuple[NounForm, float]]:
        """Yield each form with which `option` can be expanded, and its weight."""
        condition = option.noun_filter or UNCONDITIONAL
        key = condition, context & condition.referenced
        if (masks := self._filtered_masks.get(key)) is None:
            masks = [mask for mask in self._forms_by_mask if condition.is_satisfied(context | mask)]
            self._filtered_masks[key] = masks
        for mask in masks:
            if self._can_expand_parts(option, context, mask):
                yield from self._forms_by_mask[mask]
