"""Token files give the arrays that NumPy reads."""

import struct
from itertools import islice

import numpy as np
import pytest
import torch
from harness import COMMAND, run

import croupier
from croupier.torch import Loader, Mix, Source


def some_tokens(count, dtype="uint16"):
    return np.random.default_rng(1).integers(0, 50_257, count).astype(dtype)


def loaded(data, **options):
    return [row for batch in Loader(data, 7, collate_fn=list, **options) for row in batch]


@pytest.fixture
def check(master, job):
    """Checks that the Client and the Loader give these rows."""

    def check(path, expected, **options):
        with croupier.Client(master.addr, job) as client:
            client.set_dataset(path, **options)
            dealt = list(client.records(0))
        for rows in dealt, loaded(path, **options):
            for row, wanted in zip(rows, expected, strict=True):
                np.testing.assert_array_equal(row, wanted, strict=True)

    return check


def write_megatron(prefix, documents, code):
    """Each document is a list of sequences."""
    sequences = [sequence for document in documents for sequence in document]
    np.concatenate(sequences).tofile(f"{prefix}.bin")
    with open(f"{prefix}.idx", "wb") as idx:
        idx.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, len(sequences), len(documents) + 1))
        idx.write(np.array([len(sequence) for sequence in sequences], "<i4"))
        idx.write(np.cumsum([0] + [sequence.nbytes for sequence in sequences[:-1]], dtype="<i8"))
        idx.write(np.cumsum([0] + [len(document) for document in documents], dtype="<i8"))
    return f"{prefix}.bin"


@pytest.mark.parametrize(("name", "dtype"), [("a.bin", "uint16"), ("a.npy", np.uint32)])
def test_bare_tokens(check, tmp_path, name, dtype):
    some_tokens(300 * 2048, dtype).tofile(tmp_path / name)
    expected = np.fromfile(tmp_path / name, dtype).reshape(-1, 2048)
    check(tmp_path / name, expected, dtype=dtype, window=2048)


@pytest.mark.parametrize("dtype", list("BHIQbhiqefd?"))
def test_an_arrays_rows_are_records(check, tmp_path, dtype):
    np.save(tmp_path / "a.npy", some_tokens(60, dtype).reshape(12, 5))
    check(tmp_path / "a.npy", np.load(tmp_path / "a.npy"))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("shape", "window"), [((60,), 10), ((12, 5), 10), ((6, 2, 5), None)])
def test_npy_of_any_version_and_shape(check, tmp_path, version, shape, window):
    array = some_tokens(60).reshape(shape)
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    check(tmp_path / "a.npy", array.reshape(-1, window) if window else array, window=window)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.* is multi-threaded")
def test_rows_keep_their_shape(tmp_path):
    path, array = tmp_path / "a.npy", np.arange(8 * 48).reshape(8, 3, 4, 4)
    np.save(path, array)
    run([*COMMAND, "convert", path, "--output", tmp_path / "out/a"])
    mix = Mix({"a": Source(path)})
    for data, workers in (path, 0), (path, 1), (tmp_path / "out", 0), (mix, 0):
        with Loader(data, 2, num_workers=workers) as loader:
            np.testing.assert_array_equal(next(iter(loader)), array[:2], strict=True)
    with Loader(path, 1, pack=96) as loader:
        assert loader.peek()["input_ids"].tolist() == [list(range(96))]

    shaped, flat = Loader(path, 2), Loader(path, 2, window=48)
    list(flat.steps(1))
    shaped.load_state_dict(flat.state_dict())
    np.testing.assert_array_equal(next(iter(shaped)), array[2:4], strict=True)


