"""The worker that trains and scores the user's model, on one thread or one GPU.

The learner that started it decides which samples make each batch, and turns their losses into a utility.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ._augment import image_shape, viewed
from ._channel import Message
from ._client import ClientHook
from ._data import Batch, Format, OwnData, Samples, batches_of, bytes_of, tensor_of
from ._fingerprint import fingerprint
from ._labels import labels_of, stacked, summary
from ._model import Model
from ._native import Reference, fixed_samples, traced
from ._objective import declared
from ._optimizer import StepSettings
from ._twin import twin
from ._user import Hook, Refusal, blamed_on, seed_globals
from ._weights import load_state

# A delta is formed in pieces of this many values. A piece is still in the cache when its squares are summed, and is
# short enough for that sum to be accurate in float32.
PIECE = 1 << 16
# A sum of squares that is below this may have lost its terms to underflow.
SMALLEST_SQUARES = 1e-20


class Update(NamedTuple):
    # The job's weight times the parameters' delta and the buffers' values.
    weighted: Tensor
    # The Euclidean norm of the parameters' delta, before it is weighted.
    norm: float
    # The loss of each sample in turn.
    losses: Tensor
    # The state and the reply of the user's hook, if there is one.
    of_hook: Message


def subtract_and_measure(weights: Tensor, start: Tensor) -> float:
    """Turns `weights` into their delta from `start`, and returns its Euclidean norm."""
    squares = []
    for piece, origin in zip(weights.split(PIECE), start.split(PIECE), strict=True):
        piece.sub_(origin)
        squares.append(piece.dot(piece))
    total = sum(torch.stack(squares).tolist())
    if SMALLEST_SQUARES < total < math.inf:
        return math.sqrt(total)
    # The squares do not fit in float32.
    return float(weights.norm(dtype=torch.float64))


def _is_finite(values: Tensor) -> bool:
    """The sum is much the quicker test, but may overflow."""
    return math.isfinite(values.sum()) or bool(values.isfinite().all())


def _advice_on_one_sample(size: int, batch: int) -> str:
    """For an exception in training a client that holds `size` samples."""
    if batch > 1:
        return ""
    if size == 1:
        return (
            "This client holds one sample, and layers such as BatchNorm need two in a batch. If that is the cause, "
            "start a new run with data.min_samples = 2"
        )
    return (
        "Layers such as BatchNorm need two samples in a batch. If that is the cause, start a new run with "
        "client.batch_size and data.min_samples of 2 or more, and with a policy that plans no smaller batch"
    )


class LearnerWorker:
    """Each public method answers the request of its name."""

    def __init__(self) -> None:
        torch.set_num_threads(1)
        self._device = torch.device("cpu")
        # Each model version, flat and as the model's tensors.
        self._versions: dict[int, tuple[Tensor, list[Tensor]]] = {}

    def load(self, hook: Message, seed: int, clients: int, path: str | None) -> Message:
        self._seed(seed)
        own = Hook(**hook)
        offers = {"seed": lambda: seed, "clients": lambda: clients} | ({"path": lambda: Path(path)} if path else {})
        self._data = OwnData(own, own.call(offers))
        return {"type": "loaded", **self._data.summary(), "files": own.files(), "taken": own.taken(offers)}

    def fingerprint(self, folder: str) -> Message:
        return {"type": "fingerprinted", "digest": fingerprint(self._data, folder, lambda: self._seed(0))}

    def stack(self, batches: list[Message]) -> Message:
        """Makes batches only to see that they can be made."""
        for samples in batches:
            next(self._batches(**samples))
        return {"type": "stacked"}

    def gather(self, samples: Message) -> Message:
        """The user's samples, for a built-in model."""
        batch = next(self._batches(**samples))
        inputs, targets = stacked(batch.inputs), stacked(batch.targets)
        labels = None if targets is None else labels_of(targets, (len(batch.rows),))
        if inputs is None or labels is None:
            raise Refusal(
                f"{self._data.hook}: a built-in model needs each sample to be an array and one label, as a whole "
                f"number or a one-hot row. A batch's inputs are {summary(batch.inputs)}, and its targets are "
                f"{summary(batch.targets)}: {batch.targets!r:.80}. For other data, set model.python"
            )
        features, shape = bytes_of(inputs.float()), list(inputs.shape[1:])
        return {"type": "gathered", "shape": shape, "features": features, "labels": bytes_of(labels)}

    def gather_fixed(self, samples: Message) -> Message:
        """The user's samples, for their traced model."""
        source = self._source(samples["client"], samples["table"])
        inputs, labels = fixed_samples(self._data.hook, source, tensor_of(samples["rows"], torch.int32))
        shape = list(inputs.shape[1:])
        return {"type": "gathered", "shape": shape, "features": bytes_of(inputs), "labels": bytes_of(labels)}

    def image_shape(self, samples: Message) -> Message:
        return {"type": "shaped", "shape": image_shape(self._data.hook, next(self._batches(**samples)))}

    def labels(self) -> Message:
        self._seed(0)
        return {"type": "labelled", "labels": self._data.labels()}

    def divide(self, rows: bytes, sizes: bytes, flipped: bytes, classes: int, validation: bytes | None) -> Message:
        self._data.divide(rows, sizes, flipped, classes, validation)
        return {"type": "divided"}

    def build(
        self, hook: Message, seed: int, gpu: int | None, format: Message | None, init: Message | None, stepping: Message
    ) -> Message:
        self._device_name = self._choose_device(gpu)
        self._stepping = StepSettings(**stepping)
        self._hook = Hook(**hook)
        if format is not None:
            self._format = Format(**format)
        data = self._data if format is None else self._format
        self._is_text = format is not None and format["is_text"]
        self._seed(seed)
        self._module = self._hook.call({"shape": lambda: data.shape, "classes": lambda: data.classes})
        if not isinstance(self._module, nn.Module):
            raise Refusal(f"{self._hook} must return a torch.nn.Module, but gave {self._module!r:.80}")
        return {"type": "built", "warnings": [] if init is None else load_state(self._module, **init)}

    def build_twin(
        self,
        hook: Message,
        design: list[Message] | str,
        weights: bytes,
        gpu: int | None,
        format: Message,
        stepping: Message,
    ) -> Message:
        self._device_name = self._choose_device(gpu)
        self._stepping = StepSettings(**stepping)
        self._hook = Hook(**hook)
        self._format = Format(**format)
        self._is_text = self._format.is_text
        self._module = twin(design, self._format, tensor_of(weights, torch.float32))
        return {"type": "built", "warnings": []}

    def hook(self, hook: Message) -> Message:
        self._seed(0)
        self._client_hook = ClientHook(Hook(**hook), self._model)
        return {
            "type": "hooked",
            "files": self._client_hook.hook.files(),
            "personalizes": self._client_hook.personalizes,
            "takes_step": self._client_hook.takes_step,
        }

    def examine(self, trial: Message, survey: Message) -> Message:
        own, module = self._hook, self._module
        # The targets of a built-in source are plain labels, so its test set need not be read.
        test_set = batches_of(self._data.test, survey["batch"]) if survey["table"] is None else ()
        first = next(self._batches(**trial))
        model = Model(own, module, self._device, first, lambda: next(self._batches(**survey)), test_set)
        self._model = model
        if not _is_finite(model.flat()):
            raise Refusal(f"{own}: the initial weights hold NaN or infinity")
        state = hashlib.sha256(bytes_of(model.flat()))
        for _, tensor in model.fixed:
            state.update(bytes_of(tensor))
        is_language_model = declared(module, "is_language_model")
        return {
            "type": "examined",
            "device": self._device_name,
            "digest": state.hexdigest(),
            "tensors": model.infos,
            "constant_bytes": sum(tensor.numel() * tensor.element_size() for _, tensor in model.fixed),
            "metrics": model.objective.metrics,
            "has_ranks": model.objective.has_ranks,
            "is_language_model": self._is_text if is_language_model is None else bool(is_language_model),
            "files": own.files(),
            "warnings": model.objective.warnings,
        }

    def describe(self, with_constants: bool) -> Message:
        """The initial model. It is asked for before any other version is used."""
        constants = self._model.constants() if with_constants else []
        return {"type": "described", "weights": bytes_of(self._model.flat()), "constants": constants}

    def trace(self, example: Message, extent: list[int]) -> Message:
        self._seed(0)
        graph = traced(self._model, next(self._batches(**example)), extent)
        return {"type": "traced", **graph, "version": str(torch.__version__)}

    def unsettle(self, survey: Message) -> Message:
        self._reference = Reference(self._model, next(self._batches(**survey)))
        return {"type": "unsettled", "weights": bytes_of(self._reference.weights)}

    def reference(self, samples: Message) -> Message:
        return {"type": "reference", **self._reference.answer(next(self._batches(**samples)))}

    def model(self, version: int, oldest: int, weights: bytes) -> Message:
        self._versions = {kept: value for kept, value in self._versions.items() if kept >= oldest}
        flat = tensor_of(weights, torch.float32).to(self._device)
        self._model.round_as_held(flat)
        self._versions[version] = flat, self._model.views(flat)
        return {"type": "stored"}

    def train(self, jobs: list[Message]) -> Message:
        outcomes: list[Message | None] = []
        total = self._sum(jobs, outcomes)
        return {"type": "trained", "sum": bytes_of(total), "outcomes": outcomes}

    def score_own(self, version: int, seed: int, samples: Message, state: bytes) -> Message:
        try:
            return self.score(version, seed, samples, lambda: self._client_hook.personalize(state))
        except BaseException as error:
            raise blamed_on(str(self._client_hook.hook), error) from None

    def score(
        self, version: int, seed: int, samples: Message, personalize: Callable[[], None] | None = None
    ) -> Message:
        self._seed(seed)
        scores = self._model.score(self._versions[version][1], next(self._batches(**samples)), personalize)
        losses, ranks, metrics = map(bytes_of, scores)
        return {"type": "evaluated", "losses": losses, "ranks": ranks, "metrics": metrics}

    def probe(self, version: int, seed: int, samples: Message) -> Message:
        self._seed(seed)
        losses = self._model.probe(self._versions[version][1], self._batches(**samples))
        return {"type": "probed", "losses": bytes_of(losses)}

    def count_flops(self, weights: bytes, survey: Message) -> Message:
        self._seed(0)
        flops = self._model.forward_flops(self._views(weights), next(self._batches(**survey)))
        return {"type": "counted", "flops": flops}

    def mean_labels(self, weights: bytes, survey: Message) -> Message:
        """The mean class number of each of the user's clients, in the order in which they were given."""
        self._seed(0)
        form = self._model.label_form(self._views(weights), next(self._batches(**survey)))
        means = []
        for client, samples in zip(self._data.ids, self._data.clients, strict=True):
            try:
                means.append(form.mean(samples))
            except Refusal as refusal:
                raise blamed_on(f"in the data of client {client}", refusal) from None
        return {"type": "averaged", "means": bytes_of(torch.tensor(means, dtype=torch.float32))}

    def _views(self, weights: bytes) -> list[Tensor]:
        return self._model.views(tensor_of(weights, torch.float32).to(self._device))

    def _sum(self, jobs: list[Message], outcomes: list[Message | None]) -> Tensor:
        """Adds the jobs' updates in the protocol's tree, whose left branch is the largest power of two that fits."""
        if len(jobs) > 1:
            middle = 1 << (len(jobs) - 1).bit_length() - 1
            return self._sum(jobs[:middle], outcomes).add_(self._sum(jobs[middle:], outcomes))
        update = self._update(**jobs[0])
        if not (_is_finite(update.weighted) and _is_finite(update.losses)):
            outcomes.append(None)
            return update.weighted.zero_()
        outcomes.append({"losses": bytes_of(update.losses), "update_norm": update.norm} | update.of_hook)
        return update.weighted

    def _update(
        self,
        client: str,
        size: int,
        version: int,
        weight: float,
        rate: float,
        seed: int,
        samples: Message,
        correction: bytes | None = None,
        for_hook: Message | None = None,
    ) -> Update:
        self._seed(seed)
        flat, views = self._versions[version]
        batches = self._batches(**samples)
        of_hook: Message = {}
        try:
            if for_hook is None:
                losses = self._model.train(
                    views, batches, rate, self._stepping, self._views(correction) if correction else None
                )
            else:
                optimizer = self._model.begin(views, rate, self._stepping)
                losses, state, reply = self._client_hook.train(optimizer, batches, client, rate, for_hook)
                of_hook = {"state": state, "reply": reply}
        except BaseException as error:
            advice = "" if isinstance(error, Refusal) else _advice_on_one_sample(size, samples["batch"])
            place = "" if for_hook is None else f"{self._client_hook.hook}: in round {for_hook['round']}, "
            raise blamed_on(f"{place}while training client {client}", error, advice) from None
        update, trained = self._model.flat(), self._model.trained
        norm = subtract_and_measure(update[:trained], flat[:trained])
        return Update(update.mul_(weight), norm, losses, of_hook)

    def _source(self, client: int | None, table: Message | None) -> Samples:
        if table is not None:
            return self._format.table(**table)
        return self._data.test if client is None else self._data.clients[client]

    def _batches(
        self, client: int | None, table: Message | None, rows: bytes, batch: int, views: bytes | None = None
    ) -> Iterator[Batch]:
        batches = map(self._source(client, table).batch, tensor_of(rows, torch.int32).split(batch))
        if views is None:
            return batches
        # The samples of a built-in source are normalised already, which has turned a stored zero into the shift.
        padding = None if table is None else self._format.shift
        each = zip(batches, tensor_of(views, torch.int8).view(-1, 3).split(batch), strict=True)
        return (plain._replace(inputs=viewed(plain.inputs, own, padding)) for plain, own in each)

    def _choose_device(self, gpu: int | None) -> str:
        """Returns what decides how sums round."""
        if gpu is None:
            return f"cpu ({torch.backends.cpu.get_cpu_capability()}, PyTorch {torch.__version__})"
        if not torch.cuda.is_available() or gpu >= torch.cuda.device_count():
            raise Refusal(f"PyTorch {torch.__version__} sees no GPU number {gpu}; give --device cpu")
        self._device = torch.device("cuda", gpu)
        torch.cuda.set_device(self._device)
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.allow_tf32 = False
        return f"cuda ({torch.cuda.get_device_name(gpu)}, PyTorch {torch.__version__})"

    def _seed(self, seed: int) -> None:
        seed_globals(seed)
        # torch.manual_seed is slow, as it visits every kind of device.
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed(seed)
