import gzip
import hashlib
import io
import itertools
import json
import pickle
import shutil
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

import neurosim
from neurosim import InputError
from tests import recordings
from tests.graphs import Graph, linear, node
from tests.recordings import structured
from tests.test_data import seen
from tests.test_data_events import count_refusals


def dense(data, shape, size=7):
    """What the engine would be given, from a pickled copy, with zeros after the end of a shorter sample."""
    inputs, frames = pickle.loads(pickle.dumps(data)).for_inputs({"input": shape}), []
    for encode in inputs.batches(size):
        batch = encode()
        frames.append(np.zeros((len(batch.starts) - 1, np.prod(shape)), np.float32))
        frames[-1][np.repeat(np.arange(len(frames[-1])), np.diff(batch.starts)), batch.neuron] = batch.value
    padded = np.zeros((inputs.samples, inputs.steps, np.prod(shape)), np.float32)
    padded[np.arange(inputs.steps) < inputs.lengths[:, None]] = np.concatenate(frames)
    return padded.reshape(inputs.samples, inputs.steps, *shape)


def stills(source, shape, **options):
    data = neurosim.load_data(source, encoding="direct", steps=1, **options)
    return np.rint(dense(data, shape)[:, 0] * 255).astype(np.uint8), data


def tree(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def png(pixels):
    Image.fromarray(np.array(pixels, np.uint8)).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.astype("u1").tobytes()


def test_mnist_has_its_published_checksums(reference):
    images, data = stills(reference / "data/mnist", (1, 28, 28))
    assert hashlib.md5(idx(images[:, 0])).hexdigest() == "2646ac647ad5339dbf082846283269ea"
    assert hashlib.md5(idx(data.labels)).hexdigest() == "27ae3e4e09519cfbb04c329615203637"
    assert "The test split was used; load_data(..., split=) chooses another." in data.notes
    with pytest.raises(InputError, match="mnist: it holds still images, which need an encoding"):
        neurosim.load_data(reference / "data/mnist", steps=5)


def test_mnist_packed_unpacked_and_by_file(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(12, 2, 3))
    files = {
        "train-images.idx3-ubyte": idx(images[:9]),
        "train-labels.idx1-ubyte": idx(np.arange(9)),
        "t10k-images-idx3-ubyte": idx(images[9:]),
        "t10k-images-idx3-ubyte.gz": gzip.compress(idx(images[9:])),
        "t10k-labels-idx1-ubyte.gz": gzip.compress(idx(np.arange(9, 12))),
    }
    folder = tree(tmp_path / "MNIST/raw", files)
    packed = [shutil.make_archive(tmp_path / "packed", kind, folder) for kind in ("zip", "gztar")]
    for path, (split, chosen) in itertools.product(
        [folder.parent, *packed], {None: range(9, 12), "train": range(9), "ALL": range(12)}.items()
    ):
        found, data = stills(path, (2, 3), split=split)
        assert found.tolist() == images[chosen].tolist() and data.labels.tolist() == list(chosen)
    assert stills(folder / "train-images.idx3-ubyte", (6,), samples=2)[1].labels.tolist() == [0, 1]
    for content, cause in {idx(np.arange(8)): "has 8 labels", idx(np.arange(9))[:-1]: "cut short"}.items():
        with pytest.raises(InputError, match=f"train-labels.idx1-ubyte.* {cause}"):
            stills(tree(folder, {"train-labels.idx1-ubyte": content}), (6,), split="train")


def test_cifar_packed_and_unpacked(reference, tmp_path):
    packed = reference / "data/cifar10/cifar-10-binary.tar.gz"
    with tarfile.open(packed) as archive:
        tree(tmp_path, {entry.name: archive.extractfile(entry).read() for entry in archive if entry.isfile()})
    batches = [np.fromfile(path, np.uint8).reshape(-1, 3073) for path in sorted(tmp_path.glob("*/*.bin"))]
    for path, split, rows in ((packed.parent, None, batches[-1]), (tmp_path, "train", np.vstack(batches)[:2100])):
        images, data = stills(path, (3, 32, 32), split=split, samples=2100)
        np.testing.assert_array_equal(np.c_[data.labels, images.reshape(len(images), -1)], rows)


def test_pickles_are_refused(tmp_path):
    tree(tmp_path, {"cifar-10-batches-py/test_batch": pickle.dumps({}), "a.pt": pickle.dumps({})})
    with pytest.raises(InputError, match=r"Python version.*Fetch its binary version"):
        neurosim.load_data(tmp_path)
    with pytest.raises(InputError, match=r"a.pt: it is a pickle"):
        neurosim.load_data(tmp_path / "a.pt")


def test_raw_nmnist_gives_the_reference_input(reference, tmp_path):
    case = np.load(reference / "cases/nmnist_cnn/case.npz")
    expected = case["input"][:30]
    shutil.unpack_archive(reference / "data/nmnist/Test.zip", tmp_path)
    for path in (reference / "data/nmnist", tmp_path, tmp_path / "Test"):
        data = neurosim.load_data(path, bin="1ms", steps=300)
        np.testing.assert_array_equal(data.labels, case["labels"])
        assert (dense(data.head(30), (2, 34, 34)) == expected).all()
    assert neurosim.load_data(reference / "data/nmnist", bin="1ms", steps=1, split="train").samples == 1000


def test_the_nmnist_case_from_the_raw_files(reference, cli):
    case, options = reference / "cases/nmnist_cnn", "--bin 1ms --steps 300 --from sinabs --v-min -1 --hw generic"
    more = "--numerics float --timing analytic --json"
    done = cli("run", case / "model.nir", "--input", reference / "data/nmnist/Test.zip", *f"{options} {more}".split())
    result, expected = json.loads(done.out), json.loads((case / "expected.json").read_text())
    assert (result["accuracy"], result["counts"]["input_events"]) == (expected["accuracy"], expected["input_events"])
    assert {name: result["layers"][name]["spikes"] for name in expected["spikes"]} == pytest.approx(
        expected["spikes"], rel=5e-4
    )
    assert "2,257 of 385,596 events were left out: 2,257 after the last step." in result["notes"]


def test_dvs_cifar10_layout_with_a_dvs128_recording(reference, tmp_path):
    recording = (reference / "data/events/aedat2_dvs128.aedat").read_bytes()
    for name in ("cat", "truck"):
        files = {f"{name}/cifar10_{name}_{i}.aedat": recording if i >= 10 else b"" for i in range(12)}
        shutil.make_archive(tmp_path / "packed" / name, "zip", tree(tmp_path / "unpacked", files), name)
    for path in (tmp_path / "packed", tmp_path / "unpacked"):
        data = neurosim.load_data(path, bin="1s", downsample=4)
        assert data.labels.tolist() == [3, 9, 3, 9] and "last tenth" in data.notes[0]
        assert dense(data, (2, 32, 32)).sum(axis=(1, 3, 4)).tolist() == [[12080, 19182 - 12080]] * 4
        with pytest.raises(InputError, match=r"cat/cifar10_cat_0.aedat: it is empty"):
            neurosim.load_data(path, bin="1s", split="train")
    assert neurosim.load_data(tmp_path / "packed/truck.zip", bin="1s").labels.tolist() == [9, 9]


def test_aedat4_inside_a_zip(reference, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(reference / "data/events/aedat4_davis346.aedat4", "a.aedat4")
    assert dense(neurosim.load_data(tmp_path / "a.zip", bin="1s"), (2, 260, 346)).sum() == 6676


def test_a_folder_of_pictures_for_each_class(tmp_path):
    files = {"car/a10.png": png([[2, 0]]), "car/a9.PNG": png([[1, 0]]), "train/a.png": png([[[3, 4, 5], [0, 0, 0]]])}
    tree(tmp_path / "set", files | {"README.txt": b"", "car/.hidden.png": b"", "logo.png": b""})
    (tmp_path / "set/ship").mkdir()
    for path in (tmp_path / "set", shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "set")):
        images, data = stills(path, (3, 1, 2))
        assert images[:, :, 0, 0].tolist() == [[1, 1, 1], [3, 4, 5], [2, 2, 2]] and data.labels.tolist() == [0, 2, 0]
        assert data.notes[0].startswith("2 file(s) were not taken") and "0 car, 1 ship, 2 train" in data.notes[1]
    for content, cause in {png([[1]]): "it is 1x1, but car/a9.PNG is 2x1", b"no": "not a picture"}.items():
        with pytest.raises(InputError, match=f"set: car/b.png: .*{cause}"):
            stills(tree(tmp_path / "set", {"car/b.png": content}), (3, 1, 2))


def test_a_class_keeps_its_number_in_a_split_that_lacks_another(tmp_path):
    tree(tmp_path, dict.fromkeys(["train/a/1.png", "train/b/1.png", "val/b/1.png"], png([[1]])))
    assert stills(tmp_path, (1,))[1].labels.tolist() == [1]
    with pytest.raises(InputError, match="no test split, only train and validation"):
        stills(tmp_path, (1,), split="test")


def test_random_damage_to_archives_and_pictures_is_read_or_explained(tmp_path):
    picture = png(np.arange(64).reshape(8, 8))
    mnist = {"t10k-images-idx3-ubyte": idx(np.ones((2, 8, 8))), "t10k-labels-idx1-ubyte": idx(np.ones(2))}
    shutil.make_archive(tmp_path / "a", "zip", tree(tmp_path / "classes", {"0/a.png": picture, "1/a.png": picture}))
    shutil.make_archive(tmp_path / "a", "gztar", tree(tmp_path / "mnist", mnist))
    np.savez_compressed(tmp_path / "a.npz", input=np.ones((2, 64)), labels=[0, 1])
    for name in ("a.zip", "a.tar.gz", "a.npz", "classes/0/a.png"):
        assert count_refusals(tmp_path, name, (tmp_path / name).read_bytes(), 100, lambda path: stills(path, (64,)))


class Indexed:
    """Like a torch data set with a random transform: no `__iter__`, and no two reads alike."""

    def __init__(self):
        self.reads = 0

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.reads += 1
        return np.array([[self.reads, 0]] * (1 + index % 2)), np.int64(index % 2)


def test_a_data_set_object_is_read_once():
    data = neurosim.load_data(Indexed())
    for _ in range(2):
        assert dense(data, (2,))[:, :, 0].tolist() == [[1, 0], [2, 2], [3, 0]]
    assert data.labels.tolist() == [0, 1, 0] and data.lengths.tolist() == [1, 2, 1]


def test_iterables_of_every_kind():
    endless = (np.array([[i, 1]]) for i in itertools.count())
    assert seen(neurosim.load_data(endless, samples=2, labels=[1, 0, 1])).tolist() == [[[0, 1]], [[1, 1]]]
    assert neurosim.load_data([([[1, 0]], 1), ([[0, 1]], 0)]).labels.tolist() == [1, 0]
    assert stills([(Image.new("L", (2, 1), 7), 0)], (2,))[0].tolist() == [[7, 7]]
    columns = {"t": [0, 1000], "x": [0, 0], "y": [0, 0], "p": [1, -1]}
    pairs = [(structured([(0, 0, 0, 1)]), 1), (structured([]), 0), (columns, 1)]
    data = neurosim.load_data(pairs, bin="1ms", sensor="1x1")
    assert dense(data, (2,)).tolist() == [[[0, 1], [0, 0]], [[0, 0], [0, 0]], [[0, 1], [1, 0]]]
    assert data.labels.tolist() == [1, 0, 1]


def test_what_read_events_gives_is_a_sample(tmp_path):
    events = neurosim.read_events(tree(tmp_path, {"a.bin": recordings.nmnist([(7, 1, 2, 1)])}) / "a.bin")
    for source in (events, [(events, 3)]):
        assert np.flatnonzero(dense(neurosim.load_data(source, bin="1ms"), (2312,))).tolist() == [34 * 34 + 2 * 34 + 1]


def test_torch_tensors_and_data_sets():
    torch = pytest.importorskip("torch")
    values = torch.tensor([[[0.5, 0]], [[0, 2]]], requires_grad=True)
    pairs = torch.utils.data.TensorDataset(values, torch.tensor([1, 0]))
    assert seen(values).tolist() == seen(pairs).tolist() == seen(list(pairs)).tolist() == values.tolist()
    with pytest.raises(InputError, match=r"pass its \.dataset"):
        seen(torch.utils.data.DataLoader(pairs, 2))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (iter([]), "no samples"),
        (iter([np.ones((1, 2)), np.ones((1, 3))]), r"sample 1 has shape \[1, 3\]"),
        ([(np.ones((1, 2)), 0), np.ones((1, 2))], "sample 1 has no label"),
        ([(np.ones((1, 2)), "cat")], "class numbers"),
        (["a.bin"], "sample 0: it is a str"),
        (3, "int is not data"),
    ],
)
def test_a_bad_iterable_is_explained(source, message):
    with pytest.raises(InputError, match=message):
        neurosim.load_data(source)


