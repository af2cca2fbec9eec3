"""WebDataset tar files: that package's own reader judges them."""

import json
import os
import pickle
import subprocess

import dali_norm.pipelines as dp
import nibabel
import numpy as np
import pytest
from dali_norm.pipelines.sources import scan, shard_index

from folders import PHOTOS, cli, encoded, noise, npy, photo, tiff, two_ranks, write
from tars import tar

PLAIN = dp.Recipe(dp.Decode())
IMAGES = noise(12, 20, 24, 3)


def members(numbers):
    for n in numbers:
        yield f"a/{n}.png", encoded(IMAGES[n])
        yield f"a/{n}.cls", b"%d" % (n % 3)


@pytest.fixture
def shards(tmp_path):
    for n in range(3):
        tar(tmp_path / f"s-{n + 9:02}.tar", members(range(4 * n, 4 * n + 4)))
    return tmp_path


def assert_as_by_webdataset(paths, **options):
    import webdataset

    data = dp.Shards(paths, mask="seg.png", fields=["txt", "json"], **options)
    read = webdataset.WebDataset(list(map(str, paths)), shardshuffle=False).decode("rgb8")
    loader = dp.Loader(data, PLAIN, batch_size=1, shuffle=False, device="cpu")
    for batch, theirs in zip(loader, read, strict=True):
        image = next(theirs[own] for own in ("jpg", "png", "webp") if own in theirs)
        np.testing.assert_array_equal(batch.images[0], image)
        np.testing.assert_array_equal(batch.masks[0], theirs["seg.png"][..., 0])
        assert batch.labels.item() == theirs["cls"]
        assert batch.fields == {"txt": [theirs["txt"]], "json": [theirs["json"]]}
        assert data.files[batch.indices[0]].startswith(f"{theirs['__url__']}/{theirs['__key__']}.")
    return data


