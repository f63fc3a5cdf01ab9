#!/usr/bin/env python3
"""Regenerate tests/fixtures/methods, the answers that local algorithms, stages and rules are checked against.

All cases share one data set and one set of starting weights. Each has a config, and what PyTorch and numpy make of it
in float64: the final weights, and the loss of each round and of the last evaluation. Nothing here calls fedclock. The
rules and the random draws follow docs/methods.md and docs/algorithms.md.

    pip install torch numpy safetensors
    scripts/make_method_fixtures.py
"""

import copy
import json
import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from make_fixtures import CLASSES, MASK32, SEED, Table, batch_order, chacha8, flat, module_for, toml
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

Vector: TypeAlias = NDArray[np.float64]

FOLDER = Path(__file__).parent.parent / "tests/fixtures/methods"
ATTACKERS, COMPRESSION = 18, 20
ROUNDS = 4
SIZES = (7, 3, 18, 9, 5, 12)
SHAPE = (2, 5, 4)
LAYERS: list[Table] = [
    {"type": "conv2d", "channels": 3, "kernel": 3, "padding": 1},
    {"type": "relu"},
    {"type": "max_pool", "size": 2},
    {"type": "flatten"},
    {"type": "linear", "features": 9},
    {"type": "relu"},
    {"type": "linear", "features": CLASSES},
]
STEPS: Table = {"steps": 4, "batch_size": 4, "learning_rate": 0.1}
EPOCHS: Table = {"epochs": 2, "batch_size": 4, "learning_rate": 0.05, "momentum": 0.5}
ADAM: Table = STEPS | {"learning_rate": 0.01, "weight_decay": 0.1}
SCAFFOLD: Table = EPOCHS | {"algorithm": "scaffold"}
THIRD_FLIP: Table = {"kind": "sign-flip", "share": 0.34, "scale": 2.0}
# With this, client 0 is slow: it is launched in round 1 with the rest, arrives in round 2, and so on.
STALE: Table = {"participants": len(SIZES) - 1, "staleness": 1}

CASES: dict[str, Table] = {
    "adam": {"client": ADAM | {"optimizer": "adam", "proximal_mu": 0.3, "clip_norm": 0.9}},
    "adamw": {"client": ADAM | {"optimizer": "adamw"}},
    "scaffold": {"client": STEPS | {"algorithm": "scaffold"}},
    "scaffold-stale": {"client": SCAFFOLD, "round": STALE},
    "local": {"client": STEPS | {"local": ["6.*", "0.bias"]}},
    "top-k": {"compression": {"upload": "top-k", "keep": 0.2}},
    "top-k-feedback": {"compression": {"upload": "top-k", "keep": 0.1, "error_feedback": True}},
    "random-k": {"compression": {"upload": "random-k", "keep": 0.5}},
    "random-k-feedback": {"compression": {"upload": "random-k", "keep": 0.3, "error_feedback": True}},
    "quantize": {"compression": {"upload": "quantize", "bits": 2, "error_feedback": True}},
    "clip": {"privacy": {"clip": 0.25}},
    "sign-flip": {"attack": THIRD_FLIP},
    "alie": {"attack": {"kind": "alie", "share": 0.34, "scale": 1.5}},
    "fednova": {"client": EPOCHS, "server": {"aggregate": "fednova"}, "round": STALE},
    "median": {"server": {"aggregate": "median"}, "round": STALE},
    "trimmed-mean": {"server": {"aggregate": "trimmed-mean", "trimmed-mean": {"share": 0.2}}, "attack": THIRD_FLIP},
    "krum": {"server": {"aggregate": "krum", "krum": {"attackers": 1, "keep": 2}}, "round": STALE},
    "geometric-median": {"server": {"aggregate": "geometric-median"}, "round": STALE},
    "everything": {
        "client": SCAFFOLD | {"local": ["4.weight"]},
        "attack": THIRD_FLIP,
        "compression": {"upload": "top-k", "keep": 0.6, "error_feedback": True},
        "privacy": {"clip": 0.3},
        "server": {"aggregate": "trimmed-mean", "trimmed-mean": {"share": 0.2}},
        "round": STALE,
    },
}


@dataclass
class Data:
    x: Tensor
    y: Tensor
    owner: Tensor

    def of(self, client: int) -> tuple[Tensor, Tensor]:
        return self.x[self.owner == client], self.y[self.owner == client]


@dataclass
class Update:
    client: int
    delta: Vector
    discount: float
    steps: int
    losses: list[float]


def choose(words: Iterator[int], count: int, among: int) -> list[int]:
    """The first `count` places of a Fisher–Yates shuffle."""
    order = list(range(among))
    for place in range(count):
        other = place + (next(words) * (among - place) >> 64)
        order[place], order[other] = order[other], order[place]
    return order[:count]


def uniform(words: Iterator[int]) -> Iterator[float]:
    for word in words:
        yield ((word & MASK32) >> 8) / 2**24
        yield (word >> 40) / 2**24


