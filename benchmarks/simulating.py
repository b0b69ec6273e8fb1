"""Importing, mapping and simulating five kinds of network at two sizes, for `features.py`."""

from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mapping_networks import Seeded
from scaling import Pair, call, command, print_pairs, print_table

import neurosim

CHIP, STEPS = "generic", 16
SAMPLES = {0.001: 40, 0.05: 4, 0.5: 1}
"""At each firing rate."""
USUAL_RATE = 0.05
_BIAS, _NOISE = 0.05, 0.02


class Steady(Seeded):
    """Neurons that fire at `rate`, out of step: their bias drives them, and the weights only add noise."""

    def __init__(self, shape, rate, biases=1):
        super().__init__("steady", shape)
        self.rate, self.threshold = rate, biases * _BIAS / rate

    def layer(self, shape):
        name, start = f"lif{len(self.shapes)}", self.rng.uniform(0, self.threshold, shape)
        self.shapes[self.builder.neurons(name, shape, threshold=self.threshold, v_rest=start, reset="subtract")] = shape
        return name

    def weights(self, shape, fan_in, gain=1.0):
        return self.rng.standard_normal(shape, np.float32) * np.float32(_NOISE / np.sqrt(fan_in * self.rate))


def dense(scale, rate):
    net = Steady((width := int(1000 * scale**0.5),), rate)
    return net.builder.build(net.dense(net.dense(net.dense("input", width), width), 10))


def convolutional(scale, rate):
    net = Steady((2, side := int(20 * scale**0.5), side), rate, biases=2)
    return net.builder.build(net.conv(net.conv(net.conv("input", 16), 16), 32, stride=2))


def recurrent(scale, rate):
    net = Steady((width := int(700 * scale**0.5),), rate, biases=2)
    hidden = net.dense("input", width)
    return net.builder.build(net.dense(net.dense(hidden, width, hidden, delay=1), 10))


def sparse(scale, rate):
    net = Steady((width := 2000 * scale,), rate)
    return net.builder.build(net.sparse(net.sparse(net.sparse("input", width, 50), width, 50), 10, 50))


def deep(scale, rate):
    net, last = Steady((32,), rate), "input"
    for _ in range(20 * scale):
        last = net.dense(last, 32)
    return net.builder.build(last)


KINDS = (dense, convolutional, recurrent, sparse, deep)


def spikes(network, rate):
    return np.random.default_rng(1).random((SAMPLES[rate], STEPS, *network.input_shape)) < rate


def synapses(network):
    return sum(projection.connectivity.n_synapses for projection in network.projections)


class Files(NamedTuple):
    network: Path
    data: Path
    mapping: Path


@cache
def _set_up(kind, scale, folder):
    """Each step before the simulation, and the files that they leave."""
    network = kind(scale, USUAL_RATE)
    data, size = spikes(network, USUAL_RATE), synapses(network)
    files = Files(*(folder / f"{kind.__name__}{scale}.{suffix}" for suffix in ("nir", "npz", "csv")))
    network.save(files.network)
    np.savez(files.data, input=data)
    jobs = {
        "`load_network`": partial(neurosim.load_network, files.network),
        "`map_network`": lambda: neurosim.map_network(network, CHIP, data=data).save(files.mapping, overwrite=True),
        "`run`, one step": partial(neurosim.run, network, data[:1, :1], CHIP, mapping=files.mapping),
    }
    measures = {name: call(job, size) for name, job in jobs.items()}
    run = ["run", files.network, "--input", files.data, "--hw", CHIP, "--mapping", files.mapping]
    return measures | {"`neurosim run`": command(run, size)}, files


def set_up(folder):
    for kind in KINDS:
        small, large = (_set_up(kind, scale, folder)[0] for scale in (1, 10))
        yield from ((f"{kind.__name__}: {job}", "synapses", (small[job], large[job])) for job in small)


def _simulations(network, data, mapping):
    """The dynamics, and both timings with theirs. Each includes its set-up."""

    def dynamics():
        counts = neurosim.count(network, data)
        updates = data.shape[0] * STEPS * sum(layer.size for layer in network.layers)
        return {"work": counts["synaptic_ops"] + updates}

    def timed(timing):
        result = neurosim.run(network, data, CHIP, mapping=mapping, timing=timing, numerics="float")
        work = sum(result.counts[key] for key in ("packets", "hops", "neuron_updates"))
        return {"seconds": result.wall_s.simulate, "work": work}

    jobs = (dynamics, partial(timed, "analytic"), partial(timed, "cycle"))
    return [call(job, size=synapses(network)) for job in jobs]


def simulation(folder):
    for kind in KINDS:
        for rate in SAMPLES:
            sizes = []
            for scale in (1, 10):
                network = kind(scale, rate)
                sizes.append(_simulations(network, spikes(network, rate), _set_up(kind, scale, folder)[1].mapping))
            name = f"{kind.__name__}, {rate * 100:g} %"
            pairs = [
                Pair(f"{name}, {job}", *own)
                for job, *own in zip(("dynamics", "analytic", "cycle"), *sizes, strict=True)
            ]
            yield name, *(pair.per_unit for pair in pairs), pairs[-1].seconds, pairs[-1].memory


def measure(folder):
    print_pairs("Networks", set_up(folder))
    header = ("Network, rate", "Dynamics", "`analytic`", "`cycle`", "`cycle`, in all", "MB")
    print_table("Simulation, for each unit of work", header, simulation(folder))
