#!/usr/bin/env python3
"""Print what the compiled CUDA kernels of the presets are like. It needs no GPU, and measures no speed.

It runs one step of each preset on 28 x 28 images at batch 20, with real NVRTC and the tests' stand-in for the driver.
It then reads the machine code of the kernels that the step launched. It needs g++, NVRTC and NVIDIA's disassembler:

    pip install nvidia-cuda-nvrtc nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
    scripts/kernel_figures.py --binary target/release/fedclock
"""

import argparse
import os
import random
import re
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CUDA = ROOT / "learner/src/cuda"
PRESETS = ("mlp", "lenet", "cnn", "resnet20", "mobile", "lstm")
PRODUCTS = ("conv_", "lstm_")
# Each cached file ends in a digest of this length.
SEAL_BYTES = 64
WORKLOAD = """
rounds = 1
data = { source = "fashion-mnist", path = ".", clients = 2 }
round = { participants = 1, overcommit = 1 }
client = { steps = 1, batch_size = 20 }
"""
COLUMNS = (
    "Preset | Kernels | Launches a step | Most registers | Spilled bytes | FMAs in the main loop | Blocks a client"
)


@dataclass
class Kernel:
    registers: int
    # Its stack, which holds whatever did not fit in registers.
    spilled_bytes: int
    # The share of fused multiply-adds among the instructions of its main loop.
    fma_share: float


@dataclass
class Launch:
    kernel: str
    blocks: int


def call(*command: object, variables: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | (variables or {}))
    if done.returncode != 0:
        sys.exit(f"{words[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def build_driver(folder: Path) -> None:
    kernels = re.findall(r'"(kernels/\w+\.cu)"', (CUDA / "source.rs").read_text())
    parts = [CUDA / part for part in ("host/cuda.h", *kernels, "host/runtime.h")] + [ROOT / "tests/cli/fake_driver.cpp"]
    (folder / "driver.cpp").write_text("".join(part.read_text() for part in parts))
    flags = ("-std=c++17", "-O2", "-fno-strict-aliasing", "-shared", "-fPIC", "-U_FORTIFY_SOURCE")
    call("g++", *flags, folder / "driver.cpp", "-o", folder / "libcuda.so.1")


def write_workload(folder: Path) -> None:
    noise = random.Random(0)
    for split, count in [("train", 40), ("t10k", 2)]:
        images = struct.pack(">4I", 0x803, count, 28, 28) + noise.randbytes(count * 784)
        labels = struct.pack(">2I", 0x801, count) + bytes((9 - row) % 10 for row in range(count))
        (folder / f"{split}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(labels)
    (folder / "workload.toml").write_text(WORKLOAD)


def step_of(preset: str, binary: Path, folder: Path, architecture: int) -> list[Launch]:
    """Runs a preset, which leaves its kernels in the folder's cache. Returns the launches of its training step."""
    log = folder / f"{preset}.log"
    variables = {
        "LD_LIBRARY_PATH": os.pathsep.join([str(folder), os.environ.get("LD_LIBRARY_PATH", str(folder))]),
        # fedclock looks for NVRTC among the packages of the first Python on the path.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "XDG_CACHE_HOME": str(folder),
        "FAKE_GPUS": "a",
        "FAKE_ARCHITECTURE": str(architecture),
        "FAKE_LAUNCH_LOG": str(log),
    }
    options = ("--device=cuda", f"--set=model.preset={preset}", f"--out={folder / preset}")
    call(binary, "run", folder / "workload.toml", *options, variables=variables)
    # The check at the start trains too, so the round's training is the last.
    step = log.read_text().rsplit("\nfinish ", 1)[0].rsplit("\nbegin ", 1)[1].splitlines()[1:]
    return [Launch(kernel, int(blocks)) for kernel, blocks in map(str.split, step)]


def fma_share(listing: str) -> float:
    """The main loop is the loop with the most FMAs. A loop is what lies between a backward branch and its target."""
    lines = re.findall(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.*?);", listing, re.MULTILINE)
    code = {int(address, 16): instruction for address, instruction in lines}
    loops = []
    for end, instruction in code.items():
        branch = re.search(r"\bBRA\b.*0x([0-9a-f]+)", instruction)
        if branch and int(branch[1], 16) < end:
            body = [each for address, each in code.items() if int(branch[1], 16) <= address <= end]
            fmas = sum("FFMA" in each for each in body)
            loops.append((fmas, fmas / len(body)))
    return max(loops, default=(0, 0.0))[1]


def read_kernels(cached: Path, cuobjdump: str) -> dict[str, Kernel]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        Path(cubin.name).write_bytes(cached.read_bytes()[:-SEAL_BYTES])
        usage = call(cuobjdump, "--dump-resource-usage", cubin.name)
        sass = call(cuobjdump, "--dump-sass", cubin.name, variables={"NVDISASM_PATH": str(Path(cuobjdump).parent)})
    listings = dict(part.split("\n", 1) for part in sass.split("Function : ")[1:])
    found = re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+)", usage)
    return {name: Kernel(int(registers), int(stack), fma_share(listings[name])) for name, registers, stack in found}


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median_low(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def summary(preset: str, step: list[Launch], kernels: dict[str, Kernel]) -> str:
    used = [kernels[name] for name in {launch.kernel for launch in step}]
    products = [launch for launch in step if launch.kernel.startswith(PRODUCTS)]
    cells = [
        preset,
        len(used),
        len(step),
        max(kernel.registers for kernel in used),
        max(kernel.spilled_bytes for kernel in used),
        spread([kernels[launch.kernel].fma_share for launch in products], ".0%"),
        spread([launch.blocks for launch in products], "d"),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/fedclock")
    parser.add_argument("--architecture", type=int, default=90, help="such as 80 for sm_80")
    parser.add_argument("--each", action="store_true", help="also list each kernel of the step")
    args = parser.parse_args()
    from_pip = [str(Path(packages) / "nvidia/cu13/bin") for packages in sys.path]
    cuobjdump = shutil.which("cuobjdump", path=os.pathsep.join([*from_pip, *os.get_exec_path()]))
    if not cuobjdump:
        sys.exit("cuobjdump was not found; pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm")

    print(f"| {COLUMNS} |\n{'|---' * 7}|", flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build_driver(folder)
        write_workload(folder)
        kernels: dict[str, Kernel] = {}
        read: set[Path] = set()
        for preset in args.presets:
            step = step_of(preset, args.binary.resolve(), folder, args.architecture)
            for cached in set((folder / "fedclock/kernels").iterdir()) - read:
                kernels |= read_kernels(cached, cuobjdump)
                read.add(cached)
            print(summary(preset, step, kernels), flush=True)
            if args.each:
                for kernel, blocks in {launch.kernel: launch.blocks for launch in step}.items():
                    own = kernels[kernel]
                    figures = f"{own.registers:3} registers, {own.spilled_bytes:3} spilled, {own.fma_share:3.0%} FMAs"
                    print(f"    {blocks:4} blocks, {figures}: {kernel}")


if __name__ == "__main__":
    main()
