"""The plugin's random operators give the values of DALI's, so that a seed means one thing."""

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.stages import crops, draws
from dali_norm.pipelines.stages.maps import Extents
from nvidia.dali import Pipeline, fn, types

CROPS = dp.RandomCrop(22, padding=(1, 2, 3, 4)), dp.RandomCrop((30, 40), 1, pad_if_needed=True)


def drawn():
    with Pipeline(50, 1, None, seed=3) as pipeline:
        sides = fn.cast(draws.drawn_from(range(20, 50), 2), dtype=types.INT64)
        pipeline.set_outputs(
            draws.batch_share(0.2),
            draws.batch_share(3.0),
            draws.uniform(25),
            draws.uniform(3, in_double=True),
            *(crop.draw_for(Extents(sides, "HW"))["start"] for crop in CROPS),
            *(draws.coin_flip(probability) for probability in (0, 0.3, 1)),
            draws.looked_up(draws.drawn_from([2, 0, 1], 2), [0.5, -2, 7]),
        )
    runs = [[np.array(batch.as_tensor()) for batch in pipeline.run()] for _ in range(3)]
    return [[shares[0], other_shares[0], *rest] for shares, other_shares, *rest in runs]


def test_without_the_plugin_dali_draws_the_same(monkeypatch):
    expected = drawn()
    for module in draws, crops:
        monkeypatch.setattr(module, "has_plugin", lambda: False)
    monkeypatch.delattr(fn.plugin, "norm_stages")
    np.testing.assert_equal(drawn(), expected)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: draws.uniform(0), "`count` is 0"),
        (lambda: draws.coin_flip(2), "`probability` is 2"),
        (lambda: draws.batch_share(0.0), "`alpha` is 0"),
        (lambda: draws.looked_up(draws.drawn_from([1], 1), [5]), "no place 1"),
    ],
)
def test_bad_arguments(draw, message):
    with Pipeline(1, 1, None) as pipeline:
        pipeline.set_outputs(draw())
    with pytest.raises(ValueError, match=message):
        pipeline.run()
