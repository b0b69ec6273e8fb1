"""A sweep's YAML file, read from Python."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
import typer

import neurosim
from neurosim import InputError
from neurosim.cli.commands import app
from neurosim.sweep.file import OPTIONS
from tests.graphs import mlp

STUDY = """\
network: net.nir
input: data.npy
hw: generic
effort: low
set: {core: {max_neurons: 4}}
vary: {bits.weight: [4, 8]}
require: [cores_used < 9]
"""


@pytest.fixture
def study(tmp_path):
    folder = tmp_path / "folder"
    mlp(2, 3).load().save(folder / "net.nir")
    np.save(folder / "data.npy", np.ones((2, 3, 2), np.uint8))
    (folder / "study.yaml").write_text(STUDY)
    return folder / "study.yaml"


def test_python_gets_the_rows_of_the_command(cli, study):
    assert cli("sweep", study, "--out", "typed").status == 0
    with Path("typed/results.csv").open(encoding="utf-8") as table:
        typed = [(row["bits.weight"], float(row["energy_j.total"])) for row in csv.DictReader(table)]
    keywords = neurosim.load_sweep(study)
    assert keywords["out"] == study.with_suffix("")
    sweep = neurosim.run_sweep(**keywords | {"out": None})
    assert [(str(row["bits.weight"]), row["energy_j.total"]) for row in sweep] == typed


def test_changes_replace_a_value_and_add_to_a_list_or_a_dict(study):
    networks = [study.with_name("net.nir")]
    keywords = neurosim.load_sweep(
        study,
        effort="high",
        network=None,
        vary={"network": networks},
        require="latency_s < 1",
        settings={"bits.weight": 3},
    )
    assert keywords["effort"] == "high"
    assert keywords["require"] == ["cores_used < 9", "latency_s < 1"]
    assert list(keywords["vary"]) == ["bits.weight", "network"]
    assert (keywords["hardware"].core.max_neurons, keywords["hardware"].bits.weight) == (4, 3)


@pytest.mark.parametrize(
    ("line", "changes", "message"),
    [
        ("steps: 0", {}, "'steps' is 0"),
        ("", {"steps": 0}, "`steps` is 0"),
        ("threads: many", {}, "line 8: threads is 'many'"),
        ("", {"vary": {"bits.weight": "2"}}, "`vary` names bits.weight twice"),
        ("", {"step": 2}, "Did you mean 'steps'"),
    ],
)
def test_an_error_spells_an_option_as_it_was_given(study, line, changes, message):
    study.write_text(STUDY + line)
    with pytest.raises(InputError, match=re.escape(message)):
        neurosim.load_sweep(study, **changes)


def test_the_file_takes_every_option_of_the_command():
    assert set(OPTIONS) == {parameter.name for parameter in typer.main.get_command(app).commands["sweep"].params}
