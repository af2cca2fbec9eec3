"""The Python examples of the README and the manual run as they stand."""

import re
from pathlib import Path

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
    exec(example, {"__name__": __name__})
