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

# Each is far more than a chip or a sweep needs, and little enough to be refused at once.
MAX_BYTES = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 16


class YamlEntry(NamedTuple):
    """A value, and the place at which its key was written."""

    value: "str | list[YamlEntry] | dict[str, YamlEntry]"
    place: str

    def plain(self) -> Any:
        """Return the value as strings, lists and dicts, without the places."""
        if isinstance(self.value, dict):
            return {key: entry.plain() for key, entry in self.value.items()}
        if isinstance(self.value, list):
            return [entry.plain() for entry in self.value]
        return self.value


def read_yaml(path: PathLike) -> YamlEntry:
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def parse_yaml(text: str, name: str, with_lines: bool = True) -> YamlEntry:
    """Parse a document, and put its keys in lower case. `name` opens each place and each error."""

    def place_of(mark: Any) -> str:
        return Message(name, f", line {mark.line + 1}") if with_lines and mark else name

    try:
        # Text copied from a web page has no-break spaces, which YAML would not take for spaces.
        root = _compose(text.replace("\N{NO-BREAK SPACE}", " "))
        return YamlEntry("", name) if root is None else _entry(root, name, place_of, depth=1)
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
            place_of(getattr(error, "problem_mark", None)),
            f": not valid YAML: {problem}. Check the indentation (spaces, no tabs), colons and brackets.",
        ) from None


def _entry(node: yaml.Node, place: str, place_of: Callable[[Any], str], depth: int) -> YamlEntry:
    # Aliases can nest deeper than the text does.
    if depth > MAX_DEPTH:
        raise _PastLimitError
    if isinstance(node, yaml.ScalarNode):
        return YamlEntry(node.value, place)
    if isinstance(node, yaml.SequenceNode):
        return YamlEntry([_entry(item, place, place_of, depth + 1) for item in node.value], place)
    entries: dict[str, YamlEntry] = {}
    for key_node, value_node in node.value:
        key_place = place_of(key_node.start_mark)
        if not isinstance(key_node, yaml.ScalarNode):
            raise InputError(key_place, ": a list or a mapping stands as a key. Check the colons and brackets.")
        key = key_node.value.lower()
        if key in entries:
            raise InputError(key_place, f": '{key}' is given twice (also at {entries[key].place}). Keep one.")
        entries[key] = _entry(value_node, key_place, place_of, depth + 1)
    return YamlEntry(entries, place)


@lru_cache(maxsize=64)
def _compose(text: str) -> Any:
    """Return the document's tree of nodes. It is kept, because parsing a preset takes longer than a small run."""
    return yaml.compose(text, _LimitedLoader)


class _PastLimitError(Exception):
    pass


class _LimitedLoader(yaml.BaseLoader):
    """A loader that stops at a limit as it reads. An alias counts as all that it stands for."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._n_values = 0
        self._n_characters = 0
        self._depth = 0
        self._size_of_node: dict[yaml.Node | None, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._depth == MAX_DEPTH:
            raise _PastLimitError
        is_alias = self.check_event(yaml.AliasEvent)
        values_before = self._n_values
        characters_before = self._n_characters
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._count(1, len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
            self._size_of_node[node] = self._n_values - values_before, self._n_characters - characters_before
        elif node in self._size_of_node:
            self._count(*self._size_of_node[node])
        else:
            # The alias stands within its own anchor, and so has no end.
            raise _PastLimitError
        return node

    def _count(self, n_values: int, n_characters: int) -> None:
        self._n_values += n_values
        self._n_characters += n_characters
        if self._n_values > MAX_VALUES or self._n_characters > MAX_BYTES:
            raise _PastLimitError