def compress(settings: Table, delta: Vector, tensor_sizes: list[int], words: Iterator[int]) -> Vector:
    sent = np.zeros_like(delta)
    if settings["upload"] == "quantize":
        draws = uniform(words)
        for places in np.split(np.arange(len(delta)), np.cumsum(tensor_sizes)[:-1]):
            levels = np.linspace(delta[places].min(), delta[places].max(), 2 ** settings["bits"])
            positions = np.interp(delta[places], levels, range(len(levels)))
            sent[places] = [levels[math.floor(position + next(draws))] for position in positions]
        return sent
    count = math.ceil(settings["keep"] * len(delta))
    is_random = settings["upload"] == "random-k"
    kept = choose(words, count, len(delta)) if is_random else np.argsort(-abs(delta), kind="stable")[:count].tolist()
    sent[kept] = delta[kept]
    return sent * len(delta) / count if is_random and not settings.get("error_feedback") else sent


def geometric_median(points: Vector) -> Vector:
    """By a general minimiser, so that it shares nothing with Weiszfeld's iterations."""
    point = torch.tensor(points.mean(0), requires_grad=True)
    minimiser = torch.optim.LBFGS(
        [point], max_iter=500, tolerance_grad=1e-12, tolerance_change=0, line_search_fn="strong_wolfe"
    )

    def distances() -> float:
        total = (torch.tensor(points) - point).square().sum(1).sqrt().sum()
        (point.grad,) = torch.autograd.grad(total, point)
        return total.item()

    minimiser.step(distances)
    return point.detach().numpy()


def aggregate(case: Table, updates: list[Update]) -> Vector:
    server = case.get("server", {})
    deltas = np.array([update.discount * update.delta for update in updates])
    shares = np.array([SIZES[update.client] for update in updates], float)
    shares /= shares.sum()
    result: Vector
    match server.get("aggregate", "mean"):
        case "mean":
            result = deltas.mean(0) if "privacy" in case else shares @ deltas
        case "fednova":
            # Each step's gradient goes on acting, through the velocity, in all the steps that follow.
            rho = case["client"]["momentum"]
            effective = np.array([sum(rho**k for step in range(u.steps) for k in range(step + 1)) for u in updates])
            result = (shares @ effective) * (shares / effective) @ deltas
        case "median":
            result = np.median(deltas, axis=0)
        case "trimmed-mean":
            cut = math.floor(server["trimmed-mean"]["share"] * len(deltas))
            result = np.sort(deltas, axis=0)[cut : len(deltas) - cut].mean(0)
        case "krum":
            distances = np.sort(((deltas[:, None] - deltas[None]) ** 2).sum(2), axis=1)
            nearest = len(deltas) - server["krum"]["attackers"] - 2
            scores = distances[:, 1 : 1 + nearest].sum(1)
            result = deltas[np.argsort(scores)[: server["krum"]["keep"]]].mean(0)
        case _:
            result = geometric_median(deltas)
    return result


