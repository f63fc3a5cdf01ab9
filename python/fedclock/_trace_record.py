"""Has PyTorch's `make_fx` record the operators of one forward pass, and notes where each was called."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ._trace_place import Place, Untraceable, place_in

# These methods hand a tensor's numbers to Python, where the record cannot follow them.
READERS = {"__array__", "__bool__", "__contains__", "__float__", "__index__", "__int__", "item", "numpy", "tolist"}


@dataclass(frozen=True)
class Call:
    """What was so when an operator was called. Each node of a record has one in `meta["call"]`."""

    place: Place | None
    has_gradient: bool = True
    # The name of one of `READERS`, on a node that stands for a call of it.
    reader: str | None = None


@dataclass
class Record:
    """A forward pass of a copy of the module, and that copy's tensors."""

    program: torch.fx.GraphModule
    batch: Tensor
    parameters: list[Tensor]
    buffers: list[Tensor]
    # The name of each parameter and buffer, by its `id`.
    names: dict[int, str]
    # The line that the forward pass starts at.
    start: Place | None


class _Watcher(TorchFunctionMode):
    """Gives each node that a function of PyTorch adds to `graph` its `Call`."""

    def __init__(self, graph: torch.fx.Graph, layer_names: dict[int, str]) -> None:
        super().__init__()
        self._graph = graph
        self._layer_names = layer_names
        self._outermost = sys._getframe(1)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        stack = takewhile(lambda entry: entry[0] is not self._outermost, traceback.walk_stack(sys._getframe()))
        call = Call(place_in(stack, self._layer_names), torch.is_grad_enabled())
        name = getattr(func, "__name__", "")
        if name in READERS:
            torch.ops.aten.alias(args[0])
            self._mark(Call(call.place, reader=name))
        # The record would take `tensor.data` for a constant.
        is_data = getattr(func, "__self__", None) is Tensor.data and name == "__get__"
        result = args[0].detach() if is_data else func(*args, **(kwargs or {}))
        self._mark(call)
        return result

    def _mark(self, call: Call) -> None:
        for node in takewhile(lambda node: "call" not in node.meta, reversed(self._graph.nodes)):
            node.meta["call"] = call
            # The nodes before a reader's own were recorded earlier.
            call = Call(call.place, call.has_gradient)


def record(
    module: nn.Module, batch: Tensor, parameters: list[Tensor], buffers: list[Tensor], is_training: bool
) -> Record:
    # The import is slow, and only tracing needs it.
    from torch.fx.experimental import proxy_tensor

    if not hasattr(proxy_tensor, "get_proxy_mode"):
        raise Untraceable(f"PyTorch {torch.__version__} is too old to trace it")
    # A module from torch.compile cannot be traced, but holds the plain one.
    module = getattr(module, "_orig_mod", module)
    module, parameters, buffers = _copy_on_cpu(module, parameters, buffers)
    module.train(is_training)
    tensors = dict(_named_tensors(module))
    layer_names = {id(layer): name for name, layer in module.named_modules()}

    def forward(inputs: Tensor) -> Any:
        with _Watcher(proxy_tensor.get_proxy_mode().tracer.graph, layer_names):
            return module(inputs)

    # Before dispatch, a layer such as an LSTM is still one operator.
    tracer = proxy_tensor.make_fx(forward, pre_dispatch=True, _error_on_data_dependent_ops=False)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings():
            # The module gives its warnings when it runs on real batches.
            warnings.simplefilter("ignore")
            program = tracer(batch.clone())
    except Exception as error:
        place = place_in(reversed(list(traceback.walk_tb(error.__traceback__))), layer_names)
        at = f" at {place}" if place else ""
        raise Untraceable(f"tracing a batch of {len(batch)} samples failed{at}: {error!r:.400}") from None

    start = _start_of(module)
    for name, tensor in _named_tensors(module):
        if tensors.get(name) is not tensor:
            raise Untraceable(f"the forward pass at {start} puts a new tensor in the place of `{name}`")
    return Record(program, batch, parameters, buffers, {id(tensor): name for name, tensor in tensors.items()}, start)


def _named_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters()
    yield from module.named_buffers()


def _copy_on_cpu(
    module: nn.Module, parameters: list[Tensor], buffers: list[Tensor]
) -> tuple[nn.Module, list[Tensor], list[Tensor]]:
    """A forward pass may change anything in the module, so it runs on a copy."""
    copies: dict[int, Any] = {}
    for name, tensor in _named_tensors(module):
        if tensor.is_floating_point() and tensor.dtype != torch.float32:
            raise Untraceable(f"`{name}` has the type {tensor.dtype}, and the native engine computes in float32")
        copy = tensor.detach().to("cpu", copy=True)
        copies[id(tensor)] = nn.Parameter(copy, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else copy
    try:
        return deepcopy((module, parameters, buffers), copies)
    except Exception as error:
        raise Untraceable(f"tracing needs a copy of the module, and copy.deepcopy failed: {error!r:.400}") from None


def _start_of(module: nn.Module) -> Place | None:
    code = getattr(module.forward, "__code__", None)
    return None if code is None else Place(code.co_filename, code.co_firstlineno, module, "")