def test_several_inputs_by_name(tmp_path):
    nodes = {"b": node("Input", shape=np.array([1])), "a": node("Input", shape=np.array([2])), "out": node("Output")}
    nodes |= {"wa": linear([[1, 10]]), "wb": linear([[100]])}
    network = Graph(nodes, [("a", "wa"), ("b", "wb"), ("wa", "out"), ("wb", "out")]).load()
    a, b = np.array([[[1, 0], [0, 1]]]), np.array([[[0.5], [0]]])
    np.savez(tmp_path / "a.npz", **{"input.b": b, "input.a": a, "output": a})
    for data in (tmp_path / "a.npz", np.load(tmp_path / "a.npz"), {"b": b, "a": a}, np.dstack([a, b])):
        assert neurosim.trace(network, data)["out"].ravel().tolist() == [51, 10]
    still = neurosim.load_data({"a": a, "b": [[0.5]]}, steps=2)
    assert neurosim.trace(network, still)["out"].ravel().tolist() == [51, 60]
    faults = [({"a": a}, "inputs are 'a', 'b'"), ({"a": a, "b": b[:, :1]}, "differ"), ({"a": a, "b": a}, "input.b: ")]
    for data, message in faults:
        with pytest.raises(InputError, match=message):
            neurosim.trace(network, data)