class Federation:
    """One case, from its first round to its last evaluation. Vectors are as long as the whole model."""

    def __init__(self, case: Table, model: nn.Sequential, train: Data) -> None:
        self.case = case
        self.settings = case["client"]
        self.model = model
        self.train = train
        patterns = self.settings.get("local", [])
        tensors = [
            (any(fnmatch(name, p) for p in patterns), tensor.numel()) for name, tensor in model.named_parameters()
        ]
        self.is_shared = np.concatenate([np.full(size, not is_local) for is_local, size in tensors])
        self.shared_sizes = [size for is_local, size in tensors if not is_local]
        self.weights = flat(model).detach().numpy()
        self.control = np.zeros_like(self.weights)
        self.own_weights = [self.weights.copy() for _ in SIZES]
        self.own_controls = [np.zeros_like(self.weights) for _ in SIZES]
        self.unsent = [np.zeros(self.is_shared.sum()) for _ in SIZES]
        share = case.get("attack", {}).get("share", 0)
        self.attackers = choose(chacha8(ATTACKERS, 0, 0), round(share * len(SIZES)), len(SIZES))

    def model_with(self, weights: Vector) -> nn.Sequential:
        model = copy.deepcopy(self.model)
        nn.utils.vector_to_parameters(torch.tensor(weights), model.parameters())
        return model

    def optimizer_for(self, model: nn.Module) -> torch.optim.Optimizer:
        options = {"lr": self.settings["learning_rate"], "weight_decay": self.settings.get("weight_decay", 0)}
        if name := self.settings.get("optimizer"):
            return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name](model.parameters(), **options)
        return torch.optim.SGD(model.parameters(), momentum=self.settings.get("momentum", 0), **options)

    def launch(self, client: int, number: int, weights: Vector, control: Vector, discount: float) -> Update:
        """Trains a client from the `weights` and the `control` that the server had when it launched it."""
        settings = self.settings
        x, y = self.train.of(client)
        start = np.where(self.is_shared, weights, self.own_weights[client])
        model = self.model_with(start)
        optimizer = self.optimizer_for(model)
        batch = min(settings["batch_size"], len(y))
        steps = settings.get("steps") or settings["epochs"] * math.ceil(len(y) / batch)
        order = batch_order(client, number, len(y))
        correction = torch.tensor(settings["learning_rate"] * (control - self.own_controls[client]))
        losses = []
        for _ in range(steps):
            rows = [next(order) for _ in range(batch)]
            each = cross_entropy(model(x[rows]), y[rows], reduction="none")
            losses += each.tolist()
            optimizer.zero_grad()
            each.mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), settings.get("clip_norm", math.inf))
            (settings.get("proximal_mu", 0) / 2 * (flat(model) - torch.tensor(start)).square().sum()).backward()
            optimizer.step()
            nn.utils.vector_to_parameters(flat(model).detach() - correction, model.parameters())

        self.own_weights[client] = flat(model).detach().numpy()
        delta = (self.own_weights[client] - start) * self.is_shared
        if settings.get("algorithm") == "scaffold":
            change = -control - delta / (steps * settings["learning_rate"])
            self.own_controls[client] += change
            self.control = self.control + change / len(SIZES)
        return Update(client, self.send(client, number, delta[self.is_shared]), discount, steps, losses)

    def send(self, client: int, number: int, delta: Vector) -> Vector:
        if client in self.attackers and self.case["attack"]["kind"] == "sign-flip":
            delta = -self.case["attack"]["scale"] * delta
        if compression := self.case.get("compression"):
            whole = delta + self.unsent[client]
            delta = compress(compression, whole, self.shared_sizes, chacha8(COMPRESSION, client, number))
            if compression.get("error_feedback"):
                self.unsent[client] = whole - delta
        clip = self.case.get("privacy", {}).get("clip", math.inf)
        return delta * min(1.0, clip / float(np.linalg.norm(delta)))

    def run(self) -> list[float]:
        """Returns each round's training loss."""
        is_stale = "round" in self.case
        before = (self.weights, self.control)
        losses = []
        for number in range(1, ROUNDS + 1):
            now = (self.weights, self.control)
            updates = [self.launch(client, number - 1, *now, 1.0) for client in range(is_stale, len(SIZES))]
            if is_stale and number % 2 == 0:
                updates.append(self.launch(0, number // 2 - 1, *before, 2**-0.5))
            if self.case.get("attack", {}).get("kind") == "alie":
                honest = np.array([update.delta for update in updates if update.client not in self.attackers])
                for update in (update for update in updates if update.client in self.attackers):
                    update.delta = honest.mean(0) - self.case["attack"]["scale"] * honest.std(0)
            before = now
            self.weights = self.weights.copy()
            self.weights[self.is_shared] += aggregate(self.case, updates)
            losses.append(float(np.mean([loss for update in updates for loss in update.losses])))
        return losses

    def test_loss(self, test: Data) -> float:
        """Each test sample is scored by the model as its client has it."""
        total = 0.0
        for client, own in enumerate(self.own_weights):
            x, y = test.of(client)
            total += cross_entropy(
                self.model_with(np.where(self.is_shared, self.weights, own))(x), y, reduction="sum"
            ).item()
        return total / len(test.y)


def write_config(name: str, case: Table) -> None:
    config: Table = {
        "seed": SEED,
        "rounds": ROUNDS,
        "data": {"source": "npz", "path": "data.npz"},
        "model": {"init": "init.safetensors", "layers": LAYERS},
        **case,
        "round": {"participants": len(SIZES), "overcommit": 2, "late": "wait"} | case.get("round", {}),
    }
    if "round" in case:
        config["profiles"] = {"capacity": "devices.csv"}
    (FOLDER / f"{name}.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in config.items()))


def main() -> None:
    torch.manual_seed(SEED)
    rng = np.random.default_rng(SEED)
    arrays: Table = {}
    for suffix, counts in [("", SIZES), ("_test", SIZES[::-1])]:
        arrays[f"client{suffix}"] = rng.permutation(np.repeat(np.arange(len(SIZES)), counts))
        arrays[f"x{suffix}"] = rng.normal(size=(sum(counts), *SHAPE)).astype("f4")
        arrays[f"y{suffix}"] = rng.integers(CLASSES, size=sum(counts))
    train, test = (
        Data(
            torch.tensor(arrays[f"x{end}"]).double(),
            torch.tensor(arrays[f"y{end}"]),
            torch.tensor(arrays[f"client{end}"]),
        )
        for end in ("", "_test")
    )
    model = nn.Sequential()
    for layer in LAYERS:
        model.append(module_for(layer, model(torch.zeros(1, *SHAPE)).shape[1]))

    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    np.savez_compressed(FOLDER / "data.npz", **arrays)
    save_file(model.state_dict(), FOLDER / "init.safetensors")
    rows = "".join(f"{client},{10 if client else 9000},5000\n" for client in range(len(SIZES)))
    (FOLDER / "devices.csv").write_text("client,computation,communication\n" + rows)
    figures = {}
    for name, own_settings in CASES.items():
        case = {"client": STEPS} | own_settings
        write_config(name, case)
        federation = Federation(case, model.double(), train)
        figures[name] = {"train_loss": federation.run(), "loss": federation.test_loss(test)}
        final = federation.model_with(federation.weights).float().state_dict()
        save_file({key: tensor.clone() for key, tensor in final.items()}, FOLDER / f"{name}.safetensors")
    (FOLDER / "expected.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
