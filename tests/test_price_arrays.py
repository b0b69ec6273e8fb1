"""A sweep prices many points at once, so the whole cost model must take arrays of prices."""

import numpy as np

import neurosim
from neurosim.cost.ann_input import AnnInput
from neurosim.cost.breakdown import OtherWork, price_run
from neurosim.cost.counts import count_events
from neurosim.deploy.deployment import deploy
from neurosim.engine.noc.simulator import NocModel
from neurosim.experiment.config import network_and_inputs
from neurosim.experiment.execution import Executor
from neurosim.hardware.sections import EnergySection
from neurosim.mapping.checker import check_mapping
from neurosim.results.schema import RunFigures
from tests.graphs import mlp

UNITS = {f"energy.{event}": "J" for event in EnergySection.model_fields} | {"power.idle": "W", "power.per_cycle": "J"}
UNITS |= {"sram.energy_per_bit": "J", "sram.leakage_per_bit": "W", "sram.area_per_bit": "mm2", "area.core": "mm2"}


def test_arrays_of_prices_give_what_each_price_gives():
    network, inputs = network_and_inputs(mlp(2, 3).load(), np.ones((2, 3, 2), np.uint8))
    chips = [neurosim.load_hardware("generic", {key: f"{n} {unit}" for key, unit in UNITS.items()}) for n in (0, 3)]
    both = dict.fromkeys(UNITS, np.array([0.0, 3.0]))
    pipeline, mapping = deploy(network, chips[0], False).deployed, neurosim.map_network(network, "generic")
    fitted = check_mapping(pipeline, chips[0], mapping)
    noc = NocModel(fitted.mapped, "cycle")
    activity, (timing,) = Executor().simulate(pipeline, inputs, [noc])
    counts = count_events(fitted.mapped, activity)
    ann_input = AnnInput.of(network, inputs)
    other_work = OtherWork.of(fitted.mapped, activity, counts, ann_input, effects=())
    costs = price_run(fitted, activity, counts, timing, ann_input, other_work=other_work, values=both, with_cores=False)
    together = RunFigures.model_construct(**dict(costs)).flat()
    together = {key: value for key, value in together.items() if key.partition(".")[0] in type(costs).model_fields}
    for i, chip in enumerate(chips):
        alone = neurosim.run(network, inputs.data, chip, mapping=mapping).flat()
        own = {key: value[i] if isinstance(value, np.ndarray) else value for key, value in together.items()}
        assert own == {key: alone[key] for key in together}
    assert together["energy_j.total"][1] > together["energy_j.total"][0] == 0
