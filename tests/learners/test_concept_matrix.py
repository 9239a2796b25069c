"""The concept matrix, compared with a direct implementation of the published method."""

from collections import Counter

import numpy as np
import pytest

from infantsim.contracts import Upbringing
from infantsim.learners.concept_matrix import ConceptMatrix
from infantsim.seeds import generator
from infantsim.settings import InputError
from support import toy_words as toy

CODE_COUNT, LAG_COUNT, SMOOTHING_FRAMES = 4, 3, 5


class QueuedCodeMatrix(ConceptMatrix):
    """Takes its codes from `code_queue`, which isolates the counting from the codebook."""

    def quantize_frames(self, frames):
        return self.code_queue.pop(0)


def test_match_equals_published_activation():
    rng = generator("codes")
    learner = toy.make_learner(
        QueuedCodeMatrix, slots=2, codes=CODE_COUNT, lags=LAG_COUNT, smoothing_frames=SMOOTHING_FRAMES
    )
    labels = [(0, 1), (1,), (2, 3), (0,), (3,)]  # object 4 is never attended
    learner.code_queue = [rng.integers(CODE_COUNT, size=length) for length in (9, 2, 14, 7, 11, 12)]
    *training_codes, test_codes = learner.code_queue
    lags, counts = range(1, LAG_COUNT + 1), Counter()
    for codes, objects in zip(training_codes, labels, strict=True):
        attended = np.tile([objects[0] + 1, objects[-1] + 1], (len(codes), 1))
        learner.hear({"log_mel": np.zeros((len(codes), 40), np.float32), "attended": attended})
        learner.sleep()
        for lag in lags:
            counts.update(
                (label, lag, *pair) for label in objects for pair in zip(codes, codes[lag:], strict=False)
            )

    def compute_probability(label, lag, source, target):
        total = sum(counts[label, lag, source, code] for code in range(CODE_COUNT))
        return counts[label, lag, source, target] / (total or 1)

    def compute_activation(label, frame):
        activation = 0
        for lag in lags[: len(test_codes) - frame - 1]:
            transition = (lag, test_codes[frame], test_codes[frame + lag])
            probabilities = [compute_probability(index, *transition) for index in range(toy.OBJECT_COUNT)]
            activation += probabilities[label] / (sum(probabilities) or 1)
        return activation / LAG_COUNT

    kernel, expected = np.ones(SMOOTHING_FRAMES) / SMOOTHING_FRAMES, []
    for label in range(toy.OBJECT_COUNT):
        activations = [compute_activation(label, frame) for frame in range(len(test_codes))]
        expected.append(np.convolve(activations, kernel, "same").max())
    (actual,) = learner.match([{"log_mel": np.zeros((len(test_codes), 40), np.float32)}])
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "pictures", "message"),
    [({}, True, "cannot learn from pictures"), ({"codes": 256}, False, "393 MB .* limit is 256")],
)
def test_settings_reject_pictures_and_oversized_matrix(settings, pictures, message):
    environment_info = Upbringing(tuple(map(str, range(100))), pictures=pictures)
    with pytest.raises(InputError, match=message):
        ConceptMatrix.settings_type(**settings).check_upbringing(environment_info)
