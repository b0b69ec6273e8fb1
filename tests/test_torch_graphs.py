"""Whole models, as people write them. Each is imported on one input and compared on another."""

import nir
import numpy as np
import pytest

import neurosim
from tests.torch_models import (
    BATCH,
    STEPS,
    F,
    Model,
    assert_gives,
    jelly,
    jelly_functional,
    jelly_layer,
    lively,
    nn,
    over_steps,
    sl,
    snn,
    spikes,
    torch,
)

IMAGES = spikes(4, STEPS, 2, 8, 8, seed=1)
VECTORS = spikes(4, STEPS, 6, seed=1)


def tutorial_cnn():
    def forward(m, x):
        mem1, mem2, mem3 = m.lif1.init_leaky(), m.lif2.init_leaky(), m.lif3.init_leaky()
        hidden, spk_rec, mem_rec = [], [], []
        for step in range(x.size(0)):
            spk1, mem1 = m.lif1(F.max_pool2d(m.bn(m.conv1(x[step])), 2), mem1)
            spk2, mem2 = m.lif2(m.conv2(F.max_pool2d(spk1, 2)), mem2)
            spk3, mem3 = m.lif3(m.fc(m.drop(spk2.view(x.size(1), -1))), mem3)
            hidden.append(spk1), spk_rec.append(spk3), mem_rec.append(mem3)
        return torch.stack(hidden), torch.stack(mem_rec), torch.stack(spk_rec)

    layers = {"conv1": nn.Conv2d(2, 3, 3, padding=1), "bn": nn.BatchNorm2d(3), "conv2": nn.Conv2d(3, 4, 1)}
    layers |= {f"lif{i}": snn.Leaky(0.5, threshold=2.0) for i in (1, 2, 3)}
    return lively(Model(forward, drop=nn.Dropout(0.5), fc=nn.Linear(16, 5), **layers))


def test_a_loop_over_steps_with_max_pooling_batch_norm_and_dropout():
    model = tutorial_cnn()
    network = neurosim.from_torch(model, spikes(STEPS, BATCH, 2, 8, 8))
    assert network.outputs == ("lif3",) and network.input_shape == (2, 8, 8)
    assert_gives(network, IMAGES, model.eval()(IMAGES.transpose(0, 1))[2].transpose(0, 1))


def test_the_saved_file_needs_neither_torch_nor_flags(tmp_path):
    model, path = tutorial_cnn(), tmp_path / "model.nir"
    neurosim.from_torch(model, spikes(STEPS, BATCH, 2, 8, 8)).save(path)
    assert {"conv1", "lif1", "fc"} <= set(nir.read(path).nodes) and "bn" not in nir.read(path).nodes
    expected = model.eval()(IMAGES.transpose(0, 1))[2].transpose(0, 1)
    assert_gives(neurosim.load_network(path), IMAGES, expected)
    result = neurosim.run(path, IMAGES.numpy(), "generic", numerics="float", timing="analytic")
    assert result.layers["lif3"].spikes == expected.sum()


@pytest.mark.parametrize("mode", ["s", "m"])
@pytest.mark.parametrize("adds_spikes", [True, False])
def test_residual_blocks(mode, adds_spikes):
    def block(m, x):
        out = m.bn2(m.conv2(m.sn1(m.conv1(x))))
        if adds_spikes:
            return m.sn2(out) + x
        out += x
        return m.sn2(out)

    def conv(channels):
        return jelly_layer.Conv2d(channels, 3, 3, padding=1, bias=False)

    layers = {"conv1": conv(3), "conv2": conv(3), "bn2": jelly_layer.BatchNorm2d(3)}
    residual = Model(block, sn1=jelly.LIFNode(), sn2=jelly.IFNode(v_threshold=2.0), **layers)
    stem = conv(2), jelly_layer.BatchNorm2d(3), jelly.LIFNode()
    head = jelly_layer.AdaptiveAvgPool2d(2), jelly_layer.Flatten(), jelly_layer.Dropout(), jelly_layer.Linear(12, 4)
    model = lively(nn.Sequential(*stem, residual, *head))
    jelly_functional.set_step_mode(model, mode)
    network = neurosim.from_torch(model, spikes(STEPS, BATCH, 2, 8, 8))
    assert [layer.name for layer in network.layers] == ["2", "3.sn1", "3.sn2", "7"]
    model.eval()
    expected = over_steps(model, IMAGES) if mode == "s" else model(IMAGES.transpose(0, 1)).transpose(0, 1)
    assert_gives(network, IMAGES, expected)


def test_a_still_image_repeated_inside_the_model_with_a_vote():
    def forward(m, x):
        series = m.conv((x - 0.5) / 0.25).unsqueeze(0).repeat(8, 1, 1, 1, 1)
        pooled = m.sn1(series).mean((-2, -1))
        return F.log_softmax(m.vote(m.sn2(m.fc(pooled))).mean(0), dim=1)

    neurons = {name: jelly.IFNode(step_mode="m") for name in ("sn1", "sn2")}
    vote = jelly_layer.VotingLayer(2, step_mode="m")
    model = lively(Model(forward, conv=nn.Conv2d(2, 4, 5), fc=nn.Linear(4, 6), vote=vote, **neurons))
    network = neurosim.from_torch(model, spikes(BATCH, 2, 8, 8))
    assert [layer.name for layer in network.layers] == ["sn1", "sn2", "vote"]
    found = neurosim.trace(network, neurosim.load_data(IMAGES[:, 0].numpy(), steps=8, encoding="direct"))["vote"]
    scores = F.log_softmax(torch.tensor(found).reshape(4, 8, 3).mean(1), dim=1)
    assert scores.std() > 0 and torch.allclose(scores, model(IMAGES[:, 0]), atol=1e-5)


