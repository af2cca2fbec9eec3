"""Lists, PyTorch's data sets and Hugging Face's."""

import io
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from dali_norm.pipelines.inputs.reader import SampleReader
from nvidia.dali import types
from PIL import Image

from folders import PHOTOS, encoded, environment, noise, photo, tiff

PLAIN = dp.Recipe(dp.Decode())
IMAGES = noise(9, 20, 24, 3)


def each(data, recipe=PLAIN, **options):
    return [
        own.to("cpu") for own in dp.Loader(data, recipe, batch_size=1, shuffle=False, **options)
    ]


def test_every_form_of_an_image(tmp_path, device):
    x, path = IMAGES[0], PHOTOS / "chelsea.png"
    turned = Image.fromarray(x)
    turned.info["exif"] = (exif := Image.Exif()).update({274: 6}) or exif.tobytes()
    pictures = [Image.fromarray(x).convert(mode) for mode in ("1", "L", "P", "RGBA", "CMYK", "HSV")]
    cases = [
        *((own, x) for own in (encoded(x), x, np.dstack([x, x[..., 0]]), turned)),
        *(
            (own, x)
            for own in (torch.tensor(x).permute(2, 0, 1), torch.tensor([*encoded(x)]).byte())
        ),
        *((own, Image.open(path).convert("RGB")) for own in (path, str(path))),
        *((own, own.convert("RGB")) for own in pictures),
        *((own, x[..., [0, 0, 0]]) for own in (x[..., 0], x[..., :1])),
    ]
    data = dp.Samples([own for own, _ in cases])
    assert data.labels == [0] * len(cases)
    for batch, (_, expected) in zip(each(data, device=device), cases, strict=True):
        np.testing.assert_array_equal(batch.images[0], expected)
    for own, expected in cases:
        np.testing.assert_array_equal(PLAIN([own], device=device)[0].cpu(), expected)


