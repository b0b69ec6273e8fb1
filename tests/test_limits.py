"""Small inputs that stand for huge ones are refused before any memory or time is spent on them."""

import gzip
import io
import struct
import zipfile

import cramjam
import h5py
import numpy as np
import pytest

import neurosim
from neurosim import InputError
from neurosim.data.formats import aedat
from tests import recordings
from tests.graphs import chain, linear, mlp, neurons, node, pool
from tests.test_data_events import saved

ALIASES = "[&a0 x, " + ", ".join(f"&a{i + 1} [{', '.join([f'*a{i}'] * 9)}]" for i in range(12)) + "]"
YAML = {
    "aliases": f"name: {ALIASES}",
    "aliases in a key": f"? {ALIASES}\n: 1",
    "a long text many times": f"name: [&a {'x' * 10_000}{', *a' * 200}]",
    "nesting": "name: " + "[" * 200,
    "nesting through aliases": f"name: [&a {'[' * 10}{']' * 10}, {'[' * 10}*a{']' * 10}]",
    "size": "#" * 1_000_001,
}


@pytest.mark.parametrize("name", YAML)
def test_yaml(tmp_path, name):
    with pytest.raises(InputError, match="past the limit"):
        neurosim.load_hardware(saved(tmp_path, "chip.yaml", YAML[name]))


def test_a_chain_of_files_and_a_mesh(tmp_path):
    for i in range(40):
        saved(tmp_path, f"{i}.yaml", f"extends: {i + 1}.yaml" if i < 39 else "extends: generic")
    assert neurosim.load_hardware(tmp_path / "20.yaml").name == "20"
    with pytest.raises(InputError, match=r"0\.yaml: its chain of 'extends' is past the limit"):
        neurosim.load_hardware(tmp_path / "0.yaml")
    with pytest.raises(InputError, match="1,000,000,000 cores"):
        neurosim.load_hardware("generic", {"mesh.width": 10**5, "mesh.height": 10**4, "mesh.cores_per_tile": 1})


@pytest.mark.parametrize(("shape", "dtype"), [((40_000, 40_000), "f8"), ((10**6,), "S1000000")])
def test_nir_values_that_were_never_written(tmp_path, shape, dtype):
    with h5py.File(mlp(2, 3).save(tmp_path / "a.nir"), "a") as file:
        file.create_dataset("node/nodes/w1/bias", shape, dtype, chunks=True)
    with pytest.raises(InputError, match=r"w1/bias declares .* bytes, but holds 0"):
        neurosim.load_network(tmp_path / "a.nir", "snntorch")


def test_zeros_packed_as_tightly_as_gzip_can_are_believed(tmp_path):
    with h5py.File(mlp(2, 3).save(tmp_path / "a.nir"), "a") as file:
        file.create_dataset("node/zeros", data=np.zeros(2**20), chunks=2**20, compression=9)
    assert "not read: zeros" in neurosim.load_network(tmp_path / "a.nir", "nir", dt=1).notes[0]
    np.savez_compressed(tmp_path / "a.npz", input=np.zeros((2**10, 2**13), np.uint8))
    assert neurosim.load_data(tmp_path / "a.npz").samples == 2**10


@pytest.mark.parametrize(
    ("shape", "nodes", "cause"),
    [
        (2**30, {}, "a layer must have 1 to"),
        (2, {"d": node("Delay", delay=1e12)}, "a delay of 1e"),
        (200, {f"d{i}": node("Delay", delay=np.arange(200)) for i in range(5)}, "combinations of delays"),
        ((1, 1, 2**20), {"p": pool(np.array([1, 2**19]), stride=1)}, "window positions"),
        ((2**17, 100), {"w": linear(np.ones((100, 100)))}, "1,310,720,000 synapses"),
        ((1, 4, 4), {"p": pool(2, stride=1e30)}, "'stride' cannot be"),
    ],
)
def test_graphs(shape, nodes, cause):
    with pytest.raises(InputError, match=cause):
        chain(shape, **nodes, n=neurons()).load()


@pytest.mark.parametrize("names", [["input"], "txyp"])
def test_a_zip_that_declares_terabytes(tmp_path, names):
    header = {"descr": "|u1", "fortran_order": True, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(f"{name}.npy", content.getvalue())
            archive.filelist[-1].file_size = 2**42
    with pytest.raises(InputError, match=r"declares shape \[1000000000000\]"):
        neurosim.load_data(tmp_path / "a.npz")


def test_events_that_were_never_written_or_lie_in_another_file(tmp_path):
    outside = {"shape": (4,), "external": [(saved(tmp_path, "other", b"1234"), 0, 4)]}
    for fields, cause in (({"shape": (10**12,), "chunks": True}, "but holds 0"), (outside, "stored elsewhere")):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            for name in "tx":
                file.create_dataset(name, dtype="u1", **fields)
        with pytest.raises(InputError, match=cause):
            neurosim.read_events(tmp_path / "a.h5")


def test_an_endless_line_and_an_endless_packet(tmp_path):
    with pytest.raises(InputError, match="a line is past the limit"):
        neurosim.read_events(saved(tmp_path, "a.txt.gz", gzip.compress(b"1" * 2**20) * 1000))
    packet = bytes(cramjam.zstd.compress(bytes(aedat.MAX_PACKET_BYTES // 64))) * 10_000
    data = recordings.aedat4([(1, 1, 1, 1)] * 10) + struct.pack("<ii", 1, len(packet)) + packet
    with pytest.raises(InputError, match="unpacks past the limit"):
        neurosim.read_events(saved(tmp_path, "a.aedat4", data))


def test_a_huge_text_file(tmp_path):
    with (tmp_path / "result.json").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="bytes are past the limit"):
        neurosim.load_result(tmp_path)


def test_steps_times_inputs(cli):
    done = cli("run", "--steps", 10**7)
    assert done.status == 2 and "10,000,000 steps of 784 inputs are past the limit" in done.err
