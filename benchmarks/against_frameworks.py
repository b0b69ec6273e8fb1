"""neurosim beside snnTorch, Sinabs and NeuroBench, on two threads each.

pip install . torch==2.13.0 pbr tqdm
pip install --no-deps snntorch==1.0.0 sinabs==3.1.3 nirtorch==2.6 neurobench==2.3.0 nir==1.0.8
python benchmarks/against_frameworks.py [mlp] [cnn] [nmnist]
"""

import sys
import time

import nir
import numpy as np
import sinabs.layers as sl
import snntorch as snn
import torch
from common import CASES, median_seconds, print_machine, verdict
from neurobench.benchmarks import Benchmark
from neurobench.metrics.workload import ActivationSparsity, SynapticOperations
from neurobench.models import SNNTorchModel
from torch import nn

import neurosim

THREADS = 2
BETA = 0.875
SAME_TOTAL = 1e-3
"""The order of float32 sums moves a few spikes."""


def with_weights(layer, node):
    layer.load_state_dict({"weight": torch.tensor(node.weight), "bias": torch.tensor(node.bias)})
    return layer


def dense(node):
    return with_weights(nn.Linear(*node.weight.shape[::-1]), node)


def leaky(**options):
    return snn.Leaky(BETA, init_hidden=True, **options)


def snntorch_counts(model, batch):
    for layer in model:
        if isinstance(layer, snn.Leaky):
            layer.reset_mem()
    return sum(model(frame)[0] for frame in batch.unbind(1))


def sinabs_counts(model, batch):
    for layer in model:
        if isinstance(layer, sl.IAFSqueeze):
            layer.v_mem = torch.zeros(0)
    return model(batch.flatten(0, 1)).unflatten(0, batch.shape[:2]).sum(1)


def in_batches(counts, model):
    @torch.inference_mode()
    def run(spikes, size):
        return torch.cat([counts(model, batch) for batch in spikes.split(size)]).numpy()

    return run


def timed(call, *arguments):
    started = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - started, result


def at_best_batch(peer, spikes, sizes, repeats):
    """The peer's shortest time, on input that is already float32, and its result. Sizes are tried on a part."""
    given = torch.tensor(spikes, dtype=torch.float32)
    trial = given[: max(sizes)]
    peer(trial[: sizes[0]], sizes[0])
    best = min(sizes, key=lambda size: timed(peer, trial, size)[0])
    seconds, result = min((timed(peer, given, best) for _ in range(repeats)), key=lambda run: run[0])
    print(f"  peer: {seconds:.3f} s in batches of {best}")
    return seconds, result


def require_same(what, ours, theirs):
    gap = np.abs(ours - theirs).sum() / np.sum(theirs)
    print(f"  {what}: {np.sum(ours):,.0f} against {np.sum(theirs):,.0f}, {gap:.3%} apart")
    if not gap <= SAME_TOTAL:
        sys.exit("The two tools did different work, so their times do not compare.")


def compare_dynamics(label, network, spikes, peer, sizes, target, repeats=3):
    print(label)
    peer_s, counts = at_best_batch(peer, spikes, sizes, repeats)
    data = neurosim.load_data(spikes, encoding="spikes")
    own_s = median_seconds(lambda: neurosim.outputs(network, data, threads=THREADS))
    print(f"  neurosim: {own_s:.3f} s")
    require_same("spikes of each output", neurosim.outputs(network, data, threads=THREADS), counts)
    verdict(f"  {label}", peer_s / own_s, target)


