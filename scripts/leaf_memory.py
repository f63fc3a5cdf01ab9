#!/usr/bin/env python3
"""Generates a LEAF set like FEMNIST, and compares the peak memory of a run on one learner with that on four.

    scripts/leaf_memory.py target/release/fedclock FOLDER --writers 3550 --images 805000

The set takes 5 KiB an image. It stays in FOLDER, with a config `leaf.toml`, and is generated only if it is not there.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from peak_memory import Memory, peak_memory

CLASSES = 62
PIXELS = 28 * 28
WRITERS_IN_FILE = 100
TEST_SHARE = 0.1
# The share of an image's pixels that have ink. This gives the files the size that FEMNIST's have.
INK_SHARE = 0.11
# LEAF writes a pixel as its byte divided by 255, so white paper is 1.0.
PIXEL_TEXTS = np.array([repr(byte / 255) for byte in range(256)], dtype=object)

CONFIG = """\
seed = 1
rounds = 20
data = { source = "leaf", path = ".", shape = [1, 28, 28], normalize = { mean = [0.96], std = [0.16] } }
model.preset = "lenet"
client = { steps = 20, batch_size = 20, learning_rate = 0.05 }
round.participants = 20
"""


def writer_json(count: int, strokes: np.ndarray, rng: np.random.Generator) -> str:
    """An image has ink on half of its class's strokes and on a few other pixels, so a model can learn the classes."""
    labels = rng.integers(CLASSES, size=count)
    has_ink = rng.random((count, PIXELS)) < np.where(strokes[labels], 0.5, INK_SHARE / 2)
    images = np.where(has_ink, rng.integers(255, size=(count, PIXELS)), 255)
    rows = ", ".join(f"[{', '.join(image)}]" for image in PIXEL_TEXTS[images].tolist())
    return f'{{"x": [{rows}], "y": {labels.tolist()}}}'


def write_shard(path: Path, sizes: dict[str, int], strokes: np.ndarray, rng: np.random.Generator) -> None:
    users = ", ".join(f'"{writer}": {writer_json(size, strokes, rng)}' for writer, size in sizes.items())
    lists = f'"users": {json.dumps(list(sizes))}, "num_samples": {list(sizes.values())}'
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{{{lists}, "user_data": {{{users}}}}}')


def generate(folder: Path, writers: int, images: int) -> None:
    rng = np.random.default_rng(1)
    strokes = rng.random((CLASSES, PIXELS)) < INK_SHARE
    # Each writer has an image for either split, and an uneven share of the rest.
    sizes = 2 + rng.multinomial(images - 2 * writers, rng.dirichlet(np.full(writers, 6.0)))
    # As in FEMNIST, the order of the files is not that of the writers' ids.
    numbers = rng.permutation(writers).tolist()
    for shard, start in enumerate(range(0, writers, WRITERS_IN_FILE)):
        whole = {f"f{number:04}": int(sizes[number]) for number in numbers[start : start + WRITERS_IN_FILE]}
        test = {writer: max(1, round(TEST_SHARE * size)) for writer, size in whole.items()}
        train = {writer: size - test[writer] for writer, size in whole.items()}
        write_shard(folder / "train" / f"all_data_{shard}_train.json", train, strokes, rng)
        write_shard(folder / "test" / f"all_data_{shard}_test.json", test, strokes, rng)


def measure(binary: str, config: Path, learners: int) -> dict[str, Memory]:
    """The peaks of a run that starts with an empty cache, and of a second run that finds the data there."""
    peaks = {}
    with tempfile.TemporaryDirectory(dir=config.parent, prefix=".") as scratch:
        environment = {**os.environ, "FEDCLOCK_CACHE": scratch}
        for cache in ("cold", "warm"):
            command = [binary, "run", str(config), "--device=cpu", f"--learners={learners}", f"--out={scratch}/{cache}"]
            peaks[cache] = peak_memory(command, env=environment, stdout=subprocess.DEVNULL)
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", help="the fedclock command")
    parser.add_argument("folder", type=Path, help="where the set is kept")
    parser.add_argument("--writers", type=int, default=3550)
    parser.add_argument("--images", type=int, default=805_000)
    arguments = parser.parse_args()
    if not 0 < 2 * arguments.writers <= arguments.images:
        parser.error("there must be at least one writer, and two images for each")

    config = arguments.folder / f"{arguments.writers}-writers-{arguments.images}-images" / "leaf.toml"
    # The config is written last, so it shows that the set is whole.
    if not config.exists():
        generate(config.parent, arguments.writers, arguments.images)
        config.write_text(CONFIG)

    one = measure(arguments.binary, config, learners=1)
    four = measure(arguments.binary, config, learners=4)
    print("| Cache | 1 learner (MiB) | 4 learners (MiB) | Ratio | Anonymous, 1 learner | Anonymous, 4 learners |")
    print("|---|---|---|---|---|---|")
    for cache in one:
        ratio = four[cache].total_mib / one[cache].total_mib
        totals = f"{one[cache].total_mib:.0f} | {four[cache].total_mib:.0f} | {ratio:.2f}"
        print(f"| {cache} | {totals} | {one[cache].anonymous_mib:.0f} | {four[cache].anonymous_mib:.0f} |")


if __name__ == "__main__":
    main()
