"""The crops and flips of `data.augment`. The learner draws them, and a worker applies them to each batch."""

import torch
from torch import Tensor

from ._data import Batch
from ._labels import stacked, summary
from ._user import Hook, Refusal


def image_shape(hook: Hook, batch: Batch) -> list[int]:
    """The shape of one sample of the user's own data. The learner decides whether that is an image."""
    if not isinstance(batch.inputs, Tensor):
        raise Refusal(f"data.augment needs images, but a batch of {hook} has inputs {summary(batch.inputs)}")
    targets = stacked(batch.targets)
    if targets is not None and targets.ndim > 2:
        raise Refusal(f"data.augment moves only the inputs, and the targets of {hook} are {summary(targets)}")
    return list(batch.inputs.shape[1:])


def viewed(images: Tensor, views: Tensor, padding: Tensor | None = None) -> Tensor:
    """Each image in its view, which is a row of its window's top, its window's left, and whether it is mirrored.

    Outside of an image the window holds `padding`, which has a value for each channel, or else zeros.
    """
    count = len(images)
    height, width = images.shape[-2:]
    top, left, is_mirrored = views.long().T[..., None]
    rows = top + torch.arange(height)
    columns = left + torch.arange(width)
    columns = torch.where(is_mirrored.bool(), columns.flip(1), columns)
    is_inside = ((rows >= 0) & (rows < height))[:, :, None] & ((columns >= 0) & (columns < width))[:, None]
    pixels = rows.clamp(0, height - 1)[:, :, None] * width + columns.clamp(0, width - 1)[:, None]
    channels = images.reshape(count, -1, height * width)
    windows = channels.gather(2, pixels.view(count, 1, -1).expand_as(channels))
    outside = images.new_zeros(()) if padding is None else padding.view(-1, 1)
    return torch.where(is_inside.view(count, 1, -1), windows, outside).view(images.shape)
