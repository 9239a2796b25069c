"""Baselines that run in separate virtual environments, without infantsim."""

from pathlib import Path

import numpy as np

from ..stopwatch import Stopwatch

SAMPLE_RATE_HZ = 16_000
CLIP_S, RESPONSE_S, NOISE_S = 4, 0.5, 30
FRAME_RATE_HZ = 50
"""The frame rate of the ABX task's features."""


def time_audiomentations(watch: Stopwatch, directory: str, duration_s: int) -> None:
    """Time reverberation, noise and log-Mel on in-memory clips, each as long as one environment step.

    The files have the clips' sample rate, so nothing is resampled. The sample values do not affect the time.
    """
    import librosa
    import soundfile
    from audiomentations import AddBackgroundNoise, ApplyImpulseResponse, Compose  # type: ignore[import-not-found]

    rng = np.random.default_rng(0)
    response_path, noise_path = Path(directory, "response.wav"), Path(directory, "noise.wav")
    decay = np.logspace(0, -3, round(RESPONSE_S * SAMPLE_RATE_HZ))
    soundfile.write(response_path, rng.uniform(-1, 1, len(decay)) * decay, SAMPLE_RATE_HZ)
    soundfile.write(noise_path, rng.uniform(-1, 1, NOISE_S * SAMPLE_RATE_HZ), SAMPLE_RATE_HZ)
    clips = rng.uniform(-1, 1, (16, CLIP_S * SAMPLE_RATE_HZ)).astype(np.float32)
    augment = Compose([ApplyImpulseResponse(response_path, p=1), AddBackgroundNoise(noise_path, 0, 10, p=1)])

    def process_clip(clip: np.ndarray) -> None:
        mixture = augment(clip, SAMPLE_RATE_HZ)
        power = librosa.feature.melspectrogram(
            y=mixture, sr=SAMPLE_RATE_HZ, n_fft=512, win_length=400, hop_length=160, n_mels=40
        )
        np.log(power + 1e-6)

    process_clip(clips[0])  # librosa imports and compiles on first use
    with watch:
        for index in range(duration_s // CLIP_S):
            process_clip(clips[index % len(clips)])
    watch.amount = duration_s // CLIP_S * CLIP_S


def time_fastabx(watch: Stopwatch, directory: str, speaker: str) -> None:
    """Score all triplets and include the imports in the time, as `abx.time_scoring` does."""
    with watch:
        import torch
        from fastabx import zerospeech_abx  # type: ignore[import-not-found]

        watch.score = zerospeech_abx(
            Path(directory, "task.item"),
            directory,
            speaker=speaker,
            frequency=FRAME_RATE_HZ,
            max_size_group=None,
            max_x_across=None,
            extension=".npy",
            feature_maker=lambda path: torch.from_numpy(np.load(path)),
            device="cpu",
            progress=False,
        )
