"""Times a run with and without its dashboard open, in turns, and prints the ratio of the wall times.

It needs playwright, and chromium on PATH. The arguments after the program are those of `fedclock run`:

    python3 scripts/time_dashboard.py target/release/fedclock configs/quickstart.toml --set rounds=1500
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def wall_s(command: list[str], browser: Browser, watched: bool) -> float:
    with tempfile.TemporaryDirectory() as out, browser.new_page(viewport={"width": 1400, "height": 900}) as page:
        command = [*command, "--out", out, *(["--web"] if watched else [])]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
            for line in run.stderr or []:
                if address := re.search(r"http://127\.0\.0\.1:\d+/", line):
                    page.goto(address.group())
        if run.returncode or (watched and not page.locator("figure").count()):
            raise SystemExit(f"the run failed, or was too short to be drawn: {' '.join(command)}")
        return float(json.loads(Path(out, "manifest.json").read_bytes())["wall_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    command, ratios = [options.program, "run", *options.arguments], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for pair in range(options.pairs):
            times = {watched: wall_s(command, browser, watched) for watched in [pair % 2 == 1, pair % 2 == 0]}
            ratios.append(times[True] / times[False])
            print(f"alone {times[False]:.2f} s, watched {times[True]:.2f} s", flush=True)
    print(f"watched / alone: median {statistics.median(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")


if __name__ == "__main__":
    main()
