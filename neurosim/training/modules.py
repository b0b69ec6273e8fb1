"""A user's own PyTorch ANN, from its source file and its weights."""

import runpy
import sys

from torch import nn

from neurosim.errors import InputError
from neurosim.files import PathLike, existing_file
from neurosim.training.storage import read_tensors


def load_module(source: str, weights: PathLike | None) -> nn.Module:
    """From FILE.py:NAME, where NAME is a module, or a class or function that makes one. This runs the file."""
    text, _, name = source.rpartition(":")
    file = existing_file(text)
    sys.path.insert(0, str(file.parent))
    try:
        found = runpy.run_path(text)[name]
        module = found if isinstance(found, nn.Module) else found()
    except Exception as error:
        raise InputError(
            f"{source}: making the model fails ({type(error).__name__}: {error}). Name a module, or a class or "
            "function that makes one without arguments."
        ) from error
    finally:
        sys.path.remove(str(file.parent))
    if not isinstance(module, nn.Module) or (isinstance(found, type) and weights is None):
        raise InputError(f"{source}: it gives no trained torch.nn.Module. Check the name, and add --weights FILE.")
    if weights is not None:
        remedy = "Save the model with torch.save(model.state_dict(), FILE)."
        try:
            module.load_state_dict(read_tensors(weights, remedy))
        except (RuntimeError, TypeError, AttributeError) as error:
            raise InputError(f"{weights}: it does not suit {name} ({' '.join(str(error).split())}). {remedy}") from None
    return module
