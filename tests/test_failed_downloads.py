"""What a failed download leaves behind is named, whichever input it is given as."""

import pytest

import neurosim
from neurosim import InputError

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
}


@pytest.mark.parametrize("cause", LEFT_BEHIND)
@pytest.mark.parametrize("name", READERS)
def test_any_input_is_named_for_what_it_is(tmp_path, name, cause):
    (tmp_path / name).write_bytes(LEFT_BEHIND[cause])
    with pytest.raises(InputError, match=f"{name}: it is {cause}"):
        READERS[name](tmp_path / name)
