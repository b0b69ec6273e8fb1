import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import neurosim
from tests.graphs import chain, linear, mlp, neurons
from tests.test_details import random_run

SMALL = "model.nir --input data.npz --from nir --dt 1 --hw generic".split()


@pytest.fixture
def small(cli):
    chain(1, w=linear([[0.5]]), cell=neurons(1.25)).save("model.nir")
    np.savez("data.npz", input=np.ones((1, 4, 1), bool))
    return cli


def test_a_probe_saves_spikes_and_potentials(small):
    command = ["probe", *SMALL, "--numerics", "float", "--layer", "cell", "--out", "cell.npz"]
    assert small(*command).status == 0
    saved = {name: array.ravel().tolist() for name, array in np.load("cell.npz").items()}
    assert saved == {"cell.spikes": [0, 0, 1, 0], "cell.potentials": [0.5, 1, 0, 0.5]}
    assert "--overwrite" in small(*command).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("probe --layer cel", "Did you mean 'cell'"),
        ("timeline --window 3", "as in 0:10"),
        ("timeline --window 5:9", "from 0 to 4"),
        ("timeline --sample 1", "from 0 to 0"),
    ],
)
def test_a_bad_probe_is_refused(small, command, message):
    done = small(*command.split(), *SMALL, "--out", "file")
    assert done.status == 2 and message in done.err and not Path("file").exists()


def test_a_timeline_is_saved_as_json(small):
    assert small("timeline", *SMALL, "--window", "1:3", "--out", "trace.json").status == 0
    names = [event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]]
    assert [name for name in names if name.startswith(("step", "from"))] == [
        *("step 1", "from input port", "step 2", "from input port")
    ]


@pytest.mark.usefixtures("spelt_as_flags")
def test_a_timeline_past_its_limit_is_refused(monkeypatch):
    monkeypatch.setattr("neurosim.experiment.probes.MAX_EVENTS", 10)
    with pytest.raises(neurosim.InputError, match="smaller --window"):
        neurosim.timeline(mlp(4, 4).load(), np.ones((1, 9, 4), bool), effort="low")


@pytest.mark.parametrize("seed", range(6))
def test_a_timeline_has_the_runs_packets_and_time(seed):
    run, data = random_run(seed)
    result = run(data[1:2])
    slices = [e for e in run(call=neurosim.timeline, sample=1, window=(0, 99))["traceEvents"] if e["ph"] == "X"]
    assert sum(event["name"].startswith("from") for event in slices) == result.counts["packets_received"]
    assert max(event["ts"] + event["dur"] for event in slices) == pytest.approx(result.latency_s * 1e6, abs=1e-3)
    for track in {event["tid"] for event in slices}:
        spans = sorted((e["args"]["cycle"], e["args"]["cycles"]) for e in slices if e["tid"] == track)
        assert all(start + length <= later for (start, length), (later, _) in pairwise(spans))
