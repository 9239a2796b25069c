"""Mispronunciation sensitivity: whether "vaby" activates the baby less than "baby" does."""

import numpy as np

from infantsim.contracts import Outcome, Score, Upbringing
from infantsim.lab.meaning import EvaluationContext, MeaningProbe
from infantsim.lab.scoring.choices import compute_accuracy, compute_masked_mean, compute_superiority
from infantsim.lab.settings import LabSettings
from infantsim.lab.stimuli.isolated_words import synthesize_nouns
from infantsim.lab.stimuli.naming_sentences import Namings
from infantsim.lab.stimuli.phonological_neighbors import generate_mispronunciations, get_pronunciations
from infantsim.materials.corpus.manifest import Manifest
from infantsim.materials.language import Language
from infantsim.settings import InputError
from infantsim.units import Doubles, Floats

COLUMN = "pronunciation"
CORRECT = "correct"


class Mispronunciation(MeaningProbe):
    """`sensitivity` is the probability that an object scores higher for its word than for a one-phone variant.

    It is also reported per type of change. `accuracy_correct` and `accuracy_mispronounced` are two-alternative
    choices. `stimuli` need a column `pronunciation` that contains "correct" or a name for the change.
    """

    def __init__(self, settings: LabSettings, upbringing: Upbringing) -> None:
        super().__init__(settings, upbringing)
        self.row_changes = np.array(
            [] if self.manifest is None else _read_changes(self.manifest, self.objects)
        )

    def evaluate_objects(self, context: EvaluationContext, language: Language) -> Outcome:
        variants = self.get_stimuli(language)
        correct = variants.pop(CORRECT)
        correct_scores = context.match_clips(correct.clips)
        scores = {change: context.match_clips(words.clips) for change, words in variants.items()}
        by_change = {
            f"sensitivity_{change}": _compute_sensitivity(correct, correct_scores, words, scores[change])
            for change, words in variants.items()
        }
        sensitivities = np.stack(list(by_change.values()))
        variant_named = np.concatenate([words.named for words in variants.values()])
        has_variant = variant_named.sum(axis=0) > 0
        pairs = has_variant & has_variant[:, None]
        measures = {
            "accuracy_correct": compute_accuracy(correct_scores, correct.named, pairs),
            "accuracy_mispronounced": compute_accuracy(np.hstack([*scores.values()]), variant_named, pairs),
            "sensitivity": compute_masked_mean(sensitivities, ~np.isnan(sensitivities), 0),
        } | by_change
        return Outcome(
            [Score.share(measure, float(np.nanmean(values)), 0.5) for measure, values in measures.items()],
            [trial for measure, values in measures.items() for trial in self.make_trials(measure, values)],
        )

    def get_stimuli(self, language: Language) -> dict[str, Namings]:
        """Return the correct tokens, and the tokens of every type of change that some word has."""
        if self.manifest is not None:
            (namings, _), changes = self.get_sentences(language), self.row_changes
            return {change: namings.select_clips(changes == change) for change in sorted(set(changes) - {""})}
        carriers = self.carriers[language]
        variants = generate_mispronunciations(language, get_pronunciations(language, carriers.nouns))
        if sum(map(any, zip(*variants.values(), strict=True))) < 2:
            raise InputError(
                f"mispronunciation: fewer than 2 nouns in language={language.code} have a phone that can be "
                "changed without producing another word. Add objects, or set stimuli."
            )
        changed = {name: synthesize_nouns(carriers, forms) for name, forms in variants.items() if any(forms)}
        return {CORRECT: synthesize_nouns(carriers)} | changed


def _compute_sensitivity(
    correct: Namings, correct_scores: Floats, changed: Namings, scores: Floats
) -> Doubles:
    """Return, per object, the superiority of correct tokens over mispronunciations by the same talker."""
    by_token = np.empty(len(changed.named))
    for token, (index, talker) in enumerate(zip(changed.named.argmax(axis=1), changed.talkers, strict=True)):
        controls = correct.named[:, index] & (correct.talkers == talker)
        control_scores = correct_scores[:, controls, index]
        by_token[token] = compute_superiority(control_scores, scores[:, [token], index])[0]
    return compute_masked_mean(by_token[:, None], changed.named, 0)


def _read_changes(manifest: Manifest, objects: list[str]) -> list[str]:
    """Return every row's normalized `pronunciation`, or "" if the row names none of the objects."""
    changes = []
    for segment in manifest.utterances:
        cells = {column.casefold(): cell for column, cell in segment.row.items()}
        change = "_".join(cells.get(COLUMN, "").casefold().split())
        if not set(segment.objects).intersection(objects):
            change = ""
        elif not change or len(segment.objects) > 1:
            raise segment.row.make_error(
                f"a row must name exactly one object and have a value in the column {COLUMN}: "
                f"{CORRECT}, or a name for the change, such as onset."
            )
        changes.append(change)
    rows = list(zip(manifest.utterances, changes, strict=True))
    controls = {(segment.speaker, segment.objects) for segment, change in rows if change == CORRECT}
    mispronounced = [segment for segment, change in rows if change not in ("", CORRECT)]
    for segment in mispronounced:
        if (segment.speaker, segment.objects) not in controls:
            raise segment.row.make_error(
                f"speaker {segment.speaker!r} has no row for {segment.objects[0]} with {COLUMN}={CORRECT}, which "
                "confounds voice with the change. Add such a row, or remove this one."
            )
    if len({segment.objects for segment in mispronounced}) < 2:
        raise InputError(f"stimuli: {manifest.path} needs mispronunciations of at least 2 objects. Add some.")
    return changes
