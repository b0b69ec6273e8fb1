"""From a sensor's pixels to a network's input neurons: cropping, down-sampling, polarity and flips."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Ints, Shape
from neurosim.data.dense import same_layout
from neurosim.data.events.records import Events, Sensor
from neurosim.data.options import EventOptions
from neurosim.errors import InputError


@dataclass(frozen=True)
class Grid:
    options: EventOptions
    sensor: tuple[int, ...] | None
    crop: tuple[int, ...]
    is_guessed: bool = False

    @classmethod
    def fitting(cls, wanted: Shape, stated: Sensor | None, options: EventOptions) -> "Grid":
        """A sensor that neither the options nor the file give is taken to be as large as the network sees."""
        sensor = options.sensor or stated
        if is_guessed := not sensor and not options.crop:
            if len(wanted) < 2:
                raise InputError("it does not tell the size of its sensor. Add --sensor WIDTHxHEIGHT.")
            sides = wanted[-2:] if "transpose" in (options.flip or ()) else wanted[:-3:-1]
            sensor = tuple(side * (options.downsample or 1) for side in sides)
        grid = cls(options, sensor, options.crop or (0, 0, *(sensor or ())), is_guessed)
        grid._check(wanted)
        return grid

    @property
    def shape(self) -> tuple[int, int, int]:
        """Before any transposition."""
        width, height = (-(-side // (self.options.downsample or 1)) for side in self.crop[2:])
        return 2 if self.options.polarity in (None, "split") else 1, height, width

    def _check(self, wanted: Shape) -> None:
        left, top, width, height = self.crop
        if self.sensor and (left + width > self.sensor[0] or top + height > self.sensor[1]):
            raise InputError(f"--crop reaches past its {self.sensor[0]}x{self.sensor[1]} sensor. Make it smaller.")
        channels, *sides = self.shape
        found = (channels, *(sides[::-1] if "transpose" in (self.options.flip or ()) else sides))
        if same_layout(found, wanted):
            return
        remedy = "Fit them with --crop X,Y,WIDTH,HEIGHT or --downsample N, or correct the size with --sensor."
        if channels == 2 and same_layout(found[1:], wanted):
            remedy = "ON and OFF events need two channels; for one, add --polarity merge, on or off."
        elif same_layout((2, *found[1:]), wanted):
            remedy = "It has two channels, so leave out --polarity."
        raise InputError(
            f"its events make {list(found)} (channels, height, width), but the network takes {list(wanted)}. {remedy}"
        )

    def keep(self, events: Events, left_out: Counter[str]) -> NDArray[np.bool_]:
        """Which events reach a neuron. The others are added to `left_out`, each under its first reason."""
        tests: dict[str, NDArray[np.bool_]] = {}
        if self.sensor:
            size, inside = f"{self.sensor[0]}x{self.sensor[1]}", _inside(events, 0, 0, *self.sensor)
            if self.is_guessed and not inside.all():
                x, y = events.x[inside.argmin()], events.y[inside.argmin()]
                raise InputError(
                    f"it has an event at ({x}, {y}), outside the {size} pixels that the network sees. Add --sensor "
                    "WIDTHxHEIGHT, and --crop or --downsample as needed."
                )
            tests[f"outside the {size} sensor"] = inside
        if self.options.crop:
            tests["outside the crop"] = _inside(events, *self.crop)
        if self.options.polarity in ("on", "off"):
            tests["of the other polarity"] = events.p == (self.options.polarity == "on")
        kept = np.ones(len(events), bool)
        for reason, passes in tests.items():
            left_out[reason] += int(np.count_nonzero(kept & ~passes))
            kept &= passes
        return kept

    def neurons(self, x: NDArray[Any], y: NDArray[Any], p: NDArray[Any]) -> Ints:
        channels, height, width = self.shape
        factor, flips = self.options.downsample or 1, self.options.flip or ()
        x, y = (x - self.crop[0]) // factor, (y - self.crop[1]) // factor
        x, y = width - 1 - x if "x" in flips else x, height - 1 - y if "y" in flips else y
        pixel: Ints = x.astype(np.int64) * height + y if "transpose" in flips else y.astype(np.int64) * width + x
        if channels == 2:
            pixel += (p ^ ("p" in flips)).astype(np.int64) * (height * width)
        return pixel


def _inside(events: Events, left: int, top: int, width: int, height: int) -> NDArray[np.bool_]:
    return (events.x >= left) & (events.x < left + width) & (events.y >= top) & (events.y < top + height)
