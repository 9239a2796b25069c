"""A custom probe: does time-reversed speech have a higher prediction loss? See docs/own-learner.md."""

import numpy as np

from infantsim.contracts import Outcome, Probe, Score
from infantsim.lab import answers
from infantsim.lab.scoring.choices import wins
from infantsim.lab.settings import LabSettings
from infantsim.lab.stimuli.playing import clips_of, play
from infantsim.materials.bank import Clip
from infantsim.materials.voices import speak


class Backwards(Probe):
    settings_type = LabSettings

    def __init__(self, settings, upbringing):
        super().__init__(settings, upbringing)
        settings.check(upbringing, takes_stimuli=False)
        self.language = settings.languages(upbringing)[0]

    def needs(self):
        return frozenset({"surprise"})

    def prepare(self):
        espeak, texts = self.language.espeak, self.language.test_prose()[:10]
        voices = self.settings.held_out(espeak)
        self.clips = clips_of(*(speak(voice, espeak, "adult_directed", texts, seed=0) for voice in voices))

    def run(self, learner, hearing):
        def compute_losses(clips):
            played = play(clips, hearing, self.settings.snr_db)
            return np.array([frames.mean() for frames in answers.surprise(learner, played)])

        self.prepare()  # reads the cache
        is_correct = wins(
            compute_losses([Clip(clip.audio[::-1]) for clip in self.clips]), compute_losses(self.clips)
        )
        score = Score.share(
            "accuracy", float(is_correct.mean()), chance=0.5, test_language=self.language.code
        )
        trials = [
            {"item": str(i), "measure": "accuracy", "value": float(won)} for i, won in enumerate(is_correct)
        ]
        return Outcome([score], trials)
