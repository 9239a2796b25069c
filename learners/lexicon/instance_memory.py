"""A learner whose word forms are the audio that it has heard. See docs/reference/word-forms.md.

The memory stores log-Mel input and encodes it when it is searched, because stored codes would go out of date as
the network learns.
"""

import copy
from collections.abc import Iterator, Sequence

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

from infantsim.contracts import Observation, State
from infantsim.units import FRAME_RATE_HZ, Floats

from ..apc import ApcNetwork
from ..base import CPU_INFERENCE_FRAMES, GPU_INFERENCE_FRAMES
from ..cpc import CpcNetwork
from ..data.windows import Windows
from ..masked_prediction import MaskedPredictionNetwork
from ..settings.lexicon import InstanceMemorySettings
from ..training.optimizers import Optimizer
from ..training.window_learner import (
    PADDED_FIELDS,
    PredictiveNetwork,
    WindowBatch,
    compute_prediction_loss,
)
from ..updates.update import Update
from .base import LexiconLearner
from .correspondence import (
    FRAME_STRIDE,
    PairBatch,
    compute_pair_loss,
    find_pairs,
    make_pair_batch,
    pool_frames,
)
from .instances import (
    QuantizedFrames,
    WindowStore,
    compute_match_scores,
    decode_log_mel,
    merge_steady_frames,
    quantize_frames,
    trim_silence,
)
from .matching import normalize_rows

ENCODERS: dict[str, type[PredictiveNetwork]] = {
    "apc": ApcNetwork,
    "cpc": CpcNetwork,
    "masked_prediction": MaskedPredictionNetwork,
}
EMBEDDING_WIDTH = 32
WHITENING_WINDOWS, MIN_VARIANCE = 256, 1e-3
SEARCHED_ROUNDS = 3
"""A round of correspondence learning searches the audio of this many rounds, so its cost does not grow with age."""
QUERIES_PER_HOUR, PAIR_EPOCHS, PAIR_BATCH_SIZE = 4000, 2, 24


class Embedder(nn.Module):
    """A copy of the encoder, and a projection of its features to the layer `lexical`."""

    is_tuned: Tensor
    """Whether correspondence learning has begun. Until then, the copy follows the encoder."""

    def __init__(self, encoder: PredictiveNetwork) -> None:
        super().__init__()
        self.encoder, self.projection = copy.deepcopy(encoder), nn.Linear(encoder.width, EMBEDDING_WIDTH)
        self.register_buffer("is_tuned", torch.tensor(False))

    def forward(self, log_mel: Tensor) -> Tensor:
        frames: Tensor = self.projection(self.encoder.compute_features(log_mel))
        return frames

    def follow_encoder(self, encoder: PredictiveNetwork, log_mel: Tensor) -> None:
        """Copy `encoder`, and project on the whitened principal components of its features of `log_mel`."""
        self.encoder.load_state_dict(encoder.state_dict())
        features = encoder.compute_features(log_mel).flatten(0, 1)
        variances, directions = (
            values[..., -EMBEDDING_WIDTH:] for values in torch.linalg.eigh(features.T.cov())
        )
        variances = variances.clamp(min=MIN_VARIANCE)
        weight = (directions * (variances[0] / variances).sqrt()).T
        self.projection.load_state_dict({"weight": weight, "bias": -weight @ features.mean(0)})


class InstanceNetwork(PredictiveNetwork):
    """The encoder, which keeps its own loss, and the embedder."""

    def __init__(self, settings: InstanceMemorySettings) -> None:
        super().__init__()
        self.encoder = ENCODERS[settings.encoder](settings.make_encoder_settings())
        self.embedder = Embedder(self.encoder)
        self.config, self.stride = self.encoder.config, self.encoder.stride
        self.layer_names = (*self.encoder.layer_names, "lexical")

    def compute_representations(self, inputs: Tensor) -> list[Tensor]:
        return [*self.encoder.compute_representations(inputs), self.embedder(inputs)]

    def compute_loss(self, batch: WindowBatch) -> tuple[Tensor, Tensor]:
        return self.encoder.compute_loss(batch)

    def compute_surprise(self, inputs: Tensor) -> Tensor:
        return self.encoder.compute_surprise(inputs)


def compute_correspondence_loss(network: InstanceNetwork, batch: PairBatch) -> list[Tensor]:
    return [compute_pair_loss(network.embedder, batch)]


CORRESPONDENCE_UPDATE = Update(("correspondence",), compute_correspondence_loss, uses_torch_rng=True)


