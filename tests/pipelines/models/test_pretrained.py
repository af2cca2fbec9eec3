"""`pretrained`, judged by each library's own transform."""

import http.server
import json
import threading

import dali_norm.pipelines as dp
import numpy as np
import pytest
import timm
import torchvision
import transformers
from nvidia.dali import types
from packaging.version import Version
from PIL import Image

from folders import assert_refused, cli, encoded, noise, python, write

PROCESSORS = [
    "ViT", "DeiT", "Beit", "CLIP", "Bit", "Blip", "Siglip", "ConvNext",
    "MobileNetV1", "MobileNetV2",
]  # fmt: skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sizes = [(375, 500), (500, 333), (231, 227), (40, 17), (30, 45), (600, 259), (64, 90), (7, 200)]
    files = {f"{h}x{w}.png": encoded(noise(h, w, 3)) for h, w in sizes}
    return dp.Folder(write(tmp_path_factory.mktemp("sizes"), files))


def assert_matches(recipe, transform, folder, device="cpu"):
    for path, ours in recipe.run(folder, device=device):
        theirs = np.asarray(transform(Image.open(path)), np.float32)
        np.testing.assert_allclose(ours, theirs, 0, 1e-5, False, path, strict=True)


def by_pillow(family):
    name = f"{family}ImageProcessor"
    return getattr(transformers, f"{name}Pil", None) or getattr(transformers, name)


def transform_of(processor):
    return lambda image: processor(image)["pixel_values"][0]


def saved(path, **files):
    return write(path, {f"{name}.json": json.dumps(x).encode() for name, x in files.items()})


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(3, 45, 45), (3, 48, 30)], ids=str)
def test_timm_data_configs(folder, mode, size, device):
    if mode == "center" and size[1] != size[2] and Version(timm.__version__) < Version("1.0.31"):
        pytest.skip("this timm ignores `interpolation` here")
    config = {
        "input_size": size, "crop_mode": mode, "crop_pct": 0.9, "interpolation": "bicubic",
        "mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.25),
    }  # fmt: skip
    assert_matches(dp.pretrained(config), timm.data.create_transform(**config), folder, device)
    dp.check(folder, dp.pretrained(config), device=device).assert_ok()


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet18.tv_in1k", "test_vit"])
def test_timm_models(folder, name, tmp_path):
    model = timm.create_model(name)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert_matches(dp.pretrained(model), transform, folder)
    timm.models._hub.save_config_for_hf(model, tmp_path / "config.json")
    assert_matches(dp.pretrained(tmp_path), transform, folder)


@pytest.mark.parametrize("family", PROCESSORS)
def test_processors_and_their_defaults(folder, family, tmp_path):
    processor = by_pillow(family)()
    transform = transform_of(processor)
    assert_matches(dp.pretrained(processor), transform, folder)
    assert_matches(
        dp.pretrained(getattr(transformers, f"{family}ImageProcessor")()), transform, folder
    )
    saved(tmp_path, preprocessor_config={"feature_extractor_type": f"{family}FeatureExtractor"})
    assert_matches(dp.pretrained(tmp_path), transform, folder)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ViT", {"size": 40, "resample": 1}),
        ("ViT", {"size": {"shortest_edge": 31}, "do_normalize": False}),
        ("DeiT", {"size": 33, "crop_size": {"height": 40, "width": 20}, "resample": 0}),
        ("CLIP", {"size": 37, "crop_size": 36, "rescale_factor": 1 / 127.5}),
        ("Bit", {"do_resize": False, "crop_size": 50}),
        ("Siglip", {"size": {"height": 20, "width": 31}, "image_mean": 0.4}),
        ("ConvNext", {"size": 57, "crop_pct": 0.9}),
        ("ConvNext", {"size": 32, "do_rescale": False, "image_mean": 120, "image_std": 60}),
    ],
    ids=str,
)
def test_processors_settings(folder, family, settings, tmp_path, device):
    processor = by_pillow(family)(**settings)
    saved(
        tmp_path, preprocessor_config={"image_processor_type": f"{family}ImageProcessor"} | settings
    )
    for model in processor, tmp_path:
        assert_matches(dp.pretrained(model), transform_of(processor), folder, device)


@pytest.mark.parametrize(
    "name",
    [
        "ResNet18_Weights.IMAGENET1K_V1", "ResNet50_Weights.IMAGENET1K_V2",
        "Swin_T_Weights.IMAGENET1K_V1", "FCN_ResNet50_Weights.COCO_WITH_VOC_LABELS_V1",
    ],
)  # fmt: skip
def test_torchvision_weights(folder, name, device):
    weights = torchvision.models.get_weight(name)
    for model in weights, weights.transforms():
        assert_matches(dp.pretrained(model), weights.transforms(), folder.subset([0, 1, 2]), device)


