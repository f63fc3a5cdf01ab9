#!/usr/bin/env python3
"""Regenerate tests/fixtures/pytorch and tests/fixtures/plans, the answers that fedclock's training is checked against.

Each case is a folder with a config, its data and starting weights, and what PyTorch makes of them in float64:
the final weights, and the losses and utilities along the way. Nothing here calls fedclock. The batch order and
the dropout masks follow docs/algorithms.md. A case under plans/ is one block of orders, each with its own steps and
batch size, which the learner's tests give straight to a back end.

    pip install torch numpy safetensors
    scripts/make_fixtures.py
"""

import argparse
import copy
import json
import math
import shutil
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

SEED = 11
CLASSES = 7
BATCHES, DROPOUT = 8, 9
MASK32, MASK64 = 2**32 - 1, 2**64 - 1
Table = dict[str, Any]


def chacha8(purpose: int, client: int, launch: int) -> Iterator[int]:
    """The 64-bit words of one keyed stream."""
    key = struct.unpack("<8I", struct.pack("<4Q", SEED, purpose, client, launch))
    columns = [(i, i + 4, i + 8, i + 12) for i in range(4)]
    diagonals = [(i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4) for i in range(4)]
    for block in range(2**32):
        start = [*struct.unpack("<4I", b"expand 32-byte k"), *key, block, 0, 0, 0]
        x = list(start)
        for a, b, c, d in (columns + diagonals) * 4:
            for total, term, mixed, bits in [(a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)]:
                x[total] = (x[total] + x[term]) & MASK32
                x[mixed] ^= x[total]
                x[mixed] = (x[mixed] << bits | x[mixed] >> 32 - bits) & MASK32
        words = [(old + new) & MASK32 for old, new in zip(start, x, strict=True)]
        yield from struct.unpack("<8Q", struct.pack("<16I", *words))


def batch_order(client: int, launch: int, size: int) -> Iterator[int]:
    words, order = chacha8(BATCHES, client, launch), list(range(size))
    while True:
        for place in range(size):
            other = place + (next(words) * (size - place) >> 64)
            order[place], order[other] = order[other], order[place]
            yield order[place]


def split_mix(key: int, index: int) -> int:
    z = (key + (index + 1) * 0x9E3779B97F4A7C15) & MASK64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK64
    z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK64
    return z ^ z >> 31


def forward(model: nn.Sequential, x: Tensor, step_key: int) -> Tensor:
    """A training pass in which dropout takes fedclock's mask in place of a random one."""
    for index, module in enumerate(model):
        if isinstance(module, nn.Dropout):
            key = split_mix(step_key, index)
            keep = [split_mix(key, i) >> 40 >= int(module.p * 2**24) for i in range(x.numel())]
            x = x * torch.tensor(keep).view(x.shape) / (1 - module.p)
        else:
            x = module(x)
    return x


def module_for(layer: Table, inputs: int) -> nn.Module:
    stride, padding = layer.get("stride"), layer.get("padding", 0)
    match layer["type"]:
        case "linear":
            return nn.Linear(inputs, layer["features"])
        case "conv2d":
            return nn.Conv2d(inputs, layer["channels"], layer["kernel"], stride or 1, padding)
        case "max_pool":
            return nn.MaxPool2d(layer["size"], stride, padding)
        case "avg_pool":
            return nn.AvgPool2d(layer["size"], stride, padding)
        case "dropout":
            return nn.Dropout(layer["p"])
    return {"relu": nn.ReLU, "flatten": nn.Flatten}[layer["type"]]()


@dataclass
class Case:
    shape: tuple[int, ...]
    layers: list[Table]
    # By default one step at rate 1 on one client, so that the model moves by exactly its gradient.
    client: Table = field(default_factory=lambda: {"steps": 1, "batch_size": 5, "learning_rate": 1.0})
    sizes: tuple[int, ...] = (5,)
    rounds: int = 1
    server: Table = field(default_factory=dict)
    normalize: Table | None = None
    # Client 0 is slow: launched in round 1 with the rest, it arrives in round 2, and so on.
    stale: bool = False
    # If there are any, these orders are trained in place of the rounds.
    orders: list[Table] = field(default_factory=list)


