"""The Python examples of the README and the manual run as they stand."""

import re
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    pytest.param(example, id=f"{page.stem}-{index}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for index, example in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_example(example, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(example, names := {"__name__": __name__})
    for test in (value for name, value in names.items() if name.startswith("test_")):
        test()


def test_the_readme_s_first_example(device, monkeypatch):
    example = re.search(r"```py\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    if device == "cpu":
        example = example.replace("device_id=0", "device_id=None").replace('"mixed"', '"cpu"')
    monkeypatch.chdir(ROOT)
    names = {}
    exec(example.replace("data/train", "samples"), names)
    images, labels = names["train"]().run()
    images = np.array(images.as_cpu().as_tensor())
    assert (images.shape, images.dtype, len(labels)) == ((256, 3, 224, 224), np.float16, 256)
    np.testing.assert_allclose(images[:8].std(axis=(2, 3), dtype=np.float64), 1, atol=1e-3)
