import numpy as np

from folders import python
from scans import nifti

WITHIN_3_GB = """
import sys, dali_norm.pipelines as dp
data = dp.Files(sys.argv[1:2], masks=sys.argv[2:], kind="arrays")
statistics = dp.compute_statistics(data, percentiles=[0.5, 99.5], over="foreground")
report = dp.check(data, "patches", device="cpu")
assert report.ok and not report.unchecked, report
peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(*statistics.percentiles["0.5"], peak)
"""


def test_check_and_statistics_of_a_ct_take_under_3_gb(tmp_path):
    x = np.random.default_rng(0).integers(24, 2000, (340, 512, 512), np.int16).T
    files = (
        nifti(tmp_path / "x.nii", x, scl_slope=1, scl_inter=-1024),
        nifti(tmp_path / "y.nii", (x > 1990).view("u1")),
    )
    lowest, kilobytes = map(float, python("-c", WITHIN_3_GB, *files).split())
    assert lowest == 1991 - 1024 and kilobytes * 1024 < 3e9
