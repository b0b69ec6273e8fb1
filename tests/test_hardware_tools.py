import pytest

from neurosim import load_hardware
from neurosim.hardware.loading import presets
from neurosim.hardware.saving import save_hardware

AWKWARD = {"core.variants": "[{cores: [0], max_neurons: 4}]", "neuron.compare": "'>='", "caveat": "'a: [b] # µ'"}


@pytest.mark.parametrize("name", presets())
def test_a_saved_chip_stands_alone_and_loads_the_same(name, tmp_path):
    chip = load_hardware(name, AWKWARD)
    path = save_hardware(chip, tmp_path / "chip.yaml")
    assert load_hardware(path) == chip
    assert "extends:" not in path.read_text(encoding="utf-8")
