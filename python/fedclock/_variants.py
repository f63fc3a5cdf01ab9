"""The labels of a comparison's variants, such as `sampler.policy=oort, rounds=20`, and the settings in them."""

import re
import sys
from collections.abc import Iterator
from typing import Any

# The file in which a run stores an object of a notebook, as it stands before the object's name in a label.
STORED_FILE = re.compile(r"""(?<=[="])attached/\w+_[0-9a-f]{12}\.py:""")


def readable(text: str) -> str:
    """The text with each stored object called by its name alone."""
    return STORED_FILE.sub("", text)


def varied_settings(label: str) -> dict[str, object]:
    """Each key of a label with its value, in a form that pandas can group by."""
    settings = {}
    for part in _split(label):
        key, equals, text = part.partition("=")
        if equals:
            settings[key.strip()] = _value_of(text)
    return settings


def parse_toml(text: str) -> dict[str, Any]:
    """The table that `text` spells. It is empty if the text is not TOML."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return {}


def parse_toml_value(text: str) -> Any:
    """The value that `text` spells in TOML, or None if it spells none. The command takes such text as a string."""
    return parse_toml(f"value = {text}").get("value")


def _split(label: str) -> Iterator[str]:
    """Splits at the commas that are outside brackets and quotes, as `--vary` does."""
    start = 0
    depth = 0
    for token in re.finditer(r"""  "[^"]*" | '[^']*' | [][{},]  """, label, re.VERBOSE):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        elif token[0] == "," and depth == 0:
            yield label[start : token.start()]
            start = token.end()
    yield label[start:]


def _value_of(text: str) -> object:
    """A number, boolean or string as itself, and an array of those as a tuple. Anything else stays text."""
    value = parse_toml_value(text)
    scalar = bool | int | float | str
    if isinstance(value, scalar):
        return value
    if isinstance(value, list) and all(isinstance(item, scalar) for item in value):
        return tuple(value)
    return text
