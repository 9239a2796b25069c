"""Sleep duration by age, and the sequence of a day's activities.

There are four naps at birth, and one is dropped at each of 3, 8, 15 and 48 months. Each waking period has a diaper
change, a meal and play; every day has an outing, books and a bath. Waking time outside bouts is 55% `play` (living
room), 16% `outing` (shop), 14% `meal` (kitchen), 6% `changing` and 5% `book` (bedroom), and 4% `bath` (bathroom).
Speech comes in bouts of about 16 utterances, each biased towards some speakers, one addressee and one language.
"""

import math
from typing import NamedTuple

import numpy as np

from infantsim.materials.objects import ACTIVITIES

NAP = "nap"
BOUT_ACTIVITIES = (*ACTIVITIES, NAP)
"""Columns of activities hold indices into this tuple."""
WAKING_FRACTIONS = {"meal": 0.14, "changing": 0.06, "play": 0.55, "book": 0.05, "bath": 0.04, "outing": 0.16}
ROOM_BY_ACTIVITY = {
    "meal": "kitchen",
    "changing": "bedroom",
    "play": "living_room",
    "book": "bedroom",
    "bath": "bathroom",
    "outing": "shop",
    NAP: "bedroom",
}
MAX_AGE_MONTHS = 72
PRENATAL_WAKING_HOURS = 16.0
"""Before birth, the schedule is the mother's."""
NAP_HOURS_BY_MONTHS = {0: 5.0, 6: 3.2, 12: 2.4, 24: 1.8, 48: 0.8}
NAP_END_MONTHS = (3, 8, 15, 48)
"""One nap is dropped at each of these ages."""


class ActivityPeriod(NamedTuple):
    activity: str
    hours: float


Schedule = list[ActivityPeriod]
_MEAL, _OUTING = ActivityPeriod("meal", 1.0), ActivityPeriod("outing", (PRENATAL_WAKING_HOURS - 3) / 2)
PRENATAL_SCHEDULE = [_MEAL, _OUTING, _MEAL, _OUTING, _MEAL]


def compute_waking_hours(age_months: float) -> float:
    """Return 24 hours minus the sleep duration that Galland et al. (2012) fitted to age."""
    return 24 - (10.49 - 5.56 * (math.sqrt(age_months / 120) - 0.71))


def sample_schedule(rng: np.random.Generator, age_months: float) -> Schedule:
    """Sample a day from morning to bedtime. Every activity occurs, and each block has changing, a meal and play."""
    nap_count = sum(age_months < end for end in NAP_END_MONTHS)
    block_count = max(nap_count + 1, 3)
    outing_block, book_block = rng.integers(block_count - 1, size=2).tolist()
    activities: list[str] = []
    for block in range(block_count):
        optional = ["outing"] * int(block == outing_block) + ["book"] * int(block == book_block)
        rng.shuffle(shuffled := ["play", "play", *optional])
        activities += ["changing", "meal", *shuffled]
        if block_count - 1 - nap_count <= block < block_count - 1:
            activities.append(NAP)
    activities += ["bath", "changing", "book"]
    weights = [WAKING_FRACTIONS.get(activity, 1) / activities.count(activity) for activity in activities]
    hours = rng.lognormal(0, 0.3, len(activities)) * weights
    is_nap = np.array([activity == NAP for activity in activities])
    hours[~is_nap] *= compute_waking_hours(age_months) / hours[~is_nap].sum()
    if nap_count:
        nap_hours = np.interp(age_months, list(NAP_HOURS_BY_MONTHS), list(NAP_HOURS_BY_MONTHS.values()))
        hours[is_nap] *= nap_hours / hours[is_nap].sum()
    return list(map(ActivityPeriod, activities, hours.tolist()))
