"""From a sensor's pixels to a network's input neurons: cropping, down-sampling, polarity and flips."""

from collections import Counter
from dataclasses import dataclass, replace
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
    def stated(cls, events: Events, options: EventOptions) -> "Grid | None":
        """None if neither the options nor the file tell the size of the sensor."""
        sensor = options.sensor or events.sensor
        if not sensor and not options.crop:
            return None
        return cls(_with_polarity(options, events), sensor, options.crop or (0, 0, *(sensor or ())))

    @classmethod
    def fitting(cls, wanted: Shape, events: Events, options: EventOptions) -> "Grid":
        """A sensor that neither the options nor the file give is taken to be as large as the network sees."""
        grid = cls.stated(events, options)
        if grid is None:
            options = _with_polarity(options, events)
            sensor = _sensor_seen(wanted, events, options)
            grid = cls(options, sensor, (0, 0, *sensor), is_guessed=True)
        grid._check(wanted, events)
        return grid

    @property
    def frame_shape(self) -> Shape:
        """Channels, height and width, as the network gets them."""
        channels, height, width = self.shape
        return (channels, width, height) if "transpose" in (self.options.flip or ()) else self.shape

    @property
    def shape(self) -> tuple[int, int, int]:
        """Before any transposition."""
        width, height = (-(-side // (self.options.downsample or 1)) for side in self.crop[2:])
        return 2 if self.options.polarity in (None, "split") else 1, height, width

    def _check(self, wanted: Shape, events: Events) -> None:
        left, top, width, height = self.crop
        if self.sensor and (left + width > self.sensor[0] or top + height > self.sensor[1]):
            raise InputError(f"--crop reaches past its {self.sensor[0]}x{self.sensor[1]} sensor. Make it smaller.")
        found = self.frame_shape
        if same_layout(found, wanted):
            return
        remedy = "Fit them with --crop X,Y,WIDTH,HEIGHT or --downsample N, or correct the size with --sensor."
        if found[0] == 2 and same_layout(found[1:], wanted):
            remedy = "ON and OFF events need two channels; for one, add --polarity merge, on or off."
        elif same_layout((2, *found[1:]), wanted) and not events.has_polarity:
            remedy = "The events have no polarity; to put them all in the ON channel, add --polarity split."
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
            tests["of the other polarity"] = events.is_on == (self.options.polarity == "on")
        kept = np.ones(len(events), bool)
        for reason, passes in tests.items():
            left_out[reason] += int(np.count_nonzero(kept & ~passes))
            kept &= passes
        return kept

    def neurons(self, x: NDArray[Any], y: NDArray[Any], is_on: NDArray[Any]) -> Ints:
        channels, height, width = self.shape
        factor, flips = self.options.downsample or 1, self.options.flip or ()
        x, y = (x - self.crop[0]) // factor, (y - self.crop[1]) // factor
        x, y = width - 1 - x if "x" in flips else x, height - 1 - y if "y" in flips else y
        pixel: Ints = x.astype(np.int64) * height + y if "transpose" in flips else y.astype(np.int64) * width + x
        if channels == 2:
            pixel += (is_on ^ ("p" in flips)).astype(np.int64) * (height * width)
        return pixel


def _with_polarity(options: EventOptions, events: Events) -> EventOptions:
    """Events of one kind make one channel."""
    if options.polarity is None and not events.has_polarity:
        return replace(options, polarity="merge")
    return options


def _sensor_seen(wanted: Shape, events: Events, options: EventOptions) -> Sensor:
    """The sensor whose events would just fill a network's input."""
    factor = options.downsample or 1
    has_one_channel = options.polarity not in (None, "split")
    if not events.has_y and (has_one_channel or len(wanted) > 1):
        return max(wanted[-2:]) * factor, 1
    if len(wanted) < 2:
        raise InputError("it does not tell the size of its sensor. Add --sensor WIDTHxHEIGHT.")
    height, width = wanted[-2:]
    if "transpose" in (options.flip or ()):
        height, width = width, height
    return width * factor, height * factor


def _inside(events: Events, left: int, top: int, width: int, height: int) -> NDArray[np.bool_]:
    return (events.x >= left) & (events.x < left + width) & (events.y >= top) & (events.y < top + height)