class InstanceMemory(LexiconLearner[InstanceNetwork]):
    """`log_probability` is a clip's match score in the memory, or 0 if that is empty."""

    settings_type = InstanceMemorySettings
    settings: InstanceMemorySettings
    window_update = Update(("prediction",), compute_prediction_loss, PADDED_FIELDS, uses_torch_rng=True)

    def __init__(
        self,
        settings: InstanceMemorySettings,
        observation_space: gymnasium.spaces.Dict,
        seed: int,
        device: str,
    ) -> None:
        super().__init__(settings, observation_space, seed, device)
        window_frames = self.network.config.window_frames
        self.store = WindowStore(round(settings.memory_mb * 1e6), window_frames, device)
        self.counters.update({"correspondence_rounds": 0, "correspondence_pairs": 0})
        self._round_windows = max(
            round(settings.correspondence_hours * 3600 * FRAME_RATE_HZ / window_frames), 1
        )
        self._index: QuantizedFrames | None = None

    def make_network(self, observation_space: gymnasium.spaces.Dict) -> InstanceNetwork:
        return InstanceNetwork(self.settings)

    def make_optimisers(self) -> dict[str, Optimizer]:
        return {
            "prediction": self.make_optimizer(self.network.encoder.parameters()),
            "correspondence": self.make_optimizer(self.network.embedder.parameters()),
        }

    def _add_windows(self, windows: Windows) -> None:
        super()._add_windows(windows)
        self.store.add_windows(windows.features)
        self._index = None

    def sleep(self) -> None:
        """A session adds to the memory, and leaves the layer `lexical` unchanged."""
        super().sleep()
        if self._is_in_session or not len(self.store):
            return
        self._follow_encoder()
        due_count = self.counters["windows"] // self._round_windows if self.settings.correspondence else 0
        for pending_count in range(due_count - self.counters["correspondence_rounds"], 0, -1):
            stored = self.store.read_windows(max(pending_count, SEARCHED_ROUNDS) * self._round_windows)
            self._train_on_pairs(stored[: SEARCHED_ROUNDS * self._round_windows])
            self.counters["correspondence_rounds"] += 1
        self._index = None

    def _follow_encoder(self) -> None:
        """Update the embedder's running statistics and, until it is tuned, its weights."""
        self.check_divergence()
        embedder, encoder = self.settled.embedder, self.settled.encoder
        for target, source in zip(embedder.encoder.buffers(), encoder.buffers(), strict=True):
            target.copy_(source)
        if not embedder.is_tuned:
            stored = self.store.read_windows(self._round_windows)
            embedder.follow_encoder(encoder, decode_log_mel(stored[:: -(-len(stored) // WHITENING_WINDOWS)]))
            self.network.embedder.load_state_dict(embedder.state_dict())

    def _train_on_pairs(self, stored: Tensor) -> None:
        frame_count = stored.shape[1] // FRAME_STRIDE
        pooled = [
            [pool_frames(values, frame_count).flatten(0, 1).cpu().numpy() for values in (frames, log_mel)]
            for log_mel, frames in self._embed_windows(stored)
        ]
        frames, spectra = map(np.concatenate, zip(*pooled, strict=True))
        pairs = find_pairs(
            frames, spectra, round(QUERIES_PER_HOUR * self.settings.correspondence_hours), self.rng
        )
        self.counters["correspondence_pairs"] += len(pairs.paths)
        rows = np.concatenate([self.rng.permutation(len(pairs.paths)) for _ in range(PAIR_EPOCHS)])
        batch_size = round(PAIR_BATCH_SIZE * self.batch_ratio)
        for batch_rows in rows[len(rows) % batch_size :].reshape(-1, batch_size):
            self.submit_update(CORRESPONDENCE_UPDATE, make_pair_batch(stored, pairs, batch_rows), 1)
            self.network.embedder.is_tuned.fill_(True)

    def _embed_windows(self, stored: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of the decoded windows and of their layer `lexical`."""
        self.flush_updates()
        batch_frames = CPU_INFERENCE_FRAMES if stored.is_cpu else GPU_INFERENCE_FRAMES
        for log_mel in map(decode_log_mel, torch.split(stored, batch_frames // stored.shape[1])):
            yield log_mel, self.settled.embedder(log_mel)

    def log_probability(self, clips: Sequence[Observation]) -> Floats:
        if not len(self.store):
            return np.zeros(len(clips), np.float32)
        if self._index is None:
            batches = self._embed_windows(self.store.read_windows(len(self.store)))
            merged = [merge_steady_frames(normalize_rows(frames.cpu().numpy())) for _, frames in batches]
            self._index = quantize_frames(np.concatenate(merged))
        queries = [
            merge_steady_frames(
                normalize_rows(trim_silence(frames, clip["log_mel"], self.frame_rate_hz))[None]
            )
            for clip, frames in zip(clips, self.infer_frames(clips, self.settled.embedder), strict=True)
        ]
        return compute_match_scores(queries, self._index)

    def effort(self) -> dict[str, float]:
        stored_frames = len(self.store) * self.network.config.window_frames
        return super().effort() | {"memory_hours": stored_frames / FRAME_RATE_HZ / 3600}

    def weights(self) -> State:
        return super().weights() | {"instances": self.store.read_windows(len(self.store)).cpu()}

    def load_weights(self, weights: State) -> None:
        super().load_weights(weights)
        self.store.replace_windows(weights["instances"])
        self._index = None
