"""Counts the floating-point operations of a forward pass.

Each multiply-add of a matrix product or a convolution counts as two operations, and nothing else counts. PyTorch's
counter has a formula for each plain operator, and counts 0 for any other. So fused operators are switched off while it
counts, and it is given the formulas that it lacks.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ._user import Refusal

Shape = Sequence[int]


def count_flops(module: nn.Module, inputs: Any) -> int:
    """The operations of `module(inputs)`. PyTorch's settings are left as they were."""
    # The import is slow, and few runs need it.
    from torch.utils.flop_counter import FlopCounterMode

    operators = torch.ops.aten
    formulas = {getattr(operators, name): formula for name, formula in FORMULAS.items() if hasattr(operators, name)}
    counter = FlopCounterMode(display=False, custom_mapping=formulas)
    with torch.no_grad(), _frozen(module), _unfused(), warnings.catch_warnings(), counter:
        # A compiled model warns of the counter's own hooks, which the user can do nothing about.
        warnings.filterwarnings("ignore", message=".*global hooks on modules")
        module(inputs)
    return int(counter.get_total_flops())


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    """The counter hooks a layer's inputs if they require a gradient, which fails on a view of a parameter."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    module.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


class _Watcher(TorchFunctionMode):
    """Changes no call. Transformer layers leave their fused path as soon as any such mode watches them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


@contextmanager
def _unfused() -> Iterator[None]:
    with ExitStack() as stack:
        # Both libraries run a whole recurrent layer as one operator.
        for library in (torch.backends.mkldnn, torch.backends.cudnn):
            stack.callback(setattr, library, "enabled", library.enabled)
            setattr(library, "enabled", False)  # noqa: B010
        # Compiled code calls its own kernels. This switch came with PyTorch 2.6.
        if hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(_Watcher())
        yield


def _product_with_vector(first: Shape, *_: object, **__: object) -> int:
    """Each element of the first operand is multiplied once."""
    return 2 * math.prod(first)


def _added_product_with_vector(added: Shape, matrix: Shape, *_: object, **__: object) -> int:
    return 2 * math.prod(matrix)


def _summed_products(added: Shape, first: Shape, second: Shape, *_: object, **__: object) -> int:
    return 2 * math.prod(first) * second[-1]


def _bilinear(first: Shape, weight: Shape, second: Shape, *_: object, **__: object) -> int:
    """For each row and output, the first input times that output's matrix, and the result times the second input."""
    rows, outputs = first[0], weight[0]
    return 2 * rows * (math.prod(weight) + outputs * second[-1])


def _attention(query: Shape, key: Shape, value: Shape, *_: object, **__: object) -> int:
    """Each query meets each key, and then weighs each value. A mask saves nothing."""
    queries, keys = math.prod(query[:-1]), key[-2]
    return 2 * queries * keys * (query[-1] + value[-1])


def _fused_transformer(*_: object, **__: object) -> int:
    raise Refusal("a transformer layer ran as one fused operator, as it does under TorchScript")


# By the name of the operator. A formula gets the shape of each tensor in its place.
FORMULAS: dict[str, Callable[..., int]] = {
    "dot": _product_with_vector,
    "mv": _product_with_vector,
    "addmv": _added_product_with_vector,
    "addbmm": _summed_products,
    "_trilinear": _bilinear,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_native_multi_head_attention": _fused_transformer,
    "_transformer_encoder_layer_fwd": _fused_transformer,
}
