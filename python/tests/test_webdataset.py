"""WebDataset archives give the samples that the webdataset library reads."""

import gzip
import io
import os
import random
import subprocess
import tarfile
from itertools import islice

import pytest
import webdataset
from harness import COMMAND, SAMPLES, Master, run

import croupier
from croupier.torch import Loader

PUBLIC_ARCHIVES = sorted(SAMPLES.glob("*.tar"))


def theirs(*paths):
    shards = [{"url": str(path)} for path in paths]
    samples = webdataset.tariterators.tarfile_samples(shards)
    return [{name: data for name, data in s.items() if name != "__url__"} for s in samples]


def loaded(data, **options):
    return [row for batch in Loader(data, 7, collate_fn=list, **options) for row in batch]


@pytest.fixture
def check(master, job):
    """Checks the Client and the Loader against the library, and gives the samples."""

    def check(*paths, **options):
        expected = theirs(*paths)
        with croupier.Client(master.addr, job) as client:
            client.set_dataset(list(paths), **options)
            assert list(client.records(0)) == expected
        assert loaded(list(paths), **options) == expected
        return expected

    return check


def write_members(path, names, format=tarfile.PAX_FORMAT):
    """Each regular file holds its own name."""
    with tarfile.open(path, "w", format=format) as archive:
        for name in names:
            if isinstance(name, tarfile.TarInfo):
                archive.addfile(name)
                continue
            member, data = tarfile.TarInfo(name), os.fsencode(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def special(name, **attributes):
    member = tarfile.TarInfo(name)
    for attribute, value in attributes.items():
        setattr(member, attribute, value)
    return member


def write_shards(folder, suffix="tar", shards=2, samples=60):
    chance, paths = random.Random(1), [folder / f"train-{n}.{suffix}" for n in range(shards)]
    for shard, path in enumerate(paths):
        with webdataset.TarWriter(str(path)) as writer:
            for n in range(samples):
                image = chance.randbytes(chance.randrange(80_000))
                writer.write({"__key__": f"{shard}/{n}", "cls": n, "jpg": image, "txt": f"é {n}"})
    return paths


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_shards_that_the_library_writes(check, tmp_path, suffix):
    assert len(check(*write_shards(tmp_path, suffix))) == 120


@pytest.mark.parametrize("path", PUBLIC_ARCHIVES, ids=lambda path: path.name)
def test_public_archives(check, path):
    assert check(path)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_names_are_split_and_grouped_as_by_the_library(check, tmp_path, format):
    names = ["a.b/c.seg.PNG", "./a.jpg", "/a.jpg", "a.", "a..jpg", "README", "a.b/c", ".hidden"]
    names += ["./._a.jpg", "d.x/._a.jpg", "__m__/a.jpg", "__a.b__", "d/__m__/a.jpg", "__a.jpg"]
    names += ["e.x", special("f.x", type=tarfile.LNKTYPE, linkname="e.x")]
    names += [special("g.x", type=tarfile.SYMTYPE, linkname="e.x")]
    names += [special("h.x", type=tarfile.DIRTYPE), "e.y", "f.x", "e.z"]
    names += ["bad.x", "bad.__bad__", "good.x", special("good.__bad__")]
    names += ["Ünï.ÇÖDÉ", "latin\udce9.\udcc9X", "latin\udce8.x", "folder/" * 20 + "deep.x"]
    if format != tarfile.USTAR_FORMAT:
        names += [special("link.x", type=tarfile.SYMTYPE, linkname="t" * 300), "n" * 300 + ".x"]
        names += [special("mac.x", pax_headers={"SCHILY.xattr.com.apple.provenance": "\1\n\0"})]
    samples = check(write_members(tmp_path / "a.tar", names, format), format="webdataset-unchecked")
    assert len(samples) == (14 if format == tarfile.USTAR_FORMAT else 16)


def test_what_macos_adds_changes_nothing(tmp_path):
    clean = ["d/a.cls", "d/a.jpg", "d/b.cls", "d/b.jpg"]
    forks = [each for name in clean for each in (name.replace("/", "/._"), name)]
    littered = write_members(tmp_path / "mac.tar", ["._d", "d/.DS_Store", *forks])
    assert loaded(littered) == theirs(write_members(tmp_path / "clean.tar", clean))


def test_columns_choose_fields(tmp_path):
    path = write_members(tmp_path / "a.tar", ["a.jpg", "a.txt", "a.json", "b.jpg"])
    assert loaded(path, columns=["jpg", "txt"]) == [
        {"__key__": "a", "jpg": b"a.jpg", "txt": b"a.txt"},
        {"__key__": "b", "jpg": b"b.jpg", "txt": None},
    ]
    with pytest.raises(croupier.Error, match=r'a\.tar.*no file has the column "png".*"jpg"'):
        loaded(path, columns=["png"])


@pytest.mark.parametrize(
    ("shards", "words"),
    [
        (["1.jpg 2.jpg 1.txt 2.txt"], "lie apart.*--sort=name"),
        (["1.jpg 1.txt 2.jpg", "2.txt 3.jpg 3.txt"], 'sample "2" has ."txt". here'),
        (["1.jpg 2.jpg", "1.txt 2.txt"], 'sample "1" has ."txt". here'),
    ],
)
def test_halves_of_samples_are_refused_unless_unchecked(check, tmp_path, shards, words):
    paths = [write_members(tmp_path / f"{n}.tar", names.split()) for n, names in enumerate(shards)]
    with pytest.raises(croupier.Error, match=f"{words}.*webdataset-unchecked"):
        loaded(paths, columns=["jpg", "txt"])
    assert len(check(*paths, format="webdataset-unchecked")) == 4


def test_a_bit_that_flips_after_indexing_is_damage_on_every_path(tmp_path):
    path, chance = tmp_path / "a.tar.gz", random.Random(1)
    with webdataset.TarWriter(str(path)) as writer:
        for key in range(3):
            writer.write({"__key__": str(key), "jpg": chance.randbytes(100_000)})
    run([*COMMAND, "index", path, "--output", tmp_path / "a.index"])
    # The second takes its index from the cache.
    loaders = [Loader(path, 3, on_failure="raise") for _ in range(2)]
    assert list(map(len, loaders)) == [1, 1]
    with Master(tmp_path) as master:
        for job in "itself", "via":
            with croupier.Client(master.addr, job) as client:
                client.set_dataset(path)
    content = bytearray(path.read_bytes())
    content[50_000] ^= 1
    path.write_bytes(content)

    words = "a.tar.gz.*data differs"
    for loader in [*loaders, Loader(tmp_path / "a.index", 3, on_failure="raise")]:
        with pytest.raises(croupier.Error, match=words):
            list(loader)
    with Master(tmp_path, "--data-root", tmp_path) as master:
        for job in "itself", "via":
            options = {"on_failure": "raise", "via_master": job == "via"}
            with (
                croupier.Client(master.addr, job, **options) as client,
                pytest.raises(croupier.Error, match=words),
            ):
                list(client.records(0))
    verify = [*COMMAND, "inspect", tmp_path / "a.index", "--verify"]
    verified = subprocess.run(verify, capture_output=True, text=True, check=False)
    assert verified.returncode == 1 and "data differs" in verified.stderr


def test_a_shuffled_pass_resumes_with_the_default_collation(tmp_path):
    paths = write_shards(tmp_path)
    loader, resumed = (Loader(paths, 8, shuffle=True) for _ in range(2))
    batches = list(islice(loader, 4))
    resumed.load_state_dict(loader.state_dict())
    batches += resumed
    images = [pair for b in batches for pair in zip(b["__key__"], b["jpg"], strict=True)]
    expected = [(sample["__key__"], sample["jpg"]) for sample in theirs(*paths)]
    assert images != expected
    assert sorted(images) == sorted(expected)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda whole: whole[:1024], "offset 1024.*cut short"),
        (lambda whole: whole[:1100], "offset 1024.*cut short"),
        (lambda whole: whole[:1024] + b"c" + whole[1025:], "offset 1024.*checksum"),
        (lambda whole: whole + whole, "offset 10240.*joined"),
    ],
)
def test_damage_that_the_library_passes_over_is_an_error(tmp_path, pack, spoil, words):
    path = write_members(tmp_path / "a.tar", ["a.x", "b.x"])
    path.write_bytes(pack(spoil(path.read_bytes())))
    with pytest.raises(croupier.BadData, match=rf"a\.tar: at {words}"):
        loaded(path)
