#!/usr/bin/env python3
"""Regenerate tests/fixtures/graphs: traced models, with the answers that the native engines are checked against.

The answers are PyTorch's, computed in float64 and stored as float32. Each case is a msgpack map, in which every array
is little-endian bytes:

    graph, frozen       what the tracer gives
    tensors, weights    the name and shape of each tensor of the flat model, and its values
    inputs, labels      a batch in PyTorch's order, with tokens as floats, and a u32 for each sample
    losses              each sample's cross-entropy in training
    gradient            that of the mean loss, for the parameters
    buffers             their values after that pass
    evaluation_losses   each sample's cross-entropy in evaluation, with the first buffers
    tolerance           the error that float32 may leave in an array, relative to that array's size

    pip install torch torchvision msgpack
    scripts/make_graph_fixtures.py
    scripts/make_graph_fixtures.py --large --out target/graphs
"""

import argparse
import copy
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
import torch
from graph_cases import CLASSES, TOKENS, Case, large_cases, small_cases
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "python"))
from fedclock._trace import trace  # noqa: E402

FOLDER = ROOT / "tests/fixtures/graphs"
TOLERANCE = 1e-4
# Another order of summation may be this many times as far off as PyTorch's own float32.
SAFETY = 10
# No relu or maximum may tip when the weights and inputs change by about this share, which is 50 roundings of float32.
NUDGE = 3e-6
SEEDS = 50
NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.InstanceNorm2d, nn.LayerNorm)


@dataclass
class Drawn:
    """A case with its weights and its batch."""

    module: nn.Module
    inputs: Tensor
    labels: Tensor


def parameters_of(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}


def buffers_of(module: nn.Module) -> dict[str, Tensor]:
    saved = module.state_dict()
    return {name: tensor for name, tensor in module.named_buffers() if name in saved and tensor.is_floating_point()}


def flat(tensors: Any) -> Tensor:
    return torch.cat([torch.empty(0), *(tensor.detach().flatten() for tensor in tensors)])


@torch.no_grad()
def draw(case: Case, seed: int) -> Drawn:
    torch.manual_seed(seed)
    size = (case.samples, *case.shape)
    inputs = torch.randint(TOKENS, size) if case.is_text else torch.randn(size)
    module = case.build().eval()
    # This gives lazy layers their shapes.
    module(inputs)
    for layer in module.modules():
        if isinstance(layer, NORMS):
            _draw_norm(layer, case.is_deep)
    if case.is_deep:
        _settle_statistics(module, torch.randn(size))
    return Drawn(module, inputs, torch.randint(CLASSES, (case.samples,)))


def _draw_norm(norm: nn.Module, is_deep: bool) -> None:
    ranges = {"weight": (0.5, 1.5), "bias": (-0.5, 0.5), "running_mean": (-0.5, 0.5), "running_var": (0.5, 1.5)}
    if is_deep:
        # Few values then lie near a relu's corner. Otherwise each layer would magnify the rounding of those before.
        ranges |= {"weight": (0.3, 0.5), "bias": (1.5, 2.0)}
    for name, (low, high) in ranges.items():
        if (tensor := getattr(norm, name, None)) is not None:
            tensor.uniform_(low, high)
    if is_deep:
        # These channels are switched off.
        norm.bias[::7] *= -1


def _settle_statistics(module: nn.Module, inputs: Tensor) -> None:
    """Takes the running statistics from a batch. With arbitrary ones, a deep model's values would vanish or explode."""
    momenta = {layer: layer.momentum for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)}
    for layer in momenta:
        layer.momentum = 1.0
    module.train()(inputs)
    for layer, momentum in momenta.items():
        layer.momentum = momentum


