"""A recipe that is called on images at hand."""

import pickle

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.recipes.calling import Calls
from PIL import Image

from folders import PHOTOS, deep_png, encoded, noise, photo

PATHS = sorted(PHOTOS.glob("*g"))


def test_it_gives_what_the_loader_gives_from_one_pipeline(device, monkeypatch):
    recipe = dp.validation()
    (batch,) = dp.Loader(PHOTOS, recipe, shuffle=False, device=device)
    found = recipe(
        [PATHS[0].read_bytes(), Image.open(PATHS[1]), np.array(Image.open(PATHS[2])), *PATHS[3:]],
        device=device,
    )
    # On the GPU, two decoders of a JPEG are up to 4 levels from Pillow's.
    assert found[:3].equal(batch.images[:3]) and (found - batch.images).abs().max() <= 0.14 * (
        device == "gpu"
    )
    assert pickle.loads(pickle.dumps(recipe)) == recipe
    monkeypatch.delattr(Calls, "_new")
    assert recipe([Image.open(PATHS[2])], device=device).equal(found[2:3])
    assert recipe([PATHS[0], Image.open(PATHS[1])] * 9, device=device)[:2].equal(
        found[:2]
    ) and found[0].equal(batch.images[0])


def test_draws_go_on_and_views_are_a_list(device):
    recipe = dp.multi_crop(16, local_size=8, local_views=1)
    first, second = (recipe([photo()] * 40, device=device) for _ in range(2))
    assert [x.shape[::3] for x in first] == [(40, 16), (40, 16), (40, 8)]
    assert not first[0].equal(second[0])


def test_deep_images_and_volumes(device):
    deep, volume = noise(9, 8, 3, dtype="u2"), noise(2, 128, 128, 128, dtype="f4")
    found = dp.Recipe(dp.Decode())([deep_png(deep), deep, np.ones((9, 8, 3), "u1")], device=device)
    np.testing.assert_array_equal(found.cpu(), [deep, deep, np.full_like(deep, 257)])
    expected = (volume - volume.mean((1, 2, 3), float, keepdims=True)) / volume.std(
        (1, 2, 3), float, keepdims=True
    )
    assert np.abs(dp.volumes()([volume], device=device)[0].cpu().numpy() - expected).max() < 1e-4


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "expected a list"),
        (b"text", "expected a list"),
        (np.zeros((9, 9, 3), np.uint8), "expected a list"),
        ([photo(), b"text"], "Image 1 is unusable: not an image"),
        ([photo(), "missing.jpg"], "Image 1 is unusable: .*missing.jpg"),
        ([encoded(photo(), "JPEG")[:700]], "Image 0 is unusable: damaged"),
        ([photo(), photo(8, 8)], "smaller than its size"),
    ],
)
def test_after_a_bad_call_it_still_works(images, message, device):
    recipe = dp.Recipe(dp.Decode(), dp.RandomCrop(16))
    with pytest.raises((TypeError, ValueError), match=message):
        recipe(images, device=device)
    assert recipe([photo()], device=device).shape == (1, 16, 16, 3)
