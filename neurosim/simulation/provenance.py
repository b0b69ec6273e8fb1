"""What tells whether two runs had the same inputs and the same software."""

import hashlib
import os
import platform
from pathlib import Path

import numba
import numpy as np
import scipy

from neurosim.data.inputs import Inputs
from neurosim.deploy.mapping import Mapping
from neurosim.digests import digest
from neurosim.engine.activity import Activity
from neurosim.network.model import Network

MOST_HASHED_BYTES = 2**28
"""A larger file may take longer to hash than its first samples take to run."""
VERSIONS = {"python": platform.python_version(), "numpy": np.__version__}
VERSIONS |= {"scipy": scipy.__version__, "numba": numba.__version__}


def file_hashes(*sources: object) -> dict[str, str]:
    """As `sha256sum` gives them, for those that name a file."""
    hashes = {}
    for path in (Path(source) for source in sources if isinstance(source, str | os.PathLike)):
        if path.is_file() and path.stat().st_size <= MOST_HASHED_BYTES:
            with path.open("rb") as file:
                hashes[f"file {path}"] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def content_hashes(network: Network, inputs: Inputs, activity: Activity, mapping: Mapping) -> dict[str, str]:
    """These need no file. The input is known by each input neuron's number of events, and the labels."""
    deployed = activity.pipeline.network
    contents = {
        "network as read": [network.populations, network.projections],
        "input counts": [activity.events[: deployed.starts[len(deployed.inputs)]], inputs.data.labels],
        "mapping": [mapping.places, mapping.layers],
    }
    return {name: digest(content) for name, content in contents.items()}