def compare_counting(label, network, spikes, model, sizes):
    def peer(given, size):
        batches = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(given, torch.zeros(len(given))), size)
        metrics = [[], [ActivationSparsity, SynapticOperations]]
        return Benchmark(SNNTorchModel(model), batches, [], [], metrics).run(quiet=True)

    def own():
        return neurosim.count(network, data, threads=THREADS)

    def whole_run():
        return neurosim.run(network, data, "generic", numerics="float", timing="analytic", threads=THREADS)

    print(label)
    with torch.no_grad():
        peer_s, metrics = at_best_batch(peer, spikes, sizes, repeats=1)
    data = neurosim.load_data(spikes, encoding="spikes")
    own_s, counts = median_seconds(own), own()
    print(f"  neurosim: {own_s:.3f} s")
    print(f"  neurosim, also mapped onto a chip, timed and priced: {median_seconds(whole_run):.3f} s")
    neuron_steps = sum(layer.size for layer in network.layers) * spikes.shape[0] * spikes.shape[1]
    require_same("spikes", counts["spikes"], (1 - metrics["ActivationSparsity"]) * neuron_steps)
    require_same("effective ACs", counts["effective_acs"], metrics["SynapticOperations"]["Effective_ACs"] * len(spikes))
    verdict(f"  {label}", peer_s / own_s, 10)


def mlp():
    path, spikes = CASES / "mnist_mlp/model.nir", np.load(CASES / "mnist_mlp/case.npz")["input"]
    nodes, network = nir.read(path).nodes, neurosim.load_network(path, "snntorch")
    model = nn.Sequential(dense(nodes["fc1"]), leaky(), dense(nodes["fc2"]), leaky(output=True))
    peer = in_batches(snntorch_counts, model)
    compare_dynamics("MLP, dynamics, against snnTorch", network, spikes, peer, (64, 128, 256, 500, 1000), 2)
    compare_counting("MLP, spikes and operations, against NeuroBench", network, spikes, model, (125, 250, 500, 1000))


def trained_cnn(spikes, labels):
    """16C5-AP2-32C5-AP2-10, trained briefly so that it fires as trained networks do."""
    torch.manual_seed(0)
    first, second = ((nn.Conv2d(*channels, 5), leaky(), nn.AvgPool2d(2)) for channels in ((1, 16), (16, 32)))
    model = nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(512, 10), leaky(output=True))
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for batch, classes in zip(torch.tensor(spikes).split(20), torch.tensor(labels).long().split(20), strict=True):
        optimiser.zero_grad()
        nn.functional.cross_entropy(snntorch_counts(model, batch.float()), classes).backward()
        optimiser.step()
    return model


def cnn():
    case = np.load(CASES / "mnist_mlp/case.npz")
    spikes = case["input"].reshape(-1, 25, 1, 28, 28)
    model = trained_cnn(spikes, case["labels"])
    network = neurosim.from_torch(model, spikes[:2])
    rates = ", ".join(f"{fired.mean():.1%}" for fired in neurosim.trace(network, spikes[:50]).values())
    accuracy = (neurosim.outputs(network, spikes).argmax(1) == case["labels"]).mean()
    print(f"The CNN's layers fire in {rates} of their steps, and it gets {accuracy:.1%} of its training digits right.")
    peer = in_batches(snntorch_counts, model)
    compare_dynamics("CNN, dynamics, against snnTorch", network, spikes, peer, (32, 64, 128, 256, 512), 2)


def sinabs_layer(node, steps):
    if isinstance(node, nir.Conv2d):
        n_out, n_in, *size = node.weight.shape
        return with_weights(nn.Conv2d(n_in, n_out, size, node.stride.tolist(), node.padding.tolist()), node)
    if isinstance(node, nir.IF):
        return sl.IAFSqueeze(num_timesteps=steps, min_v_mem=-1.0)
    if isinstance(node, nir.SumPool2d):
        return sl.SumPool2d(tuple(node.kernel_size.tolist()))
    return nn.Flatten() if isinstance(node, nir.Flatten) else dense(node)


def nmnist():
    path, spikes = CASES / "nmnist_cnn/model.nir", np.load(CASES / "nmnist_cnn/case.npz")["input"]
    nodes, network = nir.read(path).nodes, neurosim.load_network(path, "sinabs", v_min=-1)
    model = nn.Sequential(*(sinabs_layer(nodes[str(i)], spikes.shape[1]) for i in range(len(nodes) - 2)))
    peer = in_batches(sinabs_counts, model)
    compare_dynamics("N-MNIST CNN, dynamics, against Sinabs", network, spikes, peer, (5, 10, 25, 50), 10, repeats=2)


if __name__ == "__main__":
    print_machine()
    torch.set_num_threads(THREADS)
    for part in (mlp, cnn, nmnist):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
