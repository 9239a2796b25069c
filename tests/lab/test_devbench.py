import csv
import math

import numpy as np
import pytest

from infantsim.contracts import Upbringing
from infantsim.lab.stimuli.choice_table import read_choice_table
from infantsim.settings import InputError
from support.probe_helpers import (
    OBJECT_COUNT,
    OBJECTS,
    detect_nouns,
    get_trial_values,
    make_object_learner,
    make_probe,
)
from support.stub_learners import get_score, make_random_learner, make_surface_cue_learner, run_probe

PAIRS = "word,distractor,prop_target_looking\n"
OPTIONS = "trial,word,option,share\n"


def write_table(directory, text):
    (directory / "children.csv").write_text(text, encoding="utf-8")
    return directory / "children.csv"


def compute_kl(children, model):
    return sum(p * math.log(p / q) for p, q in zip(children, model, strict=True) if p)


@pytest.fixture
def graded_probe(tmp_path):
    """A probe whose table has increasing accuracy by word, and the log odds of the children's choices."""
    odds = np.linspace(0.2, 2, OBJECT_COUNT)
    rows = [f"{OBJECTS[i]},{OBJECTS[i ^ 1]},{1 / (1 + math.exp(-odds[i]))}" for i in range(OBJECT_COUNT)]
    return make_probe("devbench", table=write_table(tmp_path, PAIRS + "\n".join(rows))), odds


def test_devbench_divergence_is_zero_for_matching_learner_at_any_scale(graded_probe):
    probe, odds = graded_probe
    outcome = run_probe(probe, make_object_learner(lambda played: 0.1 * odds * detect_nouns(played)))
    assert get_score(outcome, "divergence") == pytest.approx(0, abs=1e-9)
    assert outcome.trials[0]["beta"] == pytest.approx(10, rel=1e-4)
    assert get_score(run_probe(probe, make_object_learner(detect_nouns)), "divergence") > 0.02


@pytest.mark.parametrize("make_learner", [make_random_learner, make_surface_cue_learner])
def test_devbench_is_at_chance_without_word_forms(graded_probe, make_learner):
    probe, odds = graded_probe
    score = run_probe(probe, make_learner(OBJECT_COUNT)).scores[0]
    uniform_divergence = np.mean([compute_kl([p, 1 - p], [0.5, 0.5]) for p in 1 / (1 + np.exp(-odds))])
    assert score.chance == pytest.approx(uniform_divergence)
    assert score.value == pytest.approx(uniform_divergence, rel=0.15)


def test_devbench_supports_three_options_in_french(tmp_path):
    text = OPTIONS + "1,Chaise,chaise,0.5\n1,chaise,cake,0.5\n1,chaise,poisson,0\n"
    objects = OBJECTS[-8:]
    probe = make_probe("devbench", Upbringing(objects, ("fr", "en")), table=write_table(tmp_path, text))
    score, items = run_probe(
        probe, make_object_learner(lambda played: detect_nouns(played, objects, "fr"), objects)
    ).scores
    assert (score.value, score.chance) == pytest.approx((compute_kl([0.5, 0.5], [0.5, 0.25]), math.log(1.5)))
    assert (score.test_language, items.value) == ("fr", 1)


def test_devbench_scores_published_table(reference_data):
    path = reference_data / "devbench_lwl/items.csv"
    with pytest.raises(InputError, match=r'of the 76 items.*lacks: balloon, bee.*items = "shared"'):
        make_probe("devbench", table=path)
    outcome = run_probe(make_probe("devbench", table=path, items="shared"), make_object_learner(detect_nouns))
    with path.open(encoding="utf-8") as file:
        looks = {row["trial"]: float(row["prop_target_looking"]) for row in csv.DictReader(file)}
    # A learner that knows all words equally can only match the children's mean.
    for age in (1.5, 2, 2.5):
        proportions = [looks[item] for item in get_trial_values(outcome, "divergence", age_bin_years=age)]
        mean = np.mean(proportions)
        expected = np.mean([compute_kl([p, 1 - p], [mean, 1 - mean]) for p in proportions])
        assert get_score(outcome, f"divergence_{age}_years") == pytest.approx(expected, abs=1e-8)
    assert len(get_trial_values(outcome, "divergence", age_bin_years=1.5)) == 24
    assert get_score(outcome, "divergence") == pytest.approx(
        np.mean([*get_trial_values(outcome, "divergence").values()])
    )


def test_choice_table_infers_objects_from_image_names(tmp_path):
    text = (
        "word,prop_target_looking,target_image,distractor_image\n"
        "dog,0.5,a/doggie1.png,a\\Ice_cream_pink2.png\ncat,0.5,a/kitty.png,a/doggie1.png\ncat,0.5,k.png,toad_2.png"
    )
    items = read_choice_table(write_table(tmp_path, text), {"ice", "ice cream"}.__contains__)
    assert [item.options[1][0] for item in items] == ["ice cream", "dog", "toad"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PAIRS + "dog,cat,65", "line 2: prop_target_looking=65. Give a proportion"),
        (PAIRS + "dog,cat,NA", "line 2: prop_target_looking is 'NA'"),
        (PAIRS + "dog,,0.5", "line 2: distractor is empty"),
        (PAIRS + "dog,Dog,0.5", "line 2: this item shows one object twice"),
        (PAIRS + "dog,zebra,0.5", "lacks: zebra"),
        (f"trial,{PAIRS}1,dog,cat,0.5\n1,dog,cat,0.5", "line 3: line 2 already has this trial"),
        (OPTIONS + "1,dog,dog,0.5\n1,dog,cat,0.2", "shares sum to 0.7"),
        (OPTIONS + "1,dog,dog,0.5\n1,cat,cat,0.5", "line 3: line 2 gives this trial another word"),
        ("word,accuracy\ndog,0.5", "needs either the columns"),
    ],
)
def test_devbench_rejects_invalid_table(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        make_probe("devbench", table=write_table(tmp_path, text))
