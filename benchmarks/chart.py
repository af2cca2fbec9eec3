"""Draws what `gpu.py --json` wrote, as multiples of the floor: chart.py IN.json OUT.svg"""

import json
import math
import sys
from pathlib import Path

COLOURS = {
    "dali-norm": "#76b900",
    "torch.compile": "#e8853d",
    "PyTorch": "#b9a28f",
    "stock DALI": "#5b7c99",
}
LEFT, TOP, BAR, PER_DOUBLING, TICKS = 130, 60, 11, 80, 8


def x_of(ratio: float) -> float:
    return LEFT + PER_DOUBLING * math.log2(ratio)


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    rows = {name: row for name, row in json.loads(source.read_text()).items() if row["target"]}
    bottom = TOP + len(rows) * (len(COLOURS) + 1) * BAR
    parts = ['<text x="10" y="20" font-size="14">GPU time as a multiple of a memory copy</text>']
    for index, (name, colour) in enumerate(COLOURS.items()):
        x = LEFT + 120 * index
        parts += [
            f'<rect x="{x}" y="34" width="10" height="10" fill="{colour}"/>',
            f'<text x="{x + 15}" y="43">{name}</text>',
        ]
    for ratio in (2**power for power in range(TICKS)):
        parts += [
            f'<path d="M{x_of(ratio)} {TOP - 5}V{bottom}" stroke="#ddd"/>',
            f'<text x="{x_of(ratio) - 5}" y="{bottom + 14}">{ratio}x</text>',
        ]
    for index, (workload, row) in enumerate(rows.items()):
        y = TOP + index * (len(COLOURS) + 1) * BAR
        parts.append(f'<text x="10" y="{y + 2 * BAR}">{workload}</text>')
        for name in (name for name in COLOURS if name in row):
            ratio = row[name] / row["floor"]
            end = x_of(ratio)
            parts += [
                f'<path d="M{LEFT} {y + 5}H{end:.1f}" stroke="{COLOURS[name]}" stroke-width="9"/>',
                f'<text x="{end + 4:.1f}" y="{y + 9}" font-size="10">{ratio:.2f}</text>',
            ]
            y += BAR
    size = f'width="{x_of(2 ** (TICKS - 1)) + 50:.0f}" height="{bottom + 25}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    target.write_text("\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