@pytest.mark.hub
def test_a_timm_name(folder):
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for name in "timm/resnet18.a1_in1k", "hf-hub:timm/resnet18.a1_in1k":
        assert_matches(dp.pretrained(name), transform, folder)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("google/vit-base-patch16-224", "ViT"),
        ("microsoft/resnet-50", "ConvNext"),
        ("facebook/dinov2-small", "Bit"),
    ],
)
def test_hugging_face_names(folder, name, family):
    processor = by_pillow(family).from_pretrained(name)
    assert_matches(dp.pretrained(name), transform_of(processor), folder)
    assert_matches(dp.pretrained(processor), transform_of(processor), folder)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"preprocessor_config": {"image_processor_type": "DINOv3ViTImageProcessorFast"}},
            "DINOv3",
        ),
        ({"preprocessor_config": {}, "config": {"model_type": "detr"}}, "`model_type` is 'detr'"),
        ({"config": {"pretrained_cfg": {"input_size": [1, 28, 28]}}}, "`input_size`"),
        (
            {"config": {"pretrained_cfg": {"input_size": [3, 8, 8], "interpolation": "box"}}},
            "'box'",
        ),
        (
            {"config": {"pretrained_cfg": {"input_size": [3, 8, 8], "mean": np.nan}}},
            "`mean` is nan",
        ),
        ({"config": {"pretrained_cfg": {"input_size": [3, 8, 8], "crop_pct": "1"}}}, "`crop_pct`"),
        (
            {"preprocessor_config": {"size": "224"}, "config": {"model_type": "vit"}},
            "`size` is '224'",
        ),
        ({"config": {"model_type": "bert"}}, "Found neither"),
        ({"config": [1]}, "config.json is not a usable configuration"),
    ],
)
def test_configurations_that_are_refused(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        dp.pretrained(saved(tmp_path, **files))


@pytest.mark.parametrize(
    "settings",
    [{"do_pad": True}, {"resample": 5}, {"size": {"shortest_edge": 8, "longest_edge": 9}}],
    ids=str,
)
def test_settings_that_are_refused_by_name(settings):
    with pytest.raises(ValueError, match=f"`{next(iter(settings))}` is"):
        dp.pretrained(by_pillow("ViT")(**settings))


def test_other_things_are_refused():
    with pytest.raises(TypeError, match="`model` is a ResNet"):
        dp.pretrained(torchvision.models.resnet18())
    with pytest.raises(ValueError, match="ObjectDetection"):
        dp.pretrained(torchvision.models.detection.SSD300_VGG16_Weights.DEFAULT)
    with pytest.raises(ValueError, match="is no folder"):
        dp.pretrained("./no/such/folder")


def test_dtype(folder):
    (_, ours), *_ = dp.pretrained({"input_size": (3, 8, 8)}, dtype=types.FLOAT16).run(folder)
    assert ours.dtype == np.float16


def test_on_the_command_line(folder, tmp_path):
    model = saved(tmp_path / "model", config={"pretrained_cfg": {"input_size": [3, 20, 20]}})
    result = cli("check", folder.path, "--model", model, "--json")
    assert [row["name"] for row in json.loads(result.stdout)["stages"]][2:4] == [
        "resize",
        "center_crop",
    ]
    assert cli("augment", folder.path, "--model", model, "--out", tmp_path / "out").exit_code == 0
    assert np.load(next((tmp_path / "out").glob("*.npy"))).shape == (3, 20, 20)
    assert_refused(cli("check", folder.path, "--model", model, "--pipeline", "default"), "only one")


def test_a_whole_processor_s_file_wins_over_the_older_one(folder, tmp_path):
    newer = by_pillow("CLIP")(size={"shortest_edge": 40}, crop_size=32)
    saved(tmp_path, processor_config={"image_processor": json.loads(newer.to_json_string())})
    assert_matches(dp.pretrained(tmp_path), transform_of(newer), folder)
    by_pillow("CLIP")(crop_size=32, image_mean=0.3).save_pretrained(tmp_path)
    theirs = by_pillow("CLIP").from_pretrained(tmp_path)
    assert_matches(dp.pretrained(tmp_path), transform_of(theirs), folder)


@pytest.mark.parametrize("family", ["ViT", "CLIP"])
@pytest.mark.parametrize(
    "name", ["do_normalize", "do_rescale", "do_center_crop", "do_resize", "default_to_square"]
)
def test_a_setting_that_is_null(folder, family, name, tmp_path):
    config = {"image_processor_type": f"{family}ImageProcessor", "size": 40, "crop_size": 32}
    config |= {"image_mean": 100, "image_std": 90} if name == "do_rescale" else {}
    saved(tmp_path, preprocessor_config=config | {name: None})
    theirs = by_pillow(family).from_pretrained(tmp_path)
    for model in tmp_path, theirs:
        assert_matches(dp.pretrained(model), transform_of(theirs), folder)


@pytest.mark.parametrize("reduces", [False, True])
@pytest.mark.parametrize("family", ["Beit", "MobileNetV2"])
def test_masks_are_numbered_as_by_the_processor(family, reduces, tmp_path, device):
    # BEiT's processor would blend the ids of a mask that it resizes.
    sides = (224, 224) if family == "Beit" else (300, 400)
    image, mask = noise(*sides, 3), noise(*sides)
    write(tmp_path, {"x.png": encoded(image), "y.png": encoded(mask)})
    processor = by_pillow(family)(do_reduce_labels=reduces)
    theirs = processor(Image.fromarray(image), segmentation_maps=Image.fromarray(mask))["labels"]
    data, recipe = dp.Files(["x.png"], masks=["y.png"], root=tmp_path), dp.pretrained(processor)
    ((_, masks),) = dp.Loader(data, recipe, device=device)
    np.testing.assert_array_equal(masks.cpu(), theirs)
    dp.check(data, recipe, device=device).assert_ok()


def test_a_timm_dictionary_with_no_interpolation(folder):
    config = {"input_size": (3, 45, 45)}
    assert_matches(dp.pretrained(config), timm.data.create_transform(**config), folder)


class GatedHub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("X-Error-Message", "Access to model a/b is restricted.")
        self.end_headers()


def test_a_gated_model_gets_the_hub_s_reason(tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), GatedHub) as server:
        threading.Thread(target=server.serve_forever).start()
        program = """
import dali_norm.pipelines as dp
try:
    dp.pretrained("a/b")
except ValueError as error:
    print(error)"""
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        try:
            said = python("-c", program, **hub, HF_HUB_OFFLINE="0", NO_PROXY="127.0.0.1")
        finally:
            server.shutdown()
    assert "gated" in said and "Access to model a/b is restricted." in said
