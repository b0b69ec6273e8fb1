"""A chip as a YAML file that stands alone."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from neurosim.files import PathLike, write_whole
from neurosim.hardware.loading import load_hardware
from neurosim.hardware.schema import FORMAT_VERSION, Figure, Hardware


class _Block(dict[str, Any]):
    """A mapping with a line for each key."""


class _Dumper(yaml.SafeDumper):
    # The loader reads every scalar as text, so none needs quotes to keep its type.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(_Block, lambda dumper, block: dumper.represent_mapping("tag:yaml.org,2002:map", block, False))


def hardware_yaml(hardware: Hardware) -> str:
    """Every figure as it was given to `load_hardware`, with its source, standing and range, and no `extends`."""
    uses = Counter(figure.source for figure in hardware.figures.values())
    shared = [source for source, n in uses.items() if source and n > 1]
    labels = {source: f"source_{i}" for i, source in enumerate(shared, start=1)}
    tree = _Block(format_version=str(FORMAT_VERSION))
    for key, figure in hardware.figures.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, _Block()) if section else tree)[name] = _written(figure, labels)
    if labels:
        tree["sources"] = _Block({label: source for source, label in labels.items()})
    return yaml.dump(tree, Dumper=_Dumper, default_flow_style=True, sort_keys=False, allow_unicode=True, width=10**6)


def save_hardware(hardware: Hardware, path: PathLike, overwrite: bool = False) -> Path:
    return write_whole(Path(path), hardware_yaml(load_hardware(hardware)), overwrite)


def _written(figure: Figure, labels: Mapping[str, str]) -> Any:
    source = figure.source and labels.get(figure.source, figure.source)
    about = {"range": figure.range, "standing": figure.standing, "source": source}
    given = {name: text for name, text in about.items() if text}
    return {"value": figure.value} | given if given else figure.value