def test_keys_masks_fields_and_other_kinds(device):
    items = [
        {"scan": noise(3, 9, 10, 11, dtype="f4", seed=n), "y": torch.tensor(n / 2),
         "id": f"case {n}", "seg": torch.full((9, 10, 11), n)}
        for n in range(3)
    ]  # fmt: skip
    data = dp.Samples(items, "scan", "y", "seg", ["id"], kind="arrays")
    for n, batch in enumerate(each(data, dp.Recipe(dp.DecodeArray()), device=device)):
        np.testing.assert_array_equal(batch.images[0], items[n]["scan"])
        assert (batch.labels.item(), batch.fields["id"]) == (n / 2, [f"case {n}"])
        assert batch.masks[0].equal(items[n]["seg"])
    bands = noise(2, 8, 9, 13, dtype="u2")
    data = dp.Samples(bands, kind="bands")
    assert dp.compute_statistics(data, device=device).mean == pytest.approx(bands.mean((0, 1, 2)))
    mask = Image.fromarray(IMAGES[1, ..., 0] // 9).convert("P")
    (batch,) = each(dp.Samples([(IMAGES[0], "cat", mask)], mask=2), device=device)
    np.testing.assert_array_equal(batch.masks[0], mask)


def test_a_mask_where_the_label_would_be():
    ids = IMAGES[0, ..., 0] // 9
    as_in_voc = dp.Samples([(IMAGES[0], Image.fromarray(ids))], mask=1)
    as_in_monai = dp.Samples([{"image": IMAGES[0], "label": ids}], mask="label")
    for data in as_in_voc, as_in_monai:
        assert data.labels == [0]
        np.testing.assert_array_equal(each(data)[0].masks[0], ids)


def test_tables_named_tuples_and_parts_of_a_set():
    import pandas

    table = pandas.DataFrame({"image": map(encoded, IMAGES), "label": range(9)})[::-2]
    rows = list(table.itertuples(index=False))
    for data in dp.Samples(table), dp.Samples(rows), dp.Samples(rows, "image", "label"):
        assert data.labels == [8, 6, 4, 2, 0]
        np.testing.assert_array_equal(each(data)[1].images[0], IMAGES[6])
    np.testing.assert_array_equal(each(dp.Samples(table.image))[0].images[0], IMAGES[8])
    whole = torch.utils.data.StackDataset(IMAGES, range(9))
    whole.classes = [*"abcdefghi"]
    assert dp.Samples(torch.utils.data.Subset(whole, [0, 1]), workers=0).classes == whole.classes


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        (iter([]), {}, "expected something with a length"),
        ([], {}, "is empty"),
        (
            [{"img": IMAGES[0], "label": 1}],
            {},
            "`image` asks for 'image', but the item has the keys",
        ),
        ([{"image": IMAGES[0], "y": 1}], {}, "sample 0: .*`label` asks for 'label'.*or give None"),
        ([(IMAGES[0], IMAGES[0, ..., 0])], {}, "its label is an image; name that part by `mask`"),
        ([(3, 1)], {}, "sample 0: .*it has a int for an image"),
        ([np.zeros((3, 20, 20), np.uint8)], {}, "expected HW, or HWC"),
        ([torch.zeros(3, 20, 20)], {}, "after ToTensor.*kind=.bands"),
    ],
)
def test_a_mistake(items, options, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        dp.Samples(items, **options)


def test_a_data_set_in_workers(tmp_path, device):
    class Opening:
        classes = ("even", "odd")

        def __len__(self):
            return len(IMAGES)

        def __getitem__(self, n):
            if (tmp_path / "raise").exists() and n == 5:
                raise KeyError("no such patient")
            if (tmp_path / "crash").exists() and n == 6:
                os._exit(3)
            content = encoded(IMAGES[n])[: 99 if n == 4 else None]
            return Image.open(io.BytesIO(content)).convert("RGB"), n % 2, os.getpid()

    with pytest.warns(UserWarning, match="sample 4 .*truncated"):
        data = dp.Samples(Opening(), fields=[2], workers=2)
    assert data.classes == ["even", "odd"] and os.getpid() not in data.fields[2]
    for batch in dp.Loader(data.split(0.25)[0], PLAIN, batch_size=4, cache="1MB", device=device):
        np.testing.assert_array_equal(batch.images.cpu(), IMAGES[batch.rows.tolist()])
    assert dp.check(data, "train", device=device).ok
    for name, message in (
        ("raise", "sample 5: KeyError: 'no such"),
        ("crash", "sample 6 ended with status 3"),
    ):
        (tmp_path / name).touch()
        with pytest.raises(RuntimeError, match=message):
            each(data, device=device)
        (tmp_path / name).unlink()
    assert len(each(data, device=device)) == 8


@pytest.mark.parametrize("scan", [True, False])
def test_the_start_reads_each_item_once(scan):
    reads = []

    class Counting(list):
        def __getitem__(self, n):
            reads.append(n)
            return super().__getitem__(n)

    deep = noise(20, 24, 3, dtype="u2")
    items = [(IMAGES[n % 9], n, f"id {n}") for n in range(1500)]
    items[700] = deep, None, None
    with pytest.warns(UserWarning, match=r"sample 700 \(it has no label"):
        data = dp.Samples(Counting(items), fields=[2], scan=scan)
    # The first one's size says how many the scan may hold.
    assert sorted(reads) == [0] * scan + list(range(1500))
    assert data.labels == data.rows and data.fields[2] == [f"id {n}" for n in data.rows]
    assert data.dtype == types.UINT8


@pytest.mark.parametrize("workers", [0, 2])
def test_scanned_items_need_no_look_from_python(monkeypatch, workers, device):
    forms = [encoded, tiff, Image.fromarray, np.asfortranarray, lambda x: x[..., 0]]
    images = noise(400, 20, 24, 3)
    images[4::5] = images[4::5, ..., :1]
    masks = [(x[..., 1], encoded(x[..., 1]))[n % 2] for n, x in enumerate(images)]
    items = [(forms[n % 5](x), n, masks[n]) for n, x in enumerate(images)]
    data = dp.Samples(items, mask=2, workers=workers)
    monkeypatch.delattr(SampleReader, "sample")
    rows = []
    for batch in dp.Loader(data, PLAIN, batch_size=300, num_threads=2, repeats=2, device=device):
        rows += batch.rows.tolist()
        np.testing.assert_array_equal(batch.images.cpu(), images[batch.rows.tolist()])
        np.testing.assert_array_equal(batch.masks.cpu(), images[batch.rows.tolist(), ..., 1])
    assert sorted(rows) == sorted(2 * list(range(400)))


@pytest.mark.parametrize("cache", [None, "4MB"])
def test_quick_items_come_right_however_many_are_fetched_at_once(cache, device):
    images = noise(2000, 32, 32, 3)
    data = dp.Samples([(x, n) for n, x in enumerate(images)], workers=2)
    with dp.Loader(data, PLAIN, batch_size=192, num_threads=4, cache=cache, device=device) as own:
        for _ in range(3):
            batches = [batch.to("cpu") for batch in own]
            rows = torch.cat([batch.labels for batch in batches]).tolist()
            assert sorted(rows) == list(range(2000))
            np.testing.assert_array_equal(torch.cat([b.images for b in batches]), images[rows])


def test_items_that_change_after_the_scan(device):
    whole = np.asarray(Image.open(PHOTOS / "chelsea.png"))
    items = [IMAGES[0], IMAGES[1], IMAGES[2], encoded(IMAGES[3]), encoded(IMAGES[4]), IMAGES[5]]
    data = dp.Samples(items)
    turned = IMAGES[1].transpose(1, 0, 2)  # as many bytes as before
    items[:5] = IMAGES[8], turned, whole, encoded(IMAGES[7]), items[4][:-200] + bytes(200)
    with pytest.warns(UserWarning, match="sample 4 is unusable .damaged"):
        batches = each(data, on_error="pad", device=device)
    assert [own.padding.item() for own in batches] == [n == 4 for n in range(6)]
    for batch, expected in zip(batches[:4], [IMAGES[8], turned, whole, IMAGES[7]], strict=True):
        np.testing.assert_array_equal(batch.images[0], expected)


def test_items_that_go_bad_in_a_worker_among_good_ones(tmp_path, device):
    paths = [tmp_path / f"{n}.png" for n in range(8)]
    for path, image in zip(paths, IMAGES, strict=False):
        path.write_bytes(encoded(image))
    items = [(path, n, IMAGES[n, ..., 0]) for n, path in enumerate(paths)]
    data = dp.Samples(items, mask=2, workers=1)
    paths[1].unlink()
    paths[3].write_bytes(b"")
    paths[6].write_bytes(encoded(IMAGES[8]))
    options = {"batch_size": 8, "num_threads": 1, "shuffle": False, "on_error": "pad"}
    with pytest.warns(UserWarning, match="sample [13] is unusable") as warnings:
        (batch,) = dp.Loader(data, PLAIN, device=device, **options)
    assert all(any(why in str(own.message) for own in warnings) for why in ("No such", "empty"))
    assert batch.padding.tolist() == [n in (1, 3) for n in range(8)]
    good = [0, 2, 4, 5, 6, 7]
    np.testing.assert_array_equal(batch.images.cpu()[good], IMAGES[[0, 2, 4, 5, 8, 7]])
    np.testing.assert_array_equal(batch.masks.cpu()[good], IMAGES[good, ..., 0])


def test_volumes_come_whole_from_slow_workers_whatever_the_sockets_timeout(request, device):
    class Scans:
        def __len__(self):
            return 3

        def __getitem__(self, n):
            time.sleep(0.05)
            volume = np.random.default_rng(n).random((2, 128, 128, 128), np.float32)
            return volume, (volume[0] * 5).astype(np.uint8)

    before = socket.getdefaulttimeout()
    request.addfinalizer(lambda: socket.setdefaulttimeout(before))
    socket.setdefaulttimeout(0.001)
    data = dp.Samples(Scans(), mask=1, kind="arrays", workers=1)
    options = {"batch_size": 3, "num_threads": 1, "shuffle": False, "device": device}
    (batch,) = dp.Loader(data, dp.Recipe(dp.DecodeArray()), **options)
    for n in range(3):
        np.testing.assert_array_equal(batch.images[n].cpu(), Scans()[n][0])
        np.testing.assert_array_equal(batch.masks[n].cpu(), Scans()[n][1])


def test_a_data_set_that_still_augments():
    class Random(list):
        def __getitem__(self, n):
            return np.frombuffer(os.urandom(192), np.uint8).reshape(8, 8, 3)

    with pytest.warns(UserWarning, match="Give its transform to the Loader"):
        data = dp.Samples(Random(range(3)))
    assert not each(data)[0].images.equal(each(data)[0].images)


def test_a_data_set_that_cannot_be_pickled():
    class Locked(list):
        lock = threading.Lock()

    with pytest.raises(TypeError, match="give workers=0"):
        dp.Samples(Locked(IMAGES), workers=1)
    assert len(dp.Samples(Locked(IMAGES), workers=0)) == 9


SCRIPT = """
import os, sys, time
import dali_norm.pipelines as dp, numpy as np
print("the script runs", flush=True)

class Slow:
    def __len__(self):
        return 64
    def __getitem__(self, n):
        if os.path.exists("slow"):
            open(f"{os.getpid()}.pid", "w").close()
            time.sleep(600)
        return np.full((8, 8, 3), n, np.uint8), n

data = dp.Samples(Slow(), workers=2)
open("slow", "w").close()
for batch in dp.Loader(data, batch_size=4, device="cpu"):
    pass
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda own: own.name)
def test_workers_do_not_run_the_script_and_end_with_it(tmp_path, number):
    (tmp_path / "script.py").write_text(SCRIPT)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment(), **options
    ) as script:
        while not list(tmp_path.glob("*.pid")) and script.poll() is None:
            time.sleep(0.1)
        script.send_signal(number)
        try:
            # The workers have the same pipe, so this also waits for them.
            output = script.communicate(timeout=30)[0]
        finally:
            script.kill()
    assert output.count("the script runs") == 1 and script.returncode == -number, output


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    import datasets

    root, images = tmp_path_factory.mktemp("parquet"), [photo(40 + n, 30) for n in range(12)]
    columns = {
        "img": [
            {"bytes": encoded(x, "JPEG" if n % 4 else "PNG"), "path": None}
            for n, x in enumerate(images)
        ],
        "seg": [x.convert("L") for x in images],
        "breed": [n % 3 for n in range(12)],
        "caption": [f"é {n}" for n in range(12)],
    }
    features = datasets.Features(
        img=datasets.Image(), seg=datasets.Image(), breed=datasets.ClassLabel(names=[*"cba"]),
        caption=datasets.Value("string"),
    )  # fmt: skip
    datasets.Dataset.from_dict(columns, features).to_parquet(root / "a.parquet", batch_size=5)
    return datasets.Dataset.from_parquet(str(root / "a.parquet"), cache_dir=str(root))


@pytest.mark.parametrize("change", ["none", "shuffle", "filter", "slice", "torch", "pickle"])
def test_parquet_gives_what_datasets_gives(parquet, change):
    changed = {
        "shuffle": lambda: parquet.shuffle(1),
        "filter": lambda: parquet.filter(lambda n: n != 1, input_columns="breed"),
        "slice": lambda: parquet.select(range(3, 11)),
    }.get(change, lambda: parquet)()
    given = changed.with_format("torch") if change == "torch" else changed
    data = dp.Samples(given, mask="seg", fields=["caption"])
    data = pickle.loads(pickle.dumps(data)) if change == "pickle" else data
    assert data.classes == [*"cba"] and data.is_located
    for batch, theirs in zip(each(data, device="cpu"), changed, strict=True):
        np.testing.assert_array_equal(batch.images[0], theirs["img"])
        np.testing.assert_array_equal(batch.masks[0], theirs["seg"])
        assert (batch.labels.item(), batch.fields["caption"]) == (
            theirs["breed"],
            [theirs["caption"]],
        )


def test_a_hugging_face_set_s_jpegs_stay_encoded(parquet, device):
    data = dp.Samples(parquet.remove_columns("seg"))
    assert data.stored("image", 1).startswith(b"\xff\xd8")
    assert dp.check(data, "train", cache="1MB", device=device).ok
    with pytest.raises(ValueError, match="expected `image` to name one"):
        dp.Samples(parquet)


def test_a_hugging_face_set_of_paths_with_gaps_or_with_a_transform(parquet):
    import datasets

    def of(*images):
        return datasets.Dataset.from_dict(
            {"image": [*images]}, datasets.Features(image=datasets.Image())
        )

    paths = [str(PHOTOS / name) for name in ("chelsea.png", "rocket.jpg")]
    content = {"bytes": (PHOTOS / "rocket.jpg").read_bytes(), "path": None}
    for dataset in of(*paths), of(paths[0], content):
        for batch, path in zip(
            each(dp.Samples(dataset, workers=0), device="cpu"), paths, strict=True
        ):
            np.testing.assert_array_equal(batch.images[0], Image.open(path).convert("RGB"))
    with pytest.warns(UserWarning, match="sample 1"):
        assert dp.Samples(of(content, None)).rows == [0]
    small = parquet.with_transform(lambda rows: rows | {"img": [x.reduce(2) for x in rows["img"]]})
    assert each(dp.Samples(small, "img", workers=0))[0].images.shape == (1, 15, 20, 3)


def test_a_hugging_face_set_s_labels_are_never_lost(parquet):
    numbered = parquet.select_columns(["img", "caption"]).add_column("target", range(12))
    assert dp.Samples(numbered.rename_column("target", "labels")).labels == list(range(12))
    with pytest.raises(ValueError, match="expected `label` to name one of them, or to be None"):
        dp.Samples(numbered)
    for options in {"label": None}, {"fields": ["target"]}:
        assert dp.Samples(numbered, **options).labels == [0] * 12
    assert dp.Samples(parquet, mask="seg", fields=["breed"]).labels == [0, 1, 2] * 4


@pytest.mark.parametrize("format", [None, "torch"])
def test_a_hugging_face_set_of_arrays(format):
    import datasets

    bands, ids = noise(3, 8, 9, 13, dtype="u2"), noise(3, 8, 9) // 9
    features = datasets.Features(
        image=datasets.Array3D((8, 9, 13), "uint16"), label=datasets.Array2D((8, 9), "uint8")
    )
    dataset = datasets.Dataset.from_dict({"image": bands, "label": ids}, features)
    data = dp.Samples(dataset.with_format(format), mask="label", kind="bands", workers=0)
    assert data.dtype == types.UINT16
    for n, batch in enumerate(each(data, dp.Recipe(dp.DecodeBands()))):
        np.testing.assert_array_equal(batch.images[0], bands[n])
        np.testing.assert_array_equal(batch.masks[0], ids[n])
