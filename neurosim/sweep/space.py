"""The varied keys and their values, the points of a sweep, and their division into designs and batches."""

import math
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from neurosim.common.arrays import Indices, Ints
from neurosim.common.messages import Option, with_options
from neurosim.data.options import checked_steps
from neurosim.errors import InputError, errors_at, suggest
from neurosim.hardware import quantities
from neurosim.hardware.chip import Chip
from neurosim.hardware.loader import KEYS
from neurosim.hardware.yaml_text import parse_yaml
from neurosim.mapping.search.goal import MapperGoal

MAX_VALUES = 100_000
OTHER_KEYS = ("network", "hw", "steps", "objective")
_PRICES = ("energy.", "power.", "area.", "sram.energy_per_bit", "sram.leakage_per_bit", "sram.area_per_bit")
_END = r"([0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?) *([^\s\d.:][^\s.:]*)?"
_RANGE = re.compile(rf"{_END} *\.\. *{_END}(?: *: *([0-9]{{1,12}}))?(?: *: *(log|lin|linear))?", re.IGNORECASE)
# A comma within brackets belongs to the value, as in io.input_tile=[0,0],[3,1].
_COMMA = re.compile(r",(?![^\[{]*[\]}])")
_COUNTED = ("", "bit", "bits")


@dataclass(frozen=True)
class Axis:
    key: str
    labels: tuple[str, ...]
    """The values as the table shows them, and as a chip's settings take them."""
    values: tuple[Any, ...]
    """Parsed; networks and chips are as they were given."""
    is_price: bool = False

    @classmethod
    def of(cls, key: str, given: object) -> "Axis":
        """`given` is text as on the command line, or any iterable of values."""
        key = key.strip().lower()
        if key not in KEYS and key not in OTHER_KEYS:
            raise InputError(Option("vary"), f" {key}: unknown key. {suggest(key, [*OTHER_KEYS, *KEYS])}")
        labelled = _named(key, given) if key in ("network", "hw") else _settings(key, given)
        if not labelled:
            raise InputError(Option("vary"), f" {key}: it has no values. Give some, as in core.max_neurons=256,512.")
        # A price that is `unknown`, or comes with a range of its own, makes another design.
        are_numbers = all(isinstance(value, float) and "{" not in label for label, value in labelled.items())
        return cls(key, tuple(labelled), tuple(labelled.values()), key.startswith(_PRICES) and are_numbers)

    def __len__(self) -> int:
        return len(self.labels)


def _items(given: object) -> Iterator[Any]:
    if isinstance(given, str):
        return map(str.strip, _COMMA.split(given))
    return iter(given if isinstance(given, Iterable) and not isinstance(given, Chip) else [given])


def _named(key: str, given: object) -> dict[str, Any]:
    """Networks or chips. A network may come in a pair with its data, and a dict gives them names."""
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    named: dict[str, Any] = {}
    for value in _items(given):
        first = value[0] if isinstance(value, tuple | list) else value
        name = str(first if isinstance(first, str | Path) else first.name)
        if name in named:
            raise InputError(Option("vary"), f" {key}: two are named '{name}'. Keep one, or give them other names.")
        named[name] = value
    return named


def _settings(key: str, given: object) -> dict[str, Any]:
    parse = _parser(key)
    found: dict[str, Any] = {}
    for item in _items(given):
        text = str(list(item) if isinstance(item, tuple) else item)
        with errors_at(Option("vary", {key: text})):
            try:
                found |= {label: parse(label) for label in (_spaced(text, parse) if ".." in text else [text])}
            except ValidationError as error:
                fault = error.errors()[0]
                cause = fault.get("ctx", {}).get("error", fault["msg"].replace("Input should", "it should"))
                raise InputError(f"{cause}. A range is written as FROM..TO:POINTS.") from None
            except ValueError as error:
                raise InputError(f"{error}.") from None
            _check_size(len(found))
    return found


def _check_size(n_values: int) -> None:
    if n_values > MAX_VALUES:
        raise InputError(f"that makes {n_values:,} values, past the limit of {MAX_VALUES:,} for one key. Take fewer.")