def answers(drawn: Drawn, dtype: torch.dtype, nudge: float = 0.0, seed: int = 0) -> dict[str, Tensor]:
    """With a `nudge`, each weight and input first changes by a random share of about that size."""
    module = copy.deepcopy(drawn.module).to(dtype)
    inputs = drawn.inputs.to(dtype, copy=True) if drawn.inputs.is_floating_point() else drawn.inputs
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for tensor in [*module.parameters(), inputs]:
            if nudge and tensor.is_floating_point():
                tensor.mul_(1 + nudge * torch.randn(tensor.shape, generator=generator).to(dtype))
        evaluation_losses = cross_entropy(module.eval()(inputs), drawn.labels, reduction="none")
    losses = cross_entropy(module.train()(inputs), drawn.labels, reduction="none")
    gradient = torch.autograd.grad(losses.mean(), list(parameters_of(module).values()), materialize_grads=True)
    return {
        "losses": losses.detach(),
        "gradient": flat(gradient),
        "buffers": flat(buffers_of(module).values()),
        "evaluation_losses": evaluation_losses,
    }


def error(actual: Tensor, exact: Tensor) -> float:
    """The larger of the relative errors in the Euclidean norm and in the maximum norm."""
    if not exact.numel():
        return 0.0
    return max(float((actual - exact).norm(order) / exact.norm(order)) for order in (2, torch.inf))


def is_near_tipping(drawn: Drawn, gradient: Tensor) -> bool:
    """Where the gradient is smooth, opposite nudges change it by opposite amounts."""
    for seed in range(2):
        up, down = (answers(drawn, torch.float64, nudge, seed)["gradient"] for nudge in (NUDGE, -NUDGE))
        if error((up + down) / 2, gradient) > 1e-7:
            return True
    return False


def traced(case: Case, drawn: Drawn) -> dict[str, Any]:
    """A sample that is no image is a vector."""
    channels, height, width = case.shape if len(case.shape) == 3 else (drawn.inputs[0].numel(), 1, 1)
    extent = {"height": height, "width": width, "channels": channels}
    parameters = list(parameters_of(drawn.module).values())
    return trace(drawn.module, drawn.inputs, extent, parameters, list(buffers_of(drawn.module).values()))


def as_bytes(values: Tensor, dtype: str = "<f4") -> bytes:
    return values.numpy().astype(dtype).tobytes()


def fixture(case: Case) -> dict[str, Any]:
    for seed in range(SEEDS):
        drawn = draw(case, seed)
        exact = answers(drawn, torch.float64)
        rounded = answers(drawn, torch.float32)
        tolerance = max(TOLERANCE, *(SAFETY * error(rounded[key], exact[key]) for key in exact))
        if case.is_deep or (tolerance == TOLERANCE and not is_near_tipping(drawn, exact["gradient"])):
            break
    else:
        sys.exit(f"{case.name}: with each of {SEEDS} seeds, it is near tipping or float32 is too coarse for it")
    parameters = parameters_of(drawn.module)
    tensors = parameters | buffers_of(drawn.module)
    return {
        **traced(case, drawn),
        "tensors": [
            {"name": name, "shape": list(tensor.shape), "is_buffer": name not in parameters, "aliases": []}
            for name, tensor in tensors.items()
        ],
        "weights": as_bytes(flat(tensors.values())),
        "inputs": as_bytes(drawn.inputs),
        "labels": as_bytes(drawn.labels, "<u4"),
        **{key: as_bytes(values) for key, values in exact.items()},
        "tolerance": tolerance,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--large", action="store_true", help="write the random, wide and torchvision cases instead")
    parser.add_argument("--out", type=Path, help="the folder, whose other .msgpack files are removed")
    arguments = parser.parse_args()
    if arguments.large and arguments.out is None:
        parser.error("--large needs --out, as its files are too large to commit")
    folder = arguments.out or FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.glob("*.msgpack"):
        old.unlink()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", message="Using padding='same'")
    for case in large_cases() if arguments.large else small_cases():
        made = fixture(case)
        (folder / f"{case.name}.msgpack").write_bytes(msgpack.packb(made))
        print(f"{case.name}: {len(made['graph']['nodes'])} nodes, tolerance {made['tolerance']:.1e}")


if __name__ == "__main__":
    main()
