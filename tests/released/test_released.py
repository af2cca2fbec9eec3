"""Programs written against a release keep working, and what they stored still opens."""

import itertools
import json

import dali_norm.pipelines as dp
import numpy as np
import pytest

import surface
from store import PHOTOS, STORED, endless, strong_loader, strong_values

# Members that no manual showed to users.
INSIDES = {
    "DataSpec": "stored_dtype stored_rank needs_numpy padding feed known_sides is_padding sides_of",
    "Batch": "fills_up",
    **dict.fromkeys(["Folder", "Files"], "describe_skipped examples is_another_look_at mask_rank "
                    "most_pixels name_the_culprit needs_numpy rank"),
    **dict.fromkeys(["CenterCrop", "Normalize", "RandomCrop", "RandomFlip", "RandomResizedCrop",
                     "Resize"], "folded"),
}  # fmt: skip
# Each has its upgrade step in the changelog.
CHANGED_DEFAULTS = {("strict", "KEYWORD_ONLY", "False"): ["strict", "KEYWORD_ONLY", "None"]}


def stored(part):
    return [
        pytest.param(key, value, id=f"{path.name.partition('.')[0]}: {key}")
        for path in sorted(STORED.glob(f"*.{part}.json"))
        for key, value in json.loads(path.read_text()).items()
    ]


@pytest.fixture(autouse=True)
def in_the_top_folder(monkeypatch):
    monkeypatch.chdir(STORED.parents[2])


def assert_calls_still_bind(released, current):
    released = [CHANGED_DEFAULTS.get(tuple(parameter), parameter) for parameter in released]
    for place, parameter in enumerate(released):
        assert parameter in current or parameter[1] == "VAR_KEYWORD"
        assert parameter[1] != "POSITIONAL_OR_KEYWORD" or current[place] == parameter
    added = [parameter for parameter in current if parameter not in released]
    assert all(default is not None or kind.startswith("VAR_") for _, kind, default in added)


@pytest.mark.parametrize(("name", "released"), stored("names"))
def test_a_name_keeps_its_signature(name, released):
    current, insides = surface.names()[name], INSIDES.get(name.rpartition(".")[2], "").split()
    shown = itertools.takewhile(lambda p: p[0] not in insides, released.get("parameters") or [])
    assert_calls_still_bind(list(shown), current.get("parameters") or [])
    for member, parameters in released.get("members", {}).items():
        if member not in insides:
            assert_calls_still_bind(parameters or [], current["members"][member] or [])


@pytest.mark.parametrize("part", [surface.flags, surface.schemas])
def test_flags_and_schemas_only_grow(part):
    released, current = [case.values for case in stored(part.__name__)], part()
    assert released
    for key, value in released:
        if key.endswith(" inputs"):
            assert current[key][0] <= value[0] and value[1] <= current[key][1], key
        else:
            assert current[key] == value, key


@pytest.mark.parametrize(("place", "case"), stored("loaders"))
def test_a_loader_resumes_at_the_same_file(place, case):
    loader = dp.Loader(PHOTOS, dp.train(8), **case["options"])
    loader.load_state_dict(case["state"])
    batches = itertools.islice(endless(loader), len(case["following"]))
    assert [batch.indices.tolist() for batch in batches] == case["following"]


@pytest.mark.parametrize(("recipe", "case"), stored("draws"))
def test_a_loader_resumes_with_the_same_draws(recipe, case):
    loader = strong_loader()
    loader.load_state_dict(case["state"])
    for expected, batch in zip(case["following"], endless(loader), strict=False):
        np.testing.assert_allclose(strong_values(batch), expected, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.statistics.json")), ids=lambda p: p.name)
def test_a_statistics_file_opens_whole(path):
    fields, found = json.loads(path.read_text()), dp.Statistics.load(path).to_json()
    assert {name: found[name] for name in fields} == fields
    dp.check(PHOTOS, dp.validation(8, statistics=path), limit=1).assert_ok()
