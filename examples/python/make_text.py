"""Writes Python's own help pages in the format of LEAF's Shakespeare data, with one client for each topic."""

import argparse
import json
import re
from pathlib import Path
from pydoc_data.topics import topics

# A sample is this many characters, and its label is the next one.
LINE = 80
OUTSIDE_ALPHABET = r"""[^A-Za-z0-9!"'(),.:;?]+"""


def write(file: Path, texts: dict[str, str]) -> None:
    samples = {
        user: {"x": [text[start : start + LINE] for start in range(len(text) - LINE)], "y": list(text[LINE:])}
        for user, text in texts.items()
    }
    counts = [len(own["y"]) for own in samples.values()]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"users": list(samples), "num_samples": counts, "user_data": samples}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent / "text")
    folder = parser.parse_args().folder
    texts = {topic: re.sub(OUTSIDE_ALPHABET, " ", page) for topic, page in topics.items()}
    texts = {topic: text[:2000] for topic, text in texts.items() if len(text) > 1000}
    # The end of each page is held out.
    write(folder / "train/help.json", {topic: text[: -LINE - 50] for topic, text in texts.items()})
    write(folder / "test/help.json", {topic: text[-LINE - 50 :] for topic, text in texts.items()})
    print(f"Wrote {len(texts)} clients to {folder}")


if __name__ == "__main__":
    main()
