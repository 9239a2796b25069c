"""An ABX task in the ZeroSpeech format, on synthetic features."""

import json
from pathlib import Path

import numpy as np

from infantsim.seeds import generator

from ..stopwatch import Stopwatch
from .cli import invoke_cli
from .external import FRAME_RATE_HZ

FEATURE_COUNT = 256
PHONE_COUNT, CONTEXT_COUNT = 30, 100
ITEMS_PER_FILE = 100
ITEM_FRAMES_RANGE = (6, 20)
NOISE_SD = 6.0


def write_task(
    watch: Stopwatch,
    directory: str,
    seed: int,
    item_count: int,
    files_per_context_set: int = 120,
    speaker_count: int = 10,
) -> None:
    """Write items with Zipfian phones and contexts. A frame is a phone vector plus a speaker vector plus noise."""
    rng = generator(seed, "abx")
    phone_vectors = rng.standard_normal((PHONE_COUNT, FEATURE_COUNT))
    speaker_vectors = rng.standard_normal((speaker_count, FEATURE_COUNT))
    rows = ["#file onset offset #phone prev-phone next-phone speaker"]
    Path(directory).mkdir()
    for index in range(item_count // ITEMS_PER_FILE):
        speaker, phones = index % speaker_count, _sample_zipf(rng, PHONE_COUNT)
        # A larger task has more contexts, not larger ones, so that the triplet count is linear in `item_count`.
        contexts = _sample_zipf(rng, CONTEXT_COUNT) + index // files_per_context_set * CONTEXT_COUNT
        lengths = rng.integers(*ITEM_FRAMES_RANGE, ITEMS_PER_FILE, endpoint=True)
        frames = np.repeat(phone_vectors[phones], lengths, axis=0) + speaker_vectors[speaker]
        np.save(Path(directory, f"f{index}.npy"), rng.normal(frames, NOISE_SD).astype(np.float32))
        for phone, context, length, end in zip(phones, contexts, lengths, lengths.cumsum(), strict=True):
            times = f"{(end - length) / FRAME_RATE_HZ:.2f} {end / FRAME_RATE_HZ:.2f}"
            left, right = divmod(context, PHONE_COUNT)
            rows.append(f"f{index} {times} p{phone} p{left} p{right} s{speaker}")
    Path(directory, "task.item").write_text("\n".join(rows) + "\n", encoding="utf-8")


def _sample_zipf(rng: np.random.Generator, category_count: int) -> np.ndarray:
    weights = 1 / np.arange(1, category_count + 1)
    return rng.choice(category_count, ITEMS_PER_FILE, p=weights / weights.sum())


def time_scoring(watch: Stopwatch, directory: str, speaker: str) -> None:
    options = {"items": Path(directory, "task.item"), "features": directory, "frame-rate": FRAME_RATE_HZ}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    output = invoke_cli(watch, ["score", "abx", *arguments, f"--speaker={speaker}", "--json"])
    watch.score = json.loads(output)["error"]
    watch.note = f"error {watch.score:.4f}"


def time_items(watch: Stopwatch, directory: str, item_count: int) -> None:
    """Time scoring per item and report no score, so that tasks of different sizes can be compared."""
    time_scoring(watch, directory, "within")
    watch.score, watch.amount, watch.note = None, item_count, ""
