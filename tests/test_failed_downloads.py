"""What a failed download leaves behind is named, whichever input it is given as."""

import pytest

import neurosim
from neurosim import InputError
from tests.test_data_sets import tree

LEFT_BEHIND = {
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n",
    "a web page": b"\n<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head></html>\n",
    "empty": b"",
}
READERS = {
    "model.nir": neurosim.load_network,
    "chip.yaml": neurosim.load_hardware,
    "result.json": neurosim.load_result,
    "mapping.csv": lambda path: neurosim.run(mapping=path),
    "board.csv": lambda path: neurosim.calibrate(path, "loihi"),
    "events.aedat": neurosim.read_events,
    **dict.fromkeys(
        ("a.npz", "a.bin", "a.csv", "a.png", "shd_test.h5.gz", "Test.zip", "DvsGesture.tar.gz"), neurosim.load_data
    ),
}


@pytest.mark.parametrize("cause", LEFT_BEHIND)
@pytest.mark.parametrize("name", READERS)
def test_any_input_is_named_for_what_it_is(tmp_path, name, cause):
    (tmp_path / name).write_bytes(LEFT_BEHIND[cause])
    with pytest.raises(InputError, match=f"{name}: it is {cause}"):
        READERS[name](tmp_path / name)


@pytest.mark.parametrize("cause", LEFT_BEHIND)
@pytest.mark.parametrize("name", ["cat/1.png", "cat/1.npy", "cat.zip", "t10k-images-idx3-ubyte.gz", "shd_test.h5"])
def test_so_is_a_file_within_a_data_set(tmp_path, name, cause):
    tree(tmp_path, {name: LEFT_BEHIND[cause], "t10k-labels-idx1-ubyte": b"labels"})
    with pytest.raises(InputError, match=f"{name}: it is {cause}"):
        neurosim.load_data(tmp_path)