def train_client(case: Case, start: nn.Sequential, x: Tensor, y: Tensor, job: tuple[int, int, int]) -> Table:
    client, launch, launch_round = job
    settings, model, size = case.client, copy.deepcopy(start), len(y)
    batch = min(settings["batch_size"], size)
    first_pass = math.ceil(size / batch)
    steps = settings.get("steps") or settings["epochs"] * first_pass
    rate = settings["learning_rate"]
    if decay := settings.get("decay"):
        rate = max(decay["floor"], rate * decay["factor"] ** ((launch_round - 1) // decay["every"]))
    sgd = torch.optim.SGD(
        model.parameters(), rate, momentum=settings.get("momentum", 0), weight_decay=settings.get("weight_decay", 0)
    )
    order, dropout_key = batch_order(client, launch, size), next(chacha8(DROPOUT, client, launch))
    total, squared = 0.0, 0.0
    for step in range(steps):
        rows = [next(order) for _ in range(batch)]
        losses = cross_entropy(forward(model, x[rows], split_mix(dropout_key, step)), y[rows], reduction="none")
        sgd.zero_grad()
        losses.mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), settings.get("clip_norm", math.inf))
        pairs = zip(model.parameters(), start.parameters(), strict=True)
        distance = torch.stack([(new - old.detach()).square().sum() for new, old in pairs]).sum()
        (settings.get("proximal_mu", 0) / 2 * distance).backward()
        sgd.step()
        total += losses.sum().item()
        if step < first_pass:
            share = 0.2 if step else 1.0
            squared += share * (losses.square().mean().item() - squared)
    delta = (flat(model) - flat(start)).detach()
    utility = math.sqrt(squared) * min(size, steps * batch)
    return {"delta": delta, "loss": total, "samples": steps * batch, "utility": utility}


def flat(model: nn.Module) -> Tensor:
    return nn.utils.parameters_to_vector(model.parameters())


def server_step(server: Table, state: dict[str, Tensor], u: Tensor) -> Tensor:
    name = server.get("optimizer", "avg")
    given = server.get(name, {})
    if name == "avg":
        return u * float(given.get("learning_rate", 1.0))
    if name == "momentum":
        state.update(m=given.get("beta1", 0.9) * state.get("m", u * 0) + u)
        return state["m"] * float(given.get("learning_rate", 1.0))
    if name == "yogi-oort" and not state:
        state.update(m=u, v=u * u)
        return u
    defaults = {"yogi-oort": (5e-3, 0.0, 0.999), "adagrad": (0.01, 0.0, 0.0)}.get(name, (0.01, 0.9, 0.99))
    keys = ("learning_rate", "beta1", "beta2")
    rate, beta1, beta2 = (given.get(key, default) for key, default in zip(keys, defaults, strict=True))
    m, v = state.get("m", u * 0), state.get("v", u * 0 + given.get("initial_v", 0.0))
    yogi = v - (1 - beta2) * u * u * torch.sign(v - u * u)
    v = {"adagrad": v + u * u, "adam": beta2 * v + (1 - beta2) * u * u}.get(name, yogi)
    state.update(m=beta1 * m + (1 - beta1) * u, v=v)
    return state["m"] * float(rate) / (state["v"].sqrt() + float(given.get("tau", 1e-3)))


