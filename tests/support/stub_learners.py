"""Stub learners with predefined knowledge, which show what a probe's score does and does not respond to.

    learner = make_stub_learner(log_probability=lambda played: float(played.words[0] in lexicon))
    assert get_score(run_probe(probe, learner), "accuracy") == 1
    assert get_score(run_probe(probe, make_random_learner()), "accuracy") == pytest.approx(0.5, abs=0.05)

`run_probe` records the `Clip` of every observation, so that a stub can read the ground-truth labels.
"""

import zlib
from dataclasses import dataclass
from functools import cached_property
from unittest import mock

import gymnasium
import numpy as np
from scipy import fft

from infantsim.contracts import Learner
from infantsim.lab.stimuli import playing
from infantsim.materials.bank import Clip
from infantsim.seeds import generator
from infantsim.units import FRAME_RATE_HZ, SAMPLE_RATE_HZ

_CLIPS_BY_CHECKSUM = {}


@dataclass
class PlayedClip:
    """An observation and the clip from which it was rendered."""

    observation: dict
    clip: Clip

    @property
    def frame_count(self):
        return len(self.observation["log_mel"])

    @property
    def words(self):
        return [word.label.lower() for word in self.clip.words]

    @property
    def phones(self):
        return [phone.label for phone in self.clip.phones]

    def get_frame_labels(self, tier="phones"):
        """Return every frame's label in the tier `phones` or `words`, or "" outside its intervals."""
        labels = np.full(self.frame_count, "", object)
        for start, end, label in getattr(self.clip, tier):
            labels[playing.get_frame_slice(start, end, FRAME_RATE_HZ)] = label
        return list(labels)

    def repeat_frame(self, values):
        return np.repeat(np.asarray(values, np.float32)[None], self.frame_count, axis=0)

    @cached_property
    def surface_cues(self):
        """Logarithms of the duration in seconds, the played RMS in pascals, and the pitch in hertz."""
        length = len(self.clip.audio)
        speech = self.observation["audio"][playing.MARGIN_SAMPLES :][:length]
        correlation = fft.irfft(np.abs(fft.rfft(speech, fft.next_fast_len(length + 256, True))) ** 2)
        pitch_hz = SAMPLE_RATE_HZ / (32 + correlation[32:230].argmax())
        # Rounded to about 0.1 dB, since the room tone would otherwise distinguish clips of equal level.
        return np.array([np.log(length / SAMPLE_RATE_HZ), np.log(speech.std()).round(2), np.log(pitch_hz)])


def get_embedding(label, dimensions=32):
    """Return a fixed random vector for a label."""
    return generator("planted", str(label)).standard_normal(dimensions).astype(np.float32)


class StubLearner(Learner):
    def __init__(self, n_objects=1):
        attended = gymnasium.spaces.Box(0, n_objects, (400, 1), np.int16)
        super().__init__(None, gymnasium.spaces.Dict(attended=attended), 0, "cpu")

    def hear(self, observation):
        return None

    def state(self):
        return {}

    def load_state(self, state):
        pass


def make_stub_learner(n_objects=1, **callbacks):
    """Build a learner from callbacks, named after its methods, that take one `PlayedClip` (and any images).

    `represent` returns a dict of (frames, dimensions) arrays by layer, or one array for the layer "stub".
    """

    def make_method(name, callback):
        def run_batch(self, clips, *images):
            played = [PlayedClip(clip, _CLIPS_BY_CHECKSUM[_compute_checksum(clip)]) for clip in clips]
            outputs = [callback(clip, *images) for clip in played]
            if name == "represent":
                outputs = [output if isinstance(output, dict) else {"stub": output} for output in outputs]
                return {layer: [output[layer] for output in outputs] for layer in outputs[0]}
            return outputs if name in ("activate", "surprise") else np.array(outputs, np.float32)

        return run_batch

    methods = {name: make_method(name, callback) for name, callback in callbacks.items()}
    return type("StubLearner", (StubLearner,), methods)(n_objects)


def make_random_learner(n_objects=1, seed=0):
    """Build a learner whose outputs are all random and independent of the input."""
    rng = generator("blind", seed)
    return make_stub_learner(
        n_objects,
        represent=lambda played: rng.standard_normal((played.frame_count, 16), np.float32),
        match=lambda played: rng.standard_normal(n_objects),
        match_pictures=lambda played, images: rng.standard_normal(len(images)),
        activate=lambda played: played.repeat_frame(rng.random(n_objects)),
        surprise=lambda played: rng.random(played.frame_count),
        log_probability=lambda played: -rng.random(),
    )


def make_surface_cue_learner(n_objects=1, weights=(1.0, 1.0, 1.0)):
    """Build a learner whose outputs depend only on duration, level and pitch, with these weights.

    Representations are similar if the cues are. Losses and scores are the weighted sum of the cues.
    """
    rng = generator("superficial")
    directions, phases = 2 * rng.standard_normal((3, 2048)), rng.uniform(0, 2 * np.pi, 2048)

    def encode_cues(played, size):
        return np.cos((played.surface_cues * weights) @ directions[:, :size] + phases[:size])

    return make_stub_learner(
        n_objects,
        represent=lambda played: played.repeat_frame(encode_cues(played, 32)),
        match=lambda played: encode_cues(played, n_objects),
        match_pictures=lambda played, images: encode_cues(played, len(images)),
        activate=lambda played: played.repeat_frame((1 + encode_cues(played, n_objects)) / 2),
        surprise=lambda played: played.repeat_frame(played.surface_cues @ weights),
        log_probability=lambda played: played.surface_cues @ weights,
    )


def pass_audio(audio):
    return audio


def run_probe(probe, learner, hearing=pass_audio):
    """Prepare the probe and run it on a stub or a real learner."""
    play_clip = playing.play_clip

    def record_clip(clip, *arguments):
        observation = play_clip(clip, *arguments)
        _CLIPS_BY_CHECKSUM[_compute_checksum(observation)] = clip
        return observation

    probe.prepare()
    try:
        with mock.patch.object(playing, "play_clip", record_clip):
            return probe.run(learner, hearing)
    finally:
        _CLIPS_BY_CHECKSUM.clear()


def get_score(outcome, measure, **columns):
    """Return the value of the only score with this measure and, if given, this `layer` and `test_language`."""
    (score,) = (
        score
        for score in outcome.scores
        if score.measure == measure and all(getattr(score, key) == value for key, value in columns.items())
    )
    return score.value


def _compute_checksum(observation):
    return len(observation["audio"]), zlib.crc32(np.ascontiguousarray(observation["audio"]).data)
