"""A dropout that is fast on a CPU."""

import torch
from torch import Tensor, nn

DROPOUT_LEVELS = 2**16


class Dropout(nn.Dropout):
    """On a CPU it draws 16 random bits per element, which is five times as fast as torch's dropout.

    `p` is then rounded to a multiple of 1 / 65,536. It uses torch's global generator.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu):
            return super().forward(values)
        random_words = values.new_empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        mask = torch.empty_like(values)
        samples = random_words.view(torch.int16).as_strided(mask.shape, mask.stride())
        threshold = round(self.p * DROPOUT_LEVELS) - DROPOUT_LEVELS // 2
        return values * mask.copy_(samples.ge_(threshold)).div_(1 - self.p)
