"""The errors of tracing, and the place in the user's code that they blame."""

import linecache
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import FrameType

import torch
from torch import nn

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


class Untraceable(Exception):
    """The native engine cannot train this module. The text says why, and where."""


class Unsupported(Exception):
    """Why an operator cannot become part of a graph, in words that follow the operator's name."""


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    # The innermost module that was running, and its name in the model.
    layer: nn.Module | None
    layer_name: str

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        text = f"{self.file}:{self.line}" + (f" (`{source}`)" if source else "")
        return f"{text} in the layer `{self.layer_name}` ({type(self.layer).__name__})" if self.layer_name else text


@dataclass(frozen=True)
class Origin:
    """An operator, and where it was called."""

    operator: str
    place: Place | None

    def __str__(self) -> str:
        return f"`{self.operator}` at {self.place}" if self.place else f"`{self.operator}`"

    def refusal(self, reason: object) -> Untraceable:
        return Untraceable(f"{self} {reason}")


def place_in(stack: Iterable[tuple[FrameType, int]], layer_names: Mapping[int, str]) -> Place | None:
    """The innermost line of the user's in `stack`, which has the innermost frame first.

    A model that is only a list of PyTorch's layers runs no line of the user's, and then the layer's own line is given.
    `layer_names` has the name of each module by its `id`.
    """
    layer = None
    in_layer = None
    for frame, line in stack:
        if frame.f_globals.get("__package__") == __package__ and "._trace" in frame.f_globals["__name__"]:
            continue
        file = frame.f_code.co_filename
        if layer is None and id(frame.f_locals.get("self")) in layer_names:
            layer = frame.f_locals["self"]
            in_layer = Place(file, line, layer, layer_names[id(layer)])
        if not file.startswith(TORCH_FOLDER):
            # The user's line may be in a function that a layer further out has called.
            return Place(file, line, layer, layer_names.get(id(layer), ""))
    return in_layer
