"""The three frame models or the three event models, on the same test data and the same chip."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from neurosim.api import fit_network
from neurosim.common.files import PathLike, check_writable, write_whole
from neurosim.common.messages import with_options
from neurosim.errors import InputError
from neurosim.experiment.config import ChipLike, NetworkLike, as_network, network_and_inputs
from neurosim.hardware.chip import Chip
from neurosim.hardware.loader import load_hardware
from neurosim.network.model import Network
from neurosim.report.document import Article, Chart, ReportSection
from neurosim.report.sections import article
from neurosim.results.schema import Result
from neurosim.training.ann import AnnLike, MeasuredAnn, TrainedAnn, as_ann, checked_ann, verdicts_on
from neurosim.training.checkpoints import Destination
from neurosim.training.conversion import convert_ann, run_on, splits_for
from neurosim.training.rows import ModelRow, as_csv, as_json, comparison_table
from neurosim.training.settings import TrainingSettings
from neurosim.training.splits import Coding, Splits, ann_coding, converted_coding, stbp_coding
from neurosim.training.structure import Structure
from neurosim.training.torch_session import seeded, torch_session
from neurosim.training.trainer import TrainableChain, structure_for, train_chain

_FILE_NAMES = ("comparison.json", "comparison.csv", "comparison.svg")
_CAPTIONS = {
    "Accuracy": "In floating point, and in the arithmetic of the hardware.",
    "Memory": "What each model needs, on any hardware with these widths.",
    "Operations": "A multiply-accumulate is one of each. A spike needs only an add.",
    "Energy": "With all that the hardware does, and as papers often count it. The table has the ranges.",
    "Latency": "For one sample at a time, on each model's own hardware.",
}


@dataclass(frozen=True)
class Comparison:
    """The accuracy and costs of some ANNs and SNNs, side by side."""

    rows: list[ModelRow]
    verdicts: list[str]
    """Of each SNN against each ANN."""
    notes: list[str]
    models: dict[str, TrainedAnn | Network] = field(repr=False)
    results: dict[str, Result] = field(repr=False)
    """The whole result behind each SNN's row."""

    def to_json(self) -> str:
        return as_json(self.rows, verdicts=self.verdicts, notes=self.notes)

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write the table and the figure. Without `overwrite`, an earlier file must hold just what this one would."""
        from neurosim.common.plot_style import render_figure
        from neurosim.training.figures import comparison_figure

        figure = render_figure(partial(comparison_figure, self.rows))
        contents = (self.to_json().encode(), as_csv(self.rows).encode(), figure)
        files = {Path(folder) / name: content for name, content in zip(_FILE_NAMES, contents, strict=True)}
        for path, content in files.items():
            if not overwrite and path.is_file() and path.read_bytes() != content:
                raise InputError(
                    f"{path} was edited, or is of another comparison. ",
                    with_options("Rename it, or add {overwrite:True}."),
                )
        for path, content in files.items():
            write_whole(path, content, overwrite=True)

    def articles(self, command: str | None) -> list[Article]:
        """Return what `write_report` shows: the comparison, and then each SNN's own report."""
        from neurosim.training.figures import comparison_panel

        charts = {
            name.lower(): Chart(caption, partial(comparison_panel, self.rows, name))
            for name, caption in _CAPTIONS.items()
        }
        tables = {"comparison": comparison_table(self.rows)}
        sections = [
            ReportSection("The answer", self.verdicts, tables=tables, notes=self.notes),
            ReportSection("Per sample", charts=charts),
            *([ReportSection("To repeat it", command=command)] if command else []),
        ]
        own = (
            article(result, f"{title} on {result.setup.hardware}", with_chip=number == len(self.results))
            for number, (title, result) in enumerate(self.results.items(), start=1)
        )
        return [Article(" against ".join(row.model for row in self.rows), sections), *own]


def compare_models(
    text: str | None,
    data: Any,
    hardware: ChipLike,
    anns: Sequence[AnnLike],
    converted: NetworkLike | None,
    snn: NetworkLike | None,
    out: PathLike | None,
    options: dict[str, Any],
) -> Comparison:
    settings = TrainingSettings.of(options)
    chip = load_hardware(hardware)
    given = [as_ann(ann) for ann in anns]
    networks = {title: as_network(x) for title, x in (("converted", converted), ("SNN", snn)) if x is not None}
    if text is None and not given and not networks:
        remedy = with_options("Give a structure to train, or {anns}, {converted} and {snn}.")
        raise InputError("there is nothing to compare. ", remedy)
    encodings = list(dict.fromkeys(word.strip() or None for word in (settings.encoding or "").split(",")))
    splits = splits_for(given[0] if given else None, data, settings.but(encoding=encodings[0]))
    with torch_session(settings) as device:
        plan = _ComparisonPlan(splits, chip, None if out is None else Path(out))
        plan.lay_out(text, [checked_ann(splits, ann) for ann in given], networks, encodings)
        if out is not None:
            for name in _FILE_NAMES:
                check_writable(Path(out) / name, settings.overwrite or settings.resume)
        comparison = plan.carry_out(device)
    if out is not None:
        comparison.save(out, settings.overwrite)
    return comparison


@dataclass(eq=False)
class _Contender:
    """One model of a comparison."""

    title: str
    coding: Coding
    model: Any = None
    """None until it is made."""
    destination: Destination = field(default_factory=Destination)