def _steps(text: str) -> int:
    if (steps := quantities.parse_count(text)) < 1:
        raise ValueError("a sample has at least 1 step")
    return checked_steps(steps)


@cache
def _parser(key: str) -> Callable[[str], Any]:
    """Checks one value by the schema, apart from the rest of a chip."""
    if key in OTHER_KEYS:
        return _steps if key == "steps" else lambda text: MapperGoal.of(text).objective  # type: ignore[arg-type]
    owner: Any = Chip
    for name in key.split("."):
        field = owner.model_fields[name]
        owner = field.annotation
    adapter: TypeAdapter[Any] = TypeAdapter(Annotated[(owner, *field.metadata)] if field.metadata else owner)

    def parse(text: str) -> Any:
        written = parse_yaml(text, "it", with_lines=False).plain() if text.startswith(tuple("[{'\"")) else text
        return adapter.validate_python(written.get("value", written) if isinstance(written, dict) else written)

    return parse


def _spaced(text: str, parse: Callable[[str], Any]) -> list[str]:
    """The values of a range, in the unit of its first end."""
    if not (found := _RANGE.fullmatch(text)):
        raise ValueError("write a range as FROM..TO:POINTS, as in 1pJ..5pJ:9, and add :log for equal ratios")
    first, unit, last, last_unit, points, scale = (group or "" for group in found.groups())
    unit, last_unit = unit or last_unit, last_unit or unit
    start, end = float(first), float(last)
    parsed, _ = parse(f"{first} {unit}".strip()), parse(f"{last} {last_unit}".strip())
    if unit != last_unit and f"{unit}s" != last_unit:
        end *= _ratio(last_unit, unit)
    is_whole = unit.startswith("cycle") or (isinstance(parsed, int) and unit in _COUNTED)
    numbers = _numbers(start, end, int(points) if points else None, scale.lower() == "log", is_whole)
    return [f"{round(number) if is_whole else format(number, '.9g')} {unit}".strip() for number in numbers]


def _ratio(unit: str, to: str) -> float:
    (one, base), (other, other_base) = quantities.in_base_unit(f"1 {unit}"), quantities.in_base_unit(f"1 {to}")
    if base != other_base:
        raise ValueError("write both ends of the range in the same unit")
    return one / other


def _numbers(start: float, end: float, points: int | None, is_log: bool, is_whole: bool) -> list[float]:
    if end < start or points == 0:
        raise ValueError("this range is empty. Put the lower end first, and ask for at least 2 points")
    if points == 1 and start != end:
        raise ValueError("a range holds both its ends, so ask for at least 2 points")
    if is_log and start == 0:
        raise ValueError("a log range cannot start at 0")
    if points is None and is_log:
        return [start * 2**i for i in range(math.floor(math.log2(end / start) + 1e-9) + 1)]
    if points is None and not is_whole:
        raise ValueError("say how many points the range has, as in 1pJ..5pJ:9")
    _check_size(points := points or int(end - start) + 1)
    return [float(number) for number in (np.geomspace if is_log else np.linspace)(start, end, points)]


MAX_POINTS = 1_000_000
BLOCK_POINTS = 4096
# These only order the work, so that designs which may share spikes, or a mapping, meet. No row depends on them.
_CHANGES_SPIKES = ("network", "steps", "hw", "bits.", "neuron.", "io.max_")
_KEEPS_MAPPING = ("noc.buffer_packets",)


class PointBlock(NamedTuple):
    """Consecutive points that differ only in prices."""

    first: int
    points: Indices
    """[point, axis]: the number of each value."""