@pytest.mark.parametrize("size", [{"batch_size": 4}, {"num_timesteps": STEPS}])
def test_sinabs_squeeze_layers(size):
    features = nn.Conv2d(2, 3, 3), sl.IAFSqueeze(min_v_mem=-1.0, **size), sl.SumPool2d(2), nn.Flatten()
    model = lively(nn.Sequential(*features, nn.Linear(27, 4), sl.LIFSqueeze(tau_mem=2.0, **size)))
    network = neurosim.from_torch(model, spikes(4 * STEPS, 2, 8, 8))
    assert_gives(network, IMAGES, model(IMAGES.flatten(0, 1)).unflatten(0, (4, STEPS)))


def last_spikes_fed_back(m, x):
    spk, mem, out = torch.zeros(len(x), 8), m.lif.reset_mem(), torch.zeros(len(x), x.shape[1], 8)
    for t in range(x.shape[1]):
        spk, mem = m.lif(m.wide(torch.cat([x[:, t], spk], dim=1)), mem)
        out[:, t] = spk
    return out


def potentials_summed(m, x):
    m.lif.reset_mem(), m.readout.reset_mem()
    total = 0
    for frame in x.permute(1, 0, 2):
        total += m.readout(m.out(m.lif(m.fc(frame))[0]))[1]
    return total


def weights_after_the_sum(m, x):
    m.lif.reset_mem()
    return m.out(torch.stack([m.lif(m.fc(frame))[0] for frame in x.unbind(1)], dim=2).mean(2)) * x.shape[1]


def normalised_spikes_and_a_bare_matrix(m, x):
    m.lif.reset_mem()
    steps = [m.out(m.bn(m.lif(1 - frame @ m.fc.weight.T)[0])) for frame in x.unbind(1)]
    return torch.stack(steps, 1)


@pytest.mark.parametrize(
    "forward", [last_spikes_fed_back, potentials_summed, weights_after_the_sum, normalised_spikes_and_a_bare_matrix]
)
def test_hand_written_loops(forward):
    layers = {"fc": nn.Linear(6, 8), "wide": nn.Linear(14, 8), "out": nn.Linear(8, 3), "bn": nn.BatchNorm1d(8)}
    model = lively(Model(forward, lif=snn.Leaky(0.5), readout=snn.Leaky(0.75, reset_mechanism="none"), **layers))
    assert_gives(neurosim.from_torch(model, spikes(BATCH, STEPS, 6)), VECTORS, model.eval()(VECTORS))


def test_a_spikingjelly_readout_of_potentials():
    def forward(m, x):
        m.readout(m.out(m.sn(m.fc(x.transpose(0, 1)))))
        return m.readout.v_seq.transpose(0, 1)

    readout = jelly.LIFNode(v_threshold=float("inf"), step_mode="m", store_v_seq=True)
    model = lively(
        Model(forward, fc=nn.Linear(6, 8), sn=jelly.IFNode(step_mode="m"), out=nn.Linear(8, 3), readout=readout)
    )
    assert_gives(neurosim.from_torch(model, spikes(BATCH, STEPS, 6)), VECTORS, model(VECTORS))


def test_an_example_with_time_last():
    model = lively(Model(lambda m, x: m.sn(m.fc(x.mT)).mT, fc=nn.Linear(6, 8), sn=sl.IAF()))
    assert_gives(neurosim.from_torch(model, spikes(BATCH, 6, STEPS)), VECTORS, model(VECTORS.mT).mT)


def test_every_head_is_kept():
    def forward(m, x):
        current = m.fc(x)
        hidden = m.sn(current)
        return {"class": m.first(hidden), "current": current, "angle": m.second(hidden).sum(1), "rate": hidden.mean()}

    model = lively(Model(forward, fc=nn.Linear(6, 8), sn=sl.IAF(), first=nn.Linear(8, 3), second=nn.Linear(8, 2)))
    assert neurosim.from_torch(model, spikes(BATCH, STEPS, 6)).outputs == ("first", "second")


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_of_stateless_layers(seed):
    rng, n = np.random.default_rng(seed), 1 + seed % 2
    conv, norm, average, maximum = (getattr(nn, f"{kind}{n}d") for kind in ("Conv", "BatchNorm", "AvgPool", "MaxPool"))
    makers = [
        lambda: conv(2, 2, 3, padding=(0, 1, "same")[rng.integers(3)], groups=int(rng.integers(1, 3))),
        lambda: norm(2),
        lambda: norm(2),
        lambda: average(2, stride=1, padding=int(rng.integers(2))),
        lambda: maximum(2, stride=1, padding=int(rng.integers(2))),
    ]
    first, second = ([makers[i]() for i in rng.integers(len(makers), size=3)] for _ in range(2))
    model = lively(nn.Sequential(*first, jelly.IFNode(), *second), seed)
    given = spikes(4, STEPS, 2, *[14] * n, seed=1)
    network = neurosim.from_torch(model, spikes(2, 2, *[14] * n))
    assert_gives(network, given, over_steps(model.eval(), given))