def test_rows_of_several_shapes_are_refused_or_flat(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((1, 2, 3)))
    np.save(tmp_path / "b.npy", np.zeros((1, 3, 3)))
    with pytest.raises(croupier.Error, match=r"\(2,3\)float64.*\(3,3\)float64.*tokens-unchecked"):
        loaded(tmp_path)
    assert [row.shape for row in loaded(tmp_path, format="tokens-unchecked")] == [(6,), (9,)]


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.array([[1], [2, 3]], object), "object array"),
        (np.zeros((2, 3), order="F"), "Fortran order"),
        (np.zeros(2, [(f"field{n}", "u2") for n in range(400)]), "structured array"),
        (np.zeros((2, 3), ">u2"), "big-endian"),
        (np.zeros(6), "give window"),
    ],
)
def test_other_arrays_are_refused_by_name(tmp_path, array, words):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(croupier.Error, match=rf"a\.npy.*{words}"):
        loaded(tmp_path / "a.npy")


@pytest.mark.parametrize(("magic", "version", "dtype"), [(20240520, 1, "u2"), (20240801, 7, "u4")])
def test_llmc(check, tmp_path, magic, version, dtype):
    header, tokens = np.zeros(256, "<i4"), some_tokens(640, dtype)
    header[:3] = magic, version, len(tokens)
    (tmp_path / "a.bin").write_bytes(header.tobytes() + tokens.tobytes())
    check(tmp_path / "a.bin", tokens.reshape(-1, 64), window=64)


@pytest.mark.parametrize(("dtype", "code"), [("uint16", 8), ("int32", 4), ("float32", 6)])
def test_lit_gpt(check, tmp_path, dtype, code):
    tokens = some_tokens(640, dtype)
    header = struct.pack("<7sQBQ", b"LITPKDS", 1, code, len(tokens))
    (tmp_path / "a.bin").write_bytes(header + tokens.tobytes())
    check(tmp_path / "a.bin", tokens.reshape(-1, 64), window=64)


@pytest.mark.parametrize(("dtype", "code"), [("uint16", 8), ("int32", 4)])
@pytest.mark.parametrize("window", [None, 6000])
def test_megatron(check, tmp_path, dtype, code, window):
    tokens = some_tokens(600_000, dtype)
    documents = np.split(tokens, np.sort(np.random.default_rng(2).integers(0, len(tokens), 99)))
    sentences = [np.array_split(document, 1 + n % 3) for n, document in enumerate(documents)]
    path = write_megatron(tmp_path / "text_document", sentences, code)
    check(path, tokens.reshape(-1, window) if window else documents, window=window)


def test_a_remainder_is_reported(tmp_path):
    for name in "ab":
        some_tokens(23).tofile(tmp_path / f"{name}.bin")
    with pytest.warns(croupier.CroupierWarning, match="6 tokens at the end of 2 files"):
        assert len(loaded(tmp_path, dtype="uint16", window=10)) == 4


def test_files_that_are_short_for_the_window_are_refused(tmp_path):
    for number in range(30):
        some_tokens(15).tofile(tmp_path / f"{number:02}.bin")
    options = {"dtype": "uint16", "window": 10}
    with pytest.raises(croupier.Error, match=r"33% of the tokens.*tokens-unchecked"):
        loaded(tmp_path, **options)
    with pytest.warns(croupier.CroupierWarning, match="150 tokens"):
        assert len(loaded(tmp_path, format="tokens-unchecked", **options)) == 30


def test_shuffled_windows_collate_train_and_resume(tmp_path):
    windows = some_tokens(640 * 1025).reshape(-1, 1025)
    windows.tofile(tmp_path / "a.bin")
    options = {"shuffle": True, "dtype": "uint16", "window": 1025}
    loader, resumed = (Loader(tmp_path / "a.bin", 32, **options) for _ in range(2))
    steps = [(batch, loader.ids) for batch in islice(loader, 5)]
    resumed.load_state_dict(loader.state_dict())
    steps += [(batch, resumed.ids) for batch in resumed]

    ids = [n for _, step_ids in steps for n in step_ids]
    assert ids != sorted(ids) == list(range(640))
    tokens = torch.cat([batch.long() for batch, _ in steps])
    assert torch.equal(tokens, torch.from_numpy(windows[ids].astype("int64")))
    assert torch.nn.Embedding(50_257, 2)(tokens[:1]).shape == (1, 1025, 2)
