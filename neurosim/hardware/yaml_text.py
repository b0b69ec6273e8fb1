"""YAML as text with line numbers.

Every scalar stays a string, so `1e-12`, `010` and `off` mean what the schema says and not what YAML 1.1
guesses. Duplicate keys are errors.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from neurosim.errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 16


class Entry(NamedTuple):
    value: "str | list[Entry] | dict[str, Entry]"
    place: str

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: entry.plain() for key, entry in self.value.items()}
        return self.value if isinstance(self.value, str) else [entry.plain() for entry in self.value]


@lru_cache(maxsize=64)
def _compose(text: str) -> Any:
    """Kept, because parsing a preset takes longer than a small run."""
    return yaml.compose(text, yaml.BaseLoader)


def parse_yaml(text: str, name: str, with_lines: bool = True) -> Entry:
    """Keys are put in lower case. `name` opens each place and each error."""
    budget = MAX_VALUES
    too_big = f"{name}: this is past the limit of {MAX_CHARACTERS:,} characters, {MAX_VALUES:,} values or "
    too_big += f"{MAX_DEPTH} levels. Check that it is the right file."

    def place(mark: Any) -> str:
        return f"{name}, line {mark.line + 1}" if with_lines and mark else name

    def convert(node: yaml.Node, where: str, depth: int) -> Entry:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > MAX_DEPTH:
            raise InputError(too_big)
        if isinstance(node, yaml.ScalarNode):
            return Entry(node.value, where)
        if isinstance(node, yaml.SequenceNode):
            return Entry([convert(item, where, depth + 1) for item in node.value], where)
        entries: dict[str, Entry] = {}
        for key_node, value in node.value:
            key, here = str(key_node.value).lower(), place(key_node.start_mark)
            if key in entries:
                raise InputError(f"{here}: '{key}' is given twice (also at {entries[key].place}). Keep one.")
            entries[key] = convert(value, here, depth + 1)
        return Entry(entries, where)

    if len(text) > MAX_CHARACTERS:
        raise InputError(too_big)
    try:
        root = _compose(text)
    except RecursionError:
        raise InputError(too_big) from None
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", None) or "it holds characters that are not text"
        raise InputError(
            f"{place(getattr(error, 'problem_mark', None))}: not valid YAML: {problem}. "
            "Check the indentation (spaces, no tabs), colons and brackets."
        ) from None
    return Entry("", name) if root is None else convert(root, name, 0)
