"""Segmentation into spans and windows, and the replay buffers."""

from itertools import groupby

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from infantsim.learners.data.windows import WindowBatcher, WindowReplayBuffer, Windows
from infantsim.learners.memory import QUANTIZATION_STEP, Memory, QuantizedSpan, dequantize_log_mel
from infantsim.learners.spans import MAX_SPAN_FRAMES, Span, SpanJoiner
from infantsim.seeds import generator


def join_spans(attended, step_frames):
    """Return the spans of a day in which a frame's value is its index and an image is its step's index."""
    attended, joiner, spans = np.array(attended, np.int16), SpanJoiner(), []
    log_mel = np.arange(len(attended), dtype=np.float32)[:, None]
    for index, start in enumerate(range(0, len(attended), step_frames)):
        step = slice(start, start + step_frames)
        spans += joiner.add_step(
            {"log_mel": log_mel[step], "attended": attended[step], "image": np.array(index)}
        )
    return spans + joiner.flush_spans()


def make_span(object_index, frame_count=50):
    return Span(np.zeros((frame_count, 40), np.float32), (object_index,))


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=2), min_size=1, max_size=60), st.integers(1, 9)
)
def test_spans_equal_attention_runs_for_any_step_length(attended, step_frames):
    def get_objects(frame):
        return tuple(sorted({object_id - 1 for object_id in attended[frame] if object_id}))

    runs = groupby(range(len(attended)), get_objects)
    expected = [(objects, list(frames)) for objects, frames in runs if objects]
    actual = [(span.objects, span.log_mel[:, 0].tolist()) for span in join_spans(attended, step_frames)]
    assert actual == expected


def test_long_span_is_split_without_frame_loss():
    lengths = [len(span.log_mel) for span in join_spans([[1]] * 7000, 100)]
    assert lengths == [MAX_SPAN_FRAMES, MAX_SPAN_FRAMES, 1000]


def test_span_stores_image_of_first_step():
    attended = np.array([1, 0, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1])[:, None]
    assert [int(span.image) for span in join_spans(attended, 4)] == [0, 0, 2, 2, 3]


@pytest.mark.parametrize("seed", range(5))
def test_window_batcher_preserves_frame_order_for_any_step_length(seed):
    stream, batcher = np.arange(1000), WindowBatcher(window_frames=30, batch_size=4)
    steps = np.split(stream, np.sort(generator(seed).integers(1000, size=3 * seed)))
    batches = [batch for step in steps for batch in batcher.add_frames(torch.tensor(step)[:, None], -step)]
    batches += batcher.flush_windows()
    assert [batch.features.shape for batch in batches] == [(4, 30, 1)] * 8 + [(1, 30, 1)]
    assert np.concatenate([batch.features for batch in batches]).ravel().tolist() == list(range(990))
    assert all(np.array_equal(batch.speakers, -batch.features[..., 0]) for batch in batches)
    # The 10 frames left over from the previous day were dropped.
    assert batcher.add_frames(torch.zeros(25, 1), stream[:25]) + batcher.flush_windows() == []


def test_span_quantization_error_is_at_most_half_step():
    log_mel = generator("trace").uniform(-14, 20, (200, 40)).astype(np.float32)
    restored = dequantize_log_mel(QuantizedSpan.from_span(Span(log_mel, (0,))).levels)
    np.testing.assert_allclose(restored, log_mel, rtol=0, atol=0.501 * QUANTIZATION_STEP)


@given(st.lists(st.integers(1, 400), max_size=40))
def test_memory_respects_capacity_and_stores_newest_span(lengths):
    memory, rng = Memory(12_000), generator("memory")
    for index, length in enumerate(lengths):
        memory.add_span(make_span(index, length), rng)
        state = memory.get_state()
        assert memory.size_bytes == state["levels"].nbytes + 400 * len(memory) <= 12_000
        assert ((index,) in state["objects"]) == (length <= 290)


def test_memory_sampling_favors_rare_objects_and_new_spans():
    memory, rng = Memory(10**6), generator("recall")
    assert memory.sample_spans(3, rng) == []
    for object_index in [0] * 81 + [1]:
        memory.add_span(make_span(object_index), rng)
    rare_fraction = np.mean([span.objects == (1,) for span in memory.sample_spans(4000, rng)])
    assert rare_fraction == pytest.approx(0.1, abs=0.02)  # sqrt(1) / (sqrt(1) + sqrt(81))
    memory.add_span(make_span(2), rng)
    assert np.mean([span.objects == (2,) for span in memory.sample_spans(100, rng)]) > 0.9


def test_full_window_buffer_replaces_random_windows():
    buffer, rng = WindowReplayBuffer(50 * 4, window_frames=1, frame_size=1, device="cpu"), generator("memory")
    indices = np.arange(100)
    buffer.add_windows(Windows(torch.tensor(indices).view(-1, 1, 1), indices[:, None]), rng)
    windows = buffer.sample_windows(50, rng)
    stored_indices = set(windows.speakers.ravel().tolist())
    assert len(buffer) == len(stored_indices) == 50 and 99 in stored_indices
    assert sum(index < 50 for index in stored_indices) == pytest.approx(20, abs=9)
    assert np.array_equal(windows.features[..., 0], windows.speakers)
