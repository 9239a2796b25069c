"""A probe that records a learner's outputs for a fixed clip, and seeded weights built from a state's summary."""

import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from infantsim.contracts import Outcome, Probe, Score
from infantsim.features import log_mel

TEST_IMAGES = np.random.RandomState(2).randint(0, 256, (3, 64, 64, 3)).astype(np.uint8)
TEST_VIDEOS = np.stack([np.roll(TEST_IMAGES, shift, axis=2) for shift in range(16)], axis=1)


def make_test_clip():
    """Return one second of an amplitude-modulated harmonic sweep with low-level noise."""
    time_s = np.arange(16000) / 16000
    harmonics = sum(
        np.sin(2 * np.pi * k * (150 + 60 * time_s) * time_s) * np.sin(k + 9 * time_s) / k
        for k in range(1, 25)
    )
    noise = np.random.RandomState(0).standard_normal(len(time_s))
    audio = (0.03 * harmonics * np.sin(4 * np.pi * time_s) ** 2 + 0.002 * noise).astype(np.float32)
    return {"audio": audio, "log_mel": log_mel(audio), "transcript": np.arange(100, dtype=np.int32) % 4}


def project_outputs(learner, has_images=False):
    """Return 12 fixed random projections of every output, by method or layer name."""
    projections = {}
    for method_name in sorted(learner.abilities() - {"match" if has_images else "match_pictures"}):
        image_arguments = {"match_pictures": [TEST_IMAGES], "match_videos": [TEST_VIDEOS]}.get(
            method_name, []
        )
        output = getattr(learner, method_name)([make_test_clip()], *image_arguments)
        for name, (values,) in (output if method_name == "represent" else {method_name: output}).items():
            values = np.ravel(values).astype(np.float64)
            projections[name] = np.random.RandomState(1).standard_normal((12, values.size)) @ values
    return projections


class Answers(Probe):
    """The archives store this class name in their `probe` column."""

    def needs(self):
        return frozenset({"match"})

    def prepare(self):
        pass

    def run(self, learner, hearing):
        # Matches are keyed by object name, which detects a change in the order of objects.
        matches = zip(self.upbringing.objects, learner.match([make_test_clip()])[0], strict=True)
        scores = [Score(name, float(value), None) for name, value in matches]
        for layer, values in project_outputs(learner).items():
            scores += [Score(f"sum_{index}", value, None, layer) for index, value in enumerate(values[:3])]
        return Outcome(scores)


def summarize_state(state):
    """Replace every array by its type, dtype, shape, mean, standard deviation and minimum."""
    if isinstance(state, torch.Tensor | np.ndarray):
        values = np.asarray(state)
        statistics = [float(reduce(values)) if values.size else 0.0 for reduce in (np.mean, np.std, np.min)]
        return {"array": [isinstance(state, torch.Tensor), values.dtype.str, values.shape, *statistics]}
    if isinstance(state, dict):
        return {key: summarize_state(value) for key, value in state.items()}
    return [summarize_state(value) for value in state] if isinstance(state, list | tuple) else state


def sample_state(summary, rng):
    """Draw a state that fits `summary`. A `RandomState` gives the same values in every NumPy version."""
    if isinstance(summary, dict) and "array" in summary:
        is_tensor, dtype, shape, mean, std, minimum = summary["array"]
        values = np.full(shape, mean)
        if np.dtype(dtype).kind == "f":
            values += (std or 0.05) * rng.standard_normal(shape)
        values = np.asarray(np.abs(values) if minimum >= 0 else values, dtype)
        return torch.from_numpy(values) if is_tensor else values
    if isinstance(summary, dict):
        return {key: sample_state(value, rng) for key, value in summary.items()}
    return [sample_state(value, rng) for value in summary] if isinstance(summary, list) else summary


def make_observation_space(has_images):
    spaces = {
        "audio": Box(-np.inf, np.inf, (64000,)),
        "log_mel": Box(-np.inf, np.inf, (400, 40)),
        "attended": Box(0, 6, (400, 1), np.int16),
    }
    visual_spaces = {
        "image": Box(0, 255, TEST_IMAGES.shape[1:], np.uint8),
        "video": Box(0, 255, TEST_VIDEOS.shape[1:], np.uint8),
        "transcript": Box(0, 2**31 - 1, (400,), np.int32),
    }
    return Dict(spaces | (visual_spaces if has_images else {}))