@dataclass(frozen=True, eq=False)
class Space:
    axes: tuple[Axis, ...]
    points: Indices
    """[point, axis], in the table's order: by the keys as they were given, but with prices changing fastest."""

    @classmethod
    def of(cls, axes: tuple[Axis, ...], n_points: int | None, seed: int) -> "Space":
        """The full grid, or `n_points` of it."""
        if not axes:
            raise InputError(with_options("a sweep needs something to vary, as in {vary:core.max_neurons=256,512}."))
        if len({axis.key for axis in axes}) < len(axes):
            raise InputError(with_options("{vary} names a key twice. Keep one."))
        if n_points is not None and not 1 <= n_points <= MAX_POINTS:
            raise InputError(Option("points"), f" is {n_points:,}, but must be from 1 to {MAX_POINTS:,}.")
        order = np.argsort([axis.is_price for axis in axes], kind="stable")
        sizes = [len(axes[i]) for i in order]
        if n_points is not None and n_points < math.prod(sizes):
            points = _sample(sizes, n_points, seed)
        elif math.prod(sizes) <= MAX_POINTS:
            points = np.indices(sizes, np.uint32).reshape(len(sizes), -1).T
        else:
            raise InputError(
                f"the grid has {math.prod(sizes):,} points, past the limit of {MAX_POINTS:,}. ",
                with_options("Vary less, or take a sample of it with {points}."),
            )
        return cls(axes, points[:, np.argsort(order)])

    @property
    def is_sample(self) -> bool:
        return len(self.points) < math.prod(map(len, self.axes))

    @cached_property
    def starts(self) -> Ints:
        """Where each block begins, and then the number of points. The blocks of one design are equally long."""
        designs = self.points[:, [not axis.is_price for axis in self.axes]]
        edges = [0, *(np.flatnonzero((designs[1:] != designs[:-1]).any(axis=1)) + 1), len(designs)]
        starts = []
        for first, stop in pairwise(edges):
            n_blocks = -(-(stop - first) // BLOCK_POINTS)
            starts += [first + (stop - first) * i // n_blocks for i in range(n_blocks)]
        return np.array([*starts, len(designs)], np.int64)

    def block(self, first: int) -> PointBlock:
        return PointBlock(first, self.points[self.span(first)])

    def span(self, first: int) -> slice:
        """The points of the block that begins at `first`."""
        return slice(first, int(self.starts[np.searchsorted(self.starts, first) + 1]))

    def describe(self, point: int) -> str:
        values = zip(self.axes, self.points[point], strict=True)
        return ", ".join(f"{axis.key}={axis.labels[number]}" for axis, number in values)

    def blocks_of(self, points: Ints) -> Ints:
        """The first points of the blocks that hold these."""
        return np.unique(self.starts[np.searchsorted(self.starts, points, side="right") - 1])

    def batches(self, firsts: Ints, size: int) -> Iterator[list[PointBlock]]:
        """The blocks that begin at `firsts`, up to `size` at a time, each batch likely to share its spikes."""
        ranks = [
            2 if axis.is_price else -1 if axis.key.startswith(_CHANGES_SPIKES) else axis.key in _KEEPS_MAPPING
            for axis in self.axes
        ]
        firsts = firsts[np.lexsort(self.points[firsts].T[np.argsort(ranks, kind="stable")[::-1]])]
        spikes = np.flatnonzero(np.less(ranks, 0))
        for _, alike in groupby(firsts.tolist(), lambda first: self.points[first, spikes].tolist()):
            yield from _filled(map(self.block, alike), size)


def _filled(blocks: Iterator[PointBlock], size: int) -> Iterator[list[PointBlock]]:
    batch: list[PointBlock] = []
    for block in blocks:
        batch.append(block)
        if len(batch) == size or sum(len(own.points) for own in batch) >= BLOCK_POINTS:
            yield batch
            batch = []
    if batch:
        yield batch


def _sample(sizes: Sequence[int], n_points: int, seed: int) -> Indices:
    """Floyd's sampling without repeats, in Python's integers, as a grid may have over 2^64 points."""
    generator, total, chosen = random.Random(seed), math.prod(sizes), set[int]()
    for stop in range(total - n_points, total):
        drawn = generator.randrange(stop + 1)
        chosen.add(stop if drawn in chosen else drawn)
    numbers, points = np.array(sorted(chosen), object), np.zeros((n_points, len(sizes)), np.uint32)
    for axis, size in reversed(list(enumerate(sizes))):
        numbers, points[:, axis] = numbers // size, numbers % size
    return points
