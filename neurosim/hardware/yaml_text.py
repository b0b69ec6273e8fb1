"""YAML as text with line numbers.

Every scalar stays a string, so `1e-12`, `010` and `off` mean what the schema says and not what YAML 1.1
guesses. Duplicate keys are errors.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from neurosim.common.files import PathLike, read_text
from neurosim.common.messages import Message
from neurosim.errors import InputError

MAX_BYTES = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 16


class YamlEntry(NamedTuple):
    value: "str | list[YamlEntry] | dict[str, YamlEntry]"
    place: str

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: entry.plain() for key, entry in self.value.items()}
        return self.value if isinstance(self.value, str) else [entry.plain() for entry in self.value]


class _PastLimitError(Exception):
    pass


class _Loader(yaml.BaseLoader):
    """It stops at a limit as it reads. An alias counts as all that it stands for."""

    values = characters = depth = 0

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._sizes: dict[yaml.Node | None, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        values, characters, is_alias = self.values, self.characters, self.check_event(yaml.AliasEvent)
        self.depth += 1
        self._count(0, 0)
        node = super().compose_node(parent, index)
        self.depth -= 1
        if is_alias:
            # One that stands within its own anchor has no size yet, and no end.
            self._count(*self._sizes.get(node, (MAX_VALUES + 1, 0)))
        else:
            self._count(1, len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
            self._sizes[node] = self.values - values, self.characters - characters
        return node

    def _count(self, values: int, characters: int) -> None:
        self.values, self.characters = self.values + values, self.characters + characters
        if self.values > MAX_VALUES or self.characters > MAX_BYTES or self.depth > MAX_DEPTH:
            raise _PastLimitError


@lru_cache(maxsize=64)
def _compose(text: str) -> Any:
    """Kept, because parsing a preset takes longer than a small run."""
    return yaml.compose(text, _Loader)


def read_yaml(path: PathLike) -> YamlEntry:
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def parse_yaml(text: str, name: str, with_lines: bool = True) -> YamlEntry:
    """Keys are put in lower case. `name` opens each place and each error."""

    def place(mark: Any) -> str:
        return Message(name, f", line {mark.line + 1}") if with_lines and mark else name

    try:
        # Text copied from a web page has no-break spaces, which YAML would not take for spaces.
        root = _compose(text.replace("\N{NO-BREAK SPACE}", " "))
        return YamlEntry("", name) if root is None else _entry(root, name, place, depth=1)
    except _PastLimitError:
        raise InputError(
            name,
            f": this is past the limit of {MAX_BYTES:,} characters, {MAX_VALUES:,} values or "
            f"{MAX_DEPTH} levels. Check that it is the right file.",
        ) from None
    # An escape such as "\U99999999" raises one of the last two.
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        problem = getattr(error, "problem", None) or "it holds characters that are not text"
        raise InputError(
            place(getattr(error, "problem_mark", None)),
            f": not valid YAML: {problem}. Check the indentation (spaces, no tabs), colons and brackets.",
        ) from None


def _entry(node: yaml.Node, where: str, place: Callable[[Any], str], depth: int) -> YamlEntry:
    if depth > MAX_DEPTH:
        raise _PastLimitError
    if isinstance(node, yaml.ScalarNode):
        return YamlEntry(node.value, where)
    if isinstance(node, yaml.SequenceNode):
        return YamlEntry([_entry(item, where, place, depth + 1) for item in node.value], where)
    entries: dict[str, YamlEntry] = {}
    for key_node, value in node.value:
        here = place(key_node.start_mark)
        if not isinstance(key_node, yaml.ScalarNode):
            raise InputError(here, ": a list or a mapping stands as a key. Check the colons and brackets.")
        if (key := key_node.value.lower()) in entries:
            raise InputError(here, f": '{key}' is given twice (also at {entries[key].place}). Keep one.")
        entries[key] = _entry(value, here, place, depth + 1)
    return YamlEntry(entries, where)
