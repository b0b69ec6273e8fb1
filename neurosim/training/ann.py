"""A trained ANN, and its file."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from neurosim.data.inputs import Dataset
from neurosim.errors import InputError, at
from neurosim.files import PathLike
from neurosim.network.nir_file import DATA_OPTIONS_VERSION, current_data_options
from neurosim.training.chain import Chain
from neurosim.training.codings import FOR_ANN
from neurosim.training.examples import Splits, dense_batches
from neurosim.training.following import follow
from neurosim.training.storage import restore, store
from neurosim.training.structure import Structure

_REMEDY = "Give a file from 'neurosim train --model ann'; or for a model of your own, FILE.py:NAME and --weights."


@dataclass(frozen=True, eq=False)
class Ann:
    """Its input is intensities from 0 to 1 where the data is 8-bit pixels, and else the values as they are."""

    chain: Chain
    data_options: dict[str, Any]
    """The options of `load_data` that it was trained with; none are known for a user's own model."""

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        chain = self.chain
        content = {"structure": chain.structure.model_dump_json(), "weights": chain.weights, "biases": chain.biases}
        remembered = {"data_options": self.data_options, "data_options_version": DATA_OPTIONS_VERSION}
        return store(Path(path), "ANN", content | remembered, overwrite)

    @torch.no_grad()
    def accuracy(self, data: Dataset) -> float:
        shapes = self.chain.structure.shapes
        batches = dense_batches(data, shapes[0], max(map(math.prod, shapes)))
        classes = torch.cat([self.chain.scores(batch[:, 0]).argmax(1) for batch in batches])
        return float((classes.numpy() == data.labels).mean())


AnnLike = Ann | nn.Module | PathLike


def load_ann(path: PathLike) -> Ann:
    saved = restore(path, "ANN", _REMEDY)
    try:
        chain = Chain(Structure.model_validate_json(saved["structure"]), saved["weights"], saved["biases"])
        if [weight.shape for weight in chain.weights] == chain.structure.weight_shapes:
            options = saved["data_options"]
            kind = "events" if options.get("encoding") in FOR_ANN["events"] else "frames"
            return Ann(chain, current_data_options(options, kind, saved.get("data_options_version", 1)))
    except (KeyError, ValueError, TypeError, AttributeError):
        pass
    raise InputError(f"{path}: it is damaged. Train it again.")


def opened(ann: AnnLike) -> Ann | nn.Module:
    return load_ann(ann) if isinstance(ann, str | os.PathLike) else ann


def fitted_to(splits: Splits, ann: Ann | nn.Module) -> Ann:
    """A module is followed on random frames of the data's shape."""
    if not isinstance(ann, Ann):
        with at(type(ann).__name__):
            ann = Ann(follow(ann, splits.shape), {})
    wanted = ann.chain.structure.input_shape
    if wanted != splits.shape:
        raise InputError(
            f"the ANN takes {list(wanted)}, but a sample is {list(splits.shape)}. Check that the two belong together."
        )
    return ann
