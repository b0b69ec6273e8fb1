"""Runs whose reports are hard to lay out."""

import numpy as np
from scipy import sparse

import neurosim
from tests.graphs import chain, linear, mlp, neurons, placed

ODD_NAMES = ["<script>$x_&[red]層$", "=1+2", "слой_β %#{}~^\\|*`", "a_very_long_name_for_a_layer.block3.conv2.lif"]


def layered(names, width, rng, **options):
    nodes = {}
    for i, name in enumerate(names):
        nodes |= {f"w{i}": linear(rng.normal(1.3 / width, 0.15, (width, width))), name: neurons(1.0)}
    data = neurosim.load_data(rng.random((12, 16, width)) < 0.3, labels=rng.integers(width, size=12))
    return neurosim.run(chain(width, **nodes).load(), data, effort="low", advice=True, **options)


def odd_names():
    return layered(ODD_NAMES, 6, np.random.default_rng(0))


def deep():
    chip = neurosim.load_hardware("loihi", {"core.max_neurons": 12})
    return layered([f"block{i}.lif" for i in range(50)], 16, np.random.default_rng(1), hardware=chip)


def silent():
    return neurosim.run(mlp(4, 3, 2).load(), np.zeros((3, 5, 4), bool), advice=True)


def one_core():
    chip = neurosim.load_hardware("generic", {"mesh.width": 1, "mesh.height": 1})
    return neurosim.run(hardware=chip, advice=True)


def many_cores(side=64):
    """Four layers, with a neuron on every core of a side × side mesh."""
    rng, size = np.random.default_rng(2), side * side // 4
    builder, places = neurosim.NetworkBuilder(name="wide"), {}
    source = builder.input("input", size)
    for i in range(4):
        layer = builder.neurons(f"layer{i}", size)
        builder.connect(source, layer, sparse.csr_array((rng.random((size, size)) < 6 / size) * 0.2))
        places[source := layer] = [(i * side // 4 + n // side, n % side, 0) for n in range(size)]
    chip = neurosim.load_hardware("generic", {"mesh.width": side, "mesh.height": side})
    data = rng.random((4, 20, size)) < 0.1
    return neurosim.run(builder.build(source), data, chip, mapping=placed(**places), advice=True)