def federate(case: Case, model: nn.Sequential, x: Tensor, y: Tensor, owner: Tensor) -> Table:
    """Train `model` in place. Return each round's loss, and the utilities in the order of participation.csv."""
    state: dict[str, Tensor] = {}
    versions, losses, utilities = [], [], []
    for number in range(1, case.rounds + 1):
        versions.append(copy.deepcopy(model))
        jobs = [(client, number - 1, number) for client in range(case.stale, len(case.sizes))]
        if case.stale and number % 2 == 0:
            jobs.insert(0, (0, number // 2 - 1, number - 1))
        done = [train_client(case, versions[j[2] - 1], x[owner == j[0]], y[owner == j[0]], j) for j in jobs]
        weights = [1 if case.server.get("weighting") == "even" else case.sizes[job[0]] for job in jobs]
        terms = [w * (1 + number - j[2]) ** -0.5 * d["delta"] for w, j, d in zip(weights, jobs, done, strict=True)]
        update = torch.stack(terms).sum(0) / sum(weights)
        nn.utils.vector_to_parameters(flat(model) + server_step(case.server, state, update), model.parameters())
        losses.append(sum(d["loss"] for d in done) / sum(d["samples"] for d in done))
        utilities += [d["utility"] for d in done]
    return {"train_loss": losses, "utility": utilities}


def follow_orders(case: Case, model: nn.Sequential, x: Tensor, y: Tensor, owner: Tensor) -> Table:
    """Add the weighted delta of each order to `model`. Return the orders, and what each of them measured."""
    total, measured = torch.zeros_like(flat(model)), []
    for order in case.orders:
        job = order["job"]
        planned = replace(case, client=case.client | order["work"])
        own = owner == job["client"]
        done = train_client(planned, model, x[own], y[own], (job["client"], job["launch"], job["round"]))
        total += job["weight"] * done["delta"]
        report = {"loss": done["loss"] / done["samples"], "utility": done["utility"]}
        measured.append({"report": report, "update_norm": done["delta"].norm().item()})
    nn.utils.vector_to_parameters(flat(model) + total, model.parameters())
    return {"orders": case.orders, "measured": measured}


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)


def write_case(folder: Path, case: Case) -> None:
    torch.manual_seed(SEED)
    rng = np.random.default_rng(SEED)
    owner = rng.permutation(np.repeat(np.arange(len(case.sizes)), case.sizes))
    count = len(owner)
    shape = (count + 37, *case.shape)
    stored = rng.integers(256, size=shape, dtype=np.uint8) if case.normalize else rng.normal(size=shape).astype("f4")
    labels = rng.integers(CLASSES, size=len(stored))
    x, y = torch.from_numpy(stored).double(), torch.from_numpy(labels)
    if case.normalize:
        mean, std = (torch.tensor(case.normalize[key]).view(-1, 1, 1) for key in ("mean", "std"))
        x = (x / 255 - mean) / std
    model = nn.Sequential()
    for layer in case.layers:
        model.append(module_for(layer, model(x[:1].float()).shape[1]))

    folder.mkdir(parents=True)
    arrays = {"x": stored[:count], "y": labels[:count], "x_test": stored[count:], "y_test": labels[count:]}
    np.savez_compressed(folder / "data.npz", client=owner, **arrays)
    save_file(model.state_dict(), folder / "init.safetensors")
    train = follow_orders if case.orders else federate
    figures = train(case, model.double(), x[:count], y[:count], torch.from_numpy(owner))
    logits = model.eval()(x[count:])
    hits = logits.topk(5).indices == y[count:, None]
    figures |= {"loss": cross_entropy(logits, y[count:]).item()}
    figures |= {f"top_{k}": 100 * hits[:, :k].sum().item() / len(hits) for k in (1, 5)}
    save_file({k: v.float() for k, v in model.state_dict().items()}, folder / "expected.safetensors")
    (folder / "expected.json").write_text(json.dumps(figures) + "\n")

    config: Table = {
        "seed": SEED,
        "rounds": case.rounds,
        "data": {"source": "npz", "path": "data.npz"} | ({"normalize": case.normalize} if case.normalize else {}),
        "model": {"init": "init.safetensors", "layers": case.layers},
        "client": case.client,
        "round": {"participants": len(case.sizes) - case.stale, "overcommit": 2, "late": "wait"},
        "server": case.server,
    }
    if case.stale:
        config["round"] |= {"staleness": 1}
        config["profiles"] = {"capacity": "devices.csv"}
        rows = "".join(f"{client},{10 if client else 9000},5000\n" for client in range(len(case.sizes)))
        (folder / "devices.csv").write_text("client,computation,communication\n" + rows)
    (folder / "config.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in config.items()))


def cases() -> dict[str, Case]:
    """Each case, by its folder."""

    def linear(features: int = CLASSES) -> Table:
        return {"type": "linear", "features": features}

    def conv(channels: int, kernel: int, **options: int) -> Table:
        return {"type": "conv2d", "channels": channels, "kernel": kernel, **options}

    def pool(kind: str, size: int, **options: int) -> Table:
        return {"type": f"{kind}_pool", "size": size, **options}

    relu, flatten, dropout = {"type": "relu"}, {"type": "flatten"}, {"type": "dropout", "p": 0.3}
    head = [flatten, linear()]
    small = [conv(3, 3, padding=1), relu, pool("max", 2), flatten, linear(9), relu, linear()]
    sgd = {"steps": 4, "batch_size": 4, "learning_rate": 0.1}
    every_option = {"epochs": 2, "batch_size": 4, "learning_rate": 0.1, "momentum": 0.8, "weight_decay": 0.05}
    extras = {"proximal_mu": 0.7, "clip_norm": 0.9, "decay": {"factor": 0.5, "every": 1, "floor": 0.04}}
    yogi = {"learning_rate": 0.03, "beta1": 0.5, "beta2": 0.9, "tau": 0.01, "initial_v": 1e-4}

    def rounds(count: int = 3, client: Table = sgd, layers: list[Table] = small, **options: Any) -> Case:
        return Case((2, 5, 4), layers, client, (7, 3, 18, 9, 1), count, **options)

    def order(client: int, launch: int, weight: float, steps: int, batch_size: int) -> Table:
        job = {"client": client, "launch": launch, "round": 1 + launch, "version": 0, "weight": weight}
        return {"job": job, "work": {"steps": steps, "batch_size": batch_size}}

    # The config's batch is 4. These have smaller and larger ones, and both less and more than a pass over the data.
    orders = [
        order(0, 0, weight=0.5, steps=3, batch_size=7),
        order(1, 0, weight=2.0, steps=1, batch_size=1),
        order(2, 0, weight=0.25, steps=4, batch_size=70),
        order(3, 0, weight=1.0, steps=7, batch_size=2),
        order(2, 1, weight=0.125, steps=2, batch_size=33),
    ]

    def planned(client: Table) -> Case:
        return Case((2, 5, 4), small, client, (7, 3, 75, 9), orders=orders)

    plans = {"plain": planned(sgd), "local-options": planned(every_option | extras)}
    runs = {
        "linear": Case((13,), [linear(35), linear()]),
        "relu": Case((17,), [relu, linear(33), relu, relu, linear(9), relu, linear()]),
        "conv2d": Case((3, 9, 7), [conv(5, 3, padding=2, stride=2), conv(19, 2), conv(2, 1), *head]),
        "max-pool": Case((2, 11, 9), [conv(9, 3), relu, pool("max", 2), conv(3, 2), pool("max", 2), relu, *head]),
        "max-pool-overlap": Case((2, 7, 6), [conv(3, 2), pool("max", 3, stride=2, padding=1), *head]),
        "avg-pool": Case((1, 9, 8), [conv(5, 2), pool("avg", 3, stride=2, padding=1), pool("avg", 2), *head]),
        "dropout": Case((2, 5, 4), [conv(3, 2), dropout, flatten, dropout, linear(11), dropout, linear()]),
        "bytes": Case((3, 5, 4), small, normalize={"mean": [0.5, 0.25, 0.75], "std": [0.5, 0.25, 2.0]}),
        "rounds-avg": rounds(),
        "rounds-local-options": rounds(client=every_option | extras, layers=[*small[:4], dropout, *small[4:]]),
        **{f"rounds-{name}": rounds(server={"optimizer": name}) for name in ("momentum", "adagrad", "adam")},
        "rounds-yogi": rounds(server={"optimizer": "yogi"}),
        "rounds-yogi-tuned": rounds(server={"optimizer": "yogi", "yogi": yogi, "weighting": "even"}),
        "rounds-yogi-oort": rounds(server={"optimizer": "yogi-oort"}),
        "rounds-stale": rounds(4, client=sgd | {"decay": extras["decay"]}, stale=True),
    }
    groups = {"pytorch": runs, "plans": plans}
    return {f"{group}/{name}": case for group, members in groups.items() for name, case in members.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent / "tests/fixtures")
    out = parser.parse_args().out
    for name, case in cases().items():
        shutil.rmtree(out / name, ignore_errors=True)
        write_case(out / name, case)


if __name__ == "__main__":
    main()
