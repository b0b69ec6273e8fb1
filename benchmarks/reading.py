"""The readers and the encodings, for `features.py`."""

import sys
from functools import partial

import h5py
import numpy as np
from common import CASES, REFERENCE
from PIL import Image
from scaling import call, command, print_pairs

import neurosim

DATA = REFERENCE / "data"
EVENTS = DATA / "events"
N_EVENTS = (500_000, 5_000_000)
# Real recordings, with headers of so many bytes. They are repeated, as a short one mostly times opening it.
RECORDINGS = {
    "AEDAT 2.0, DVS128": ("aedat2_dvs128.aedat", 4612),
    "AEDAT 2.0, DAVIS240": ("aedat2_davis240c.aedat", 175268),
    "AEDAT 3.1": ("aedat31_reencoded.aedat", 105),
    "DAT": ("prophesee_ncars.dat", 91 + 2),
    "EVT 2.0": ("prophesee_evt2.raw", 166),
    "EVT 3.0": ("prophesee_evt3.raw", 166),
    "N-MNIST": ("nmnist.bin", 0),
}
STEPS, SIDE = 25, 34


def repeated(name, header, folder, events):
    data, path, once = (EVENTS / name).read_bytes(), folder / name, len(neurosim.read_events(EVENTS / name))
    path.write_bytes(data[:header] + data[header:] * (events // once + 1))
    return path, once * (events // once + 1)


def seeded_events(suffix, folder, events):
    """Over 0.1 s, on N-MNIST's sensor."""
    rng, path = np.random.default_rng(0), folder / f"events.{suffix}"
    x, y = rng.integers(SIDE, size=(2, events), dtype=np.uint16)
    columns = {
        "t": np.arange(events) * 100_000 // events,
        "x": x,
        "y": y,
        "p": rng.integers(2, size=events, dtype="u1"),
    }
    if suffix == "h5":
        with h5py.File(path, "w") as file:
            file.update(columns)
    elif suffix == "npz":
        np.savez(path, **columns)
    else:
        np.savetxt(path, np.column_stack(list(columns.values())), "%d", ",", header="t,x,y,p", comments="")
    return path, events


def read(path, events=None):
    def job():
        if (found := len(neurosim.read_events(path))) != (events or found):
            sys.exit(f"{path.name} gave {found:,} events, not {events:,}.")
        return {"work": found}

    return call(job)


def event_files(folder):
    for title, recording in RECORDINGS.items():
        yield title, "events", [read(*repeated(*recording, folder, n)) for n in N_EVENTS]
    yield "AEDAT 4", "events", sorted(map(read, EVENTS.glob("*.aedat4")), key=lambda own: own.work)
    for title, suffix, fewer in (("HDF5", "h5", 1), ("NumPy", "npz", 1), ("text", "csv", 10)):
        yield title, "events", [read(*seeded_events(suffix, folder, n // fewer)) for n in N_EVENTS]
    run = [
        "run",
        CASES / "nmnist_cnn/model.nir",
        *"--from sinabs --hw generic --effort low --bin 1ms --encoding binary".split(),
    ]
    yield (
        "`neurosim run` on HDF5",
        "events",
        [command([*run, "--input", seeded_events("h5", folder, n)[0]], n) for n in N_EVENTS],
    )


def through_one_layer(source, shape, samples, **options):
    """Loading and encoding, with next to nothing to simulate."""
    builder = neurosim.NetworkBuilder()
    builder.connect(builder.input("input", shape), builder.neurons("sum", 10), np.zeros((10, np.prod(shape))))
    network = builder.build("sum")
    return call(lambda: neurosim.outputs(network, neurosim.load_data(source, samples=samples, **options)), samples)


def pictures(folder, samples):
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(samples, 32, 32, 3), dtype=np.uint8)):
        (own := folder / f"pictures{samples}" / str(i % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(own / f"{i}.png")
    return folder / f"pictures{samples}"


def spike_file(folder, samples):
    np.savez_compressed(folder / "spikes.npz", input=np.random.default_rng(0).random((samples, STEPS, 784), "f") < 0.1)
    return folder / "spikes.npz"


def data_sets(folder):
    def both(source, shape, fewer, **options):
        return [
            through_one_layer(source(n) if callable(source) else source, shape, n, **options)
            for n in (fewer, 10 * fewer)
        ]

    for encoding in ("direct", "bernoulli", "poisson", "latency"):
        yield f"MNIST, `{encoding}`", "samples", both(DATA / "mnist", 784, 1000, encoding=encoding, steps=STEPS)
    for encoding in ("spikes", "binary", "intensity"):
        options = {"encoding": encoding, "bin": "12ms", "steps": STEPS}
        yield f"N-MNIST, `{encoding}`", "samples", both(DATA / "nmnist/Test.zip", (2, SIDE, SIDE), 10, **options)
    images = {"encoding": "bernoulli", "steps": STEPS}
    yield "CIFAR-10, `bernoulli`", "samples", both(DATA / "cifar10/cifar-10-binary.tar.gz", (3, 32, 32), 100, **images)
    yield "PNG files, `bernoulli`", "samples", both(partial(pictures, folder), (3, 32, 32), 100, **images)
    yield "`.npz`, `spikes`", "samples", both(partial(spike_file, folder), 784, 200)


def measure(folder):
    print_pairs("Event files", event_files(folder))
    print_pairs(f"Data sets and encodings, {STEPS} steps", data_sets(folder))