def sample(n):
    image, extension = photo(64 + n, 48), ("jpg", "png", "webp")[n % 3]
    return {
        extension: encoded(image, {"jpg": "JPEG"}.get(extension, extension)),
        "seg.png": encoded(np.array(image)[..., 0] // 32),
        "cls": b"%d" % (n % 4),
        "txt": f"café {n}\n".encode(),
        "json": json.dumps({"n": n}).encode(),
    }


def test_written_by_webdataset(tmp_path):
    import webdataset

    with webdataset.ShardWriter(str(tmp_path / "%02d.tar"), maxcount=4, verbose=0) as writer:
        for n in range(10):
            writer.write({"__key__": f"v1.0/é {'long' * 20 * n}{n}", **sample(n)})
    assert len(assert_as_by_webdataset(sorted(tmp_path.glob("*.tar")))) == 10


@pytest.mark.parametrize("format", ["gnu", "posix", "ustar"])
def test_written_by_gnu_tar(tmp_path, format):
    files = {
        f"in/{'d' * 90}/{n}.{own.upper()}": x for n in range(5) for own, x in sample(n).items()
    }
    write(tmp_path, files | {"in/README": b"no sample"})
    command = ["tar", f"--format={format}", "-C", tmp_path / "in", "-cf"]
    subprocess.run([*command, tmp_path / "sorted.tar", "--sort=name", "."], check=True)
    data = assert_as_by_webdataset([tmp_path / "sorted.tar"])
    write(tmp_path, {"in/._0.JPG": b"Finder's"})
    names = sorted((name[3:] for name in files), key=lambda name: name[::-1])
    subprocess.run([*command, tmp_path / "mixed.tar", "._0.JPG", *names], check=True)
    assert sorted(dp.Shards(tmp_path / "mixed.tar", mask="seg.png").labels) == sorted(data.labels)


def test_the_ways_to_name_them(shards):
    patterns = "s-{09..11}.tar", "s-{09,10,11}.tar", "*.tar", "."
    found = [dp.Shards(shards / own) for own in patterns] + [dp.Shards(sorted(shards.iterdir()))]
    assert {own.fingerprint() for own in found} == {dp.Loader(shards).folder.fingerprint()}
    assert found[0].files[5] == f"{shards}/s-10.tar/a/5.png" and found[0].classes == ["0", "1", "2"]
    with pytest.raises(FileNotFoundError, match=r"no shard at .*s-12\.tar"):
        dp.Shards(shards / "s-{09..12}.tar")


@pytest.mark.parametrize("options", [{}, {"scan": False}])
@pytest.mark.parametrize("cache", [None, "1MB"])
def test_the_loader_with_all_that_files_have(shards, options, cache, device):
    part = pickle.loads(pickle.dumps(dp.Shards(shards, **options).split(0.25)[0]))
    loader = dp.Loader(part, PLAIN, batch_size=4, weights="balanced", cache=cache, device=device)
    for batch in (batch for _ in range(3) for batch in loader):
        np.testing.assert_array_equal(batch.images.cpu(), IMAGES[batch.rows.tolist()])
        assert batch.labels.tolist() == (batch.rows % 3).tolist()


def test_photos_bands_and_volumes_pass_check(tmp_path, device):
    volume = noise(2, 128, 128, 128, dtype="i2")
    cases = {
        "train": [(path.name, path.read_bytes()) for path in sorted(PHOTOS.glob("*g"))],
        "percentiles": [
            (f"{n}.tif", tiff(noise(40, 50, 6, dtype="u2"), planarconfig="contig"))
            for n in range(2)
        ],
        dp.Recipe(dp.DecodeArray(), dp.RandomCrop((64, 64, 64))): [("a.npy", npy(volume))],
    }
    for number, (pipeline, listed) in enumerate(cases.items()):
        report = dp.check(
            tar(tmp_path / f"{number}.tar", listed), pipeline, cache="1GB", device=device
        )
        assert report.ok and not report.unchecked and report.files == len(listed)


def test_the_commands(shards, tmp_path_factory):
    out, pattern = tmp_path_factory.mktemp("out") / "new", shards / "s-{09..10}.tar"
    result = cli("stats", pattern, "--json")
    assert json.loads(result.stdout)["mean"] == pytest.approx(IMAGES[:8].mean((0, 1, 2)))
    assert cli("augment", pattern, "--out", out).exit_code == 0
    assert (out / "s-10.tar/a/7.png.npy").exists() and cli("check", shards).exit_code == 0
    assert "one of the inputs" in cli("stats", pattern, "--out", shards / "s-09.tar").stderr


def test_samples_of_one_name_each_get_an_output(tmp_path):
    path = tar(tmp_path / "a.tar", [(f"{n % 2}.png", encoded(IMAGES[n])) for n in range(3)])
    assert dp.augment(path, tmp_path / "out", PLAIN) == 3
    for n, name in enumerate(["0.png", "1.png", "0.png.row2"]):
        np.testing.assert_array_equal(np.load(tmp_path / f"out/a.tar/{name}.npy"), IMAGES[n])


def test_bad_samples_are_skipped_and_nothing_leaves_the_output(tmp_path):
    good, marker = encoded(IMAGES[0]), tmp_path / "unpickled"
    bad = {
        "none": [("none.cls", b"1")],
        "two": [("two.png", good), ("two.jpg", good), ("two.cls", b"1")],
        "cut.png": [("cut.png", good[:99]), ("cut.cls", b"1")],
        "word.png": [("word.png", good), ("word.cls", b"cat")],
        "bare.png": [("bare.png", good)],
        "../x": [("../x.png", good), ("../x.cls", b"1")],
        f"{tmp_path}/x": [(f"{tmp_path}/x.png", good), (f"{tmp_path}/x.cls", b"1")],
    }
    pickled = [("a/1.pyd", f"cos\nmkdir\n(S'{marker}'\ntR.".encode())]
    path = tar(
        tmp_path / "a.tar",
        [*members(range(2)), *pickled, *(x for own in bad.values() for x in own)],
    )
    with pytest.raises(ValueError, match="Only 2 of 9"):
        dp.Shards(path)
    with pytest.warns(UserWarning, match="7 files are unusable"):
        data = dp.Shards(path, strict=False)
    found = {own.path.removeprefix(f"{path}/"): own.reason for own in data.skipped}
    causes = (
        "no picture",
        "than one picture",
        "damaged",
        ".cls is damaged",
        "no .cls",
        "outside",
        "outside",
    )
    assert all(cause in found[name] for name, cause in zip(bad, causes, strict=True)), found
    assert dp.augment(data, tmp_path / "out") == 2
    assert sorted(own.name for own in tmp_path.iterdir()) == ["a.tar", "out"]


@pytest.mark.parametrize("kept", [0, 100, 512 * 5, 512 * 14 + 9, 512 * 18, 512 * 20])
def test_a_cut_shard(shards, kept):
    os.truncate(shards / "s-10.tar", kept)
    with pytest.raises(ValueError, match=r"s-10\.tar is incomplete: it is cut short.*strict=False"):
        dp.Shards(shards)
    with pytest.warns(UserWarning, match="cut short"):
        data = dp.Shards(shards, strict=False)
    for name, x in PLAIN.run(data):
        np.testing.assert_array_equal(x, IMAGES[int(name.rpartition("/")[2][:-4])])
    assert 8 <= len(data) < 12


def test_a_damaged_header_and_a_compressed_shard(shards):
    with open(shards / "s-10.tar", "r+b") as file:
        file.seek(512 * 6), file.write(b"\xff" * 200)
    with pytest.raises(ValueError, match=r"s-10\.tar is incomplete: it is damaged"):
        dp.Shards(shards)
    os.mkfifo(shards / "pipe.tar")
    with pytest.raises(ValueError, match=r"pipe\.tar is not a regular file"):
        dp.Shards(shards / "pipe.tar")
    for name, mode in ("a.tgz", "w:gz"), ("b.tar", "w:xz"), ("c.tar", "w:bz2"):
        with pytest.raises(ValueError, match=r"is compressed.*Decompress"):
            dp.Loader(tar(shards / name, members([1]), mode=mode))


def test_the_index_and_the_scan_are_remembered_while_the_shard_stays(shards, monkeypatch):
    first = dp.Shards(shards)
    with monkeypatch.context() as patch:
        patch.delattr(shard_index, "_read"), patch.delattr(scan, "_scan_chunk")
        again = dp.Shards(shards)
    assert (again.files, again.labels) == (first.files, first.labels)
    assert dp.check(again, "train").ok
    tar(shards / "s-10.tar", members([7, 0]))
    assert dp.Shards(shards).labels[4:6] == [1, 0]
    with pytest.raises(ValueError, match=r"s-10\.tar/a/4\.png is unusable \(its shard has changed"):
        list(dp.Loader(first, PLAIN, shuffle=False))
    with pytest.warns(UserWarning, match="becomes padding"):
        (batch,) = dp.Loader(first, PLAIN, shuffle=False, on_error="pad")
    assert batch.padding.tolist() == [False] * 4 + [True] * 4 + [False] * 4


def test_labels_that_are_names_or_missing(tmp_path):
    listed = [
        (f"{n}.{own}", x)
        for n in range(2)
        for own, x in [("png", encoded(IMAGES[n])), ("txt", [b"\xef\xbb\xbfb", b"ba\r\n"][n])]
    ]
    path = tar(tmp_path / "a.tar", listed)
    assert dp.Shards(path).labels == [0, 0] and dp.Shards(path, label="txt").classes == ["b", "ba"]
    with pytest.raises(ValueError, match=r"it has no \.json"):
        dp.Shards(path, label="json")
    with pytest.raises(ValueError, match="expected one that ends in cls, txt, json"):
        dp.Shards(path, fields=["pyd"])


def test_a_remembered_scan_is_the_first_one(tmp_path, monkeypatch):
    def nifti(values, *steps):
        return nibabel.Nifti1Image(values, np.diag([*steps, 1.0])).to_bytes()

    listed = []
    for n in range(4):
        values = noise(5 + n % 2, 6, 7, dtype=["i2", "f4"][n // 2])
        ids = (values > 0.5).astype("u1")
        listed += (f"{n}.nii", nifti(values, 2, 2, 3)), (f"{n}.seg.nii", nifti(ids, 2, 2, 3))
    mirror = nibabel.Nifti1Image.from_bytes(listed[-1][1]).slicer[::-1]
    path = tar(tmp_path / "a.tar", [*listed[:-1], ("3.seg.nii", mirror.to_bytes())])
    first = dp.Shards(path, mask="seg.nii", kind="arrays")
    monkeypatch.delattr(scan, "_scan_chunk")
    again = dp.Shards(path, mask="seg.nii", kind="arrays")
    assert vars(again.contents) == vars(first.contents)
    for field, result in first.scan.items():
        assert again.scan[field].distinct == result.distinct
        requests = (own.scan[field].requests(np.arange(4)).tobytes() for own in (first, again))
        assert len(set(requests)) == 1
    np.testing.assert_array_equal(
        list(dp.Loader(again, dp.Recipe(dp.DecodeArray()), batch_size=1, shuffle=False))[3]
        .masks[0]
        .cpu(),
        ids,
    )


def test_two_ranks_index_them_together_unless_each_has_its_own_copy(shards, tmp_path_factory):
    program = write(tmp_path_factory.mktemp("program"), {"a.py": f"""
import os, torch, dali_norm.pipelines as dp
from dali_norm.pipelines.sources import shard_index
torch.distributed.init_process_group("gloo")
rank, read, reads = torch.distributed.get_rank(), shard_index._read, []
shard_index._read = lambda *arguments: reads.append(1) or read(*arguments)
os.environ["XDG_CACHE_HOME"] += f"/{{rank}}"
loader = dp.Loader(dp.Shards({str(shards)!r}), batch_size=2, device="cpu")
torch.distributed.all_reduce(count := torch.tensor(len(reads)))
assert count == 3
rows = [n for batch in loader for n in batch.rows.tolist()]
torch.distributed.all_gather_object(both := [None, None], rows)
assert sorted(both[0] + both[1]) == list(range(12))
for turn in range(2):
    torch.distributed.barrier()
    if turn == rank:
        os.utime({str(shards / "s-10.tar")!r}, (rank, rank))
        own = dp.Loader(dp.Shards({str(shards)!r}), rank=0, world_size=1, device="cpu")
        assert len(next(iter(own)).rows) == 12
torch.distributed.destroy_process_group()
""".encode()})  # fmt: skip
    two_ranks(program / "a.py")