@dataclass
class _ComparisonPlan:
    """The models to compare, all of which are checked before the first is trained."""

    splits: Splits
    chip: Chip
    folder: Path | None
    structure: Structure | None = None
    anns: list[_Contender] = field(default_factory=list)
    snns: list[_Contender] = field(default_factory=list)

    def lay_out(
        self, text: str | None, anns: list[TrainedAnn], networks: dict[str, Network], encodings: list[str | None]
    ) -> None:
        splits = self.splits
        is_frames = splits.kind == "frames"
        # This also refuses data that no ANN can take.
        as_one_image = ann_coding(splits, None)
        self.structure = None if text is None else structure_for(text, splits, as_one_image)
        self._lay_out_anns(anns, ["direct"] if is_frames else ["binary", "intensity"])
        if is_frames and self.anns and "converted" not in networks:
            coding = converted_coding(splits, encodings[0], splits.settings.converted_steps)
            self.snns.append(self._to_make("converted", coding, ".nir"))
        self.snns += [self._given(title, network) for title, network in networks.items()]
        if self.structure and "SNN" not in networks:
            for encoding in encodings:
                coding = stbp_coding(splits, encoding)
                self.snns.append(self._to_make(f"STBP {coding['encoding']}", coding, ".nir"))
            self._check_fit(self.structure, self.snns[-1].coding)

    def _lay_out_anns(self, anns: list[TrainedAnn], encodings: list[str]) -> None:
        """A user's own modules take the encodings that are left, in order."""
        left = [encoding for encoding in encodings if all(x.data_options.get("encoding") != encoding for x in anns)]
        by_encoding = {x.data_options.get("encoding") or (left.pop(0) if left else None): x for x in anns}
        if len(by_encoding) < len(anns) or not set(by_encoding) <= set(encodings):
            rule = with_options(", {anns} takes one ANN for each of: ")
            raise InputError(f"for {self.splits.kind}", rule, f"{', '.join(encodings)}.")
        for encoding in encodings:
            title = "ANN" if len(encodings) == 1 else f"ANN {encoding}"
            coding = ann_coding(self.splits, encoding)
            if ann := by_encoding.get(encoding):
                model = TrainedAnn(ann.chain, ann.data_options | {"encoding": encoding})
                self.anns.append(_Contender(title, coding, model))
            elif self.structure:
                self.anns.append(self._to_make(title, coding, ".pt"))

    def _to_make(self, title: str, coding: Coding, suffix: str) -> _Contender:
        settings = self.splits.settings
        if title == "converted" and settings.resume:
            # A conversion has no checkpoint, so a resumed comparison makes it again.
            settings = settings.but(overwrite=True)
        file = self.folder and self.folder / (title.lower().replace(" ", "-") + suffix)
        return _Contender(title, coding, destination=Destination.of(file, settings))

    def _given(self, title: str, network: Network) -> _Contender:
        """Return the network to run as its file remembers. The options serve one that remembers nothing."""
        settings = self.splits.settings
        if network.data_defaults.kind == self.splits.kind:
            # The settings may have inherited an ANN's `on_value`.
            coding = {"on_value": None, **network.data_defaults.options}
        else:
            coding = {"encoding": settings.encoding, "steps": settings.steps}
        if title == "converted" and settings.converted_steps:
            coding["steps"] = settings.converted_steps
        # Data that does not suit the network is refused now, and not after the others' training.
        network_and_inputs(network, self.splits.load("test", **coding))
        return _Contender(title, coding, network)

    def _check_fit(self, structure: Structure, coding: Coding) -> None:
        """Refuse a structure that does not fit the chip, which the untrained network already tells."""
        untrained = TrainableChain(structure, None, seeded("cpu", 0)).folded().network("the structure")
        goal = self.splits.settings.pick("objective", "max_cores", "pins", "chips", "host")
        fit_network(untrained, self.chip, data=self.splits.load("test", **coding).head(1), effort="low", **goal)

    def carry_out(self, device: torch.device) -> Comparison:
        """Make the models that were not given, and measure them all."""
        for entry in (*self.anns, *self.snns):
            if entry.model is None:
                entry.model = self._made(entry, device)
        anns = [MeasuredAnn.of(entry.title, entry.model, self.splits, self.chip) for entry in self.anns]
        results = {}
        for entry in self.snns:
            test = self.splits.load("test", **entry.coding)
            results[entry.title] = run_on(self.chip, entry.model, test, self.splits.settings)
        rows = [ann.row(results.values()) for ann in anns]
        rows += [ModelRow.of_snn(title, result) for title, result in results.items()]
        notes = [note for ann in anns for note in ann.notes(results.values())]
        on_anns = " ".join(notes)
        for title, result in results.items():
            for note in result.notes:
                is_shared = all(note in other.notes for other in results.values())
                if note not in on_anns:
                    notes.append(note if is_shared else f"{title}: {note}")
        models = {entry.title: entry.model for entry in (*self.anns, *self.snns)}
        return Comparison(rows, verdicts_on(anns, results), list(dict.fromkeys(notes)), models, results)

    def _made(self, entry: _Contender, device: torch.device) -> TrainedAnn | Network:
        if entry.title == "converted":
            network = convert_ann(self.anns[0].model, self.splits, entry.coding, self.chip, device)
            entry.destination.save(network)
            return network
        assert self.structure is not None
        is_ann = entry in self.anns
        return train_chain(entry.title, self.structure, self.splits, entry.coding, entry.destination, device, is_ann)[0]
