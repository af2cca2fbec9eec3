"""Programs written against a release keep working, and what they stored still opens."""

import importlib
import itertools
import json

import dali_norm.pipelines as dp
import numpy as np
import pytest

import surface
from store import PHOTOS, STORED, endless, strong_loader, strong_values

pytest.importorskip("torch")
# Members that no manual showed to users.
INSIDES = {"describe_skipped", "name_the_culprit"}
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
        assert parameter in current
        assert parameter[1] != "POSITIONAL_OR_KEYWORD" or current[place] == parameter
    added = [parameter for parameter in current if parameter not in released]
    assert all(default is not None or kind.startswith("VAR_") for _, kind, default in added)


@pytest.mark.parametrize(("name", "released"), stored("names"))
def test_a_name_keeps_its_signature_and_its_module(name, released):
    current = surface.names()[name]
    assert_calls_still_bind(released.get("parameters") or [], current.get("parameters") or [])
    for member, parameters in released.get("members", {}).items():
        if member not in INSIDES:
            assert_calls_still_bind(parameters or [], current["members"][member] or [])
    package, _, short = name.rpartition(".")
    if "module" in released and "._" not in released["module"]:
        at_old_path = getattr(importlib.import_module(released["module"]), short)
        assert at_old_path is getattr(importlib.import_module(package), short)


@pytest.mark.parametrize("part", [surface.flags, surface.schemas])
def test_flags_and_schemas_only_grow(part):
    released = dict(case.values for case in stored(part.__name__))
    current = part()
    assert released and {key: current.get(key) for key in released} == released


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
