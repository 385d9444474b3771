"""Draws the chart in docs/performance.md: onepass's speed over that of each program's best peer.

python benchmarks/run.py --json run.json
python tools/draw_chart.py run.json > docs/images/ratios.svg
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "benchmarks"))
from inputs import FAMILIES

SUBJECT = "onepass"
PEERS = {"numpy": "NumPy", "numexpr": "numexpr", "jax": "JAX", "torch": "PyTorch", "sparse": "Sparse product"}
WIDTH, LEFT, RIGHT, TOP, ROW = 740, 215, 560, 62, 17
# It has a background of its own, since a page's theme need not be the system's.
STYLE = """
svg { --page: #fff; --ink: #1f2328; --faint: #59636e; --grid: #dde2e7; --win: #2563eb; --loss: #c2410c }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --ink: #e6edf3; --faint: #9ba5b0; --grid: #30363d; --win: #58a6ff; --loss: #ffa057 }
}
text { font: 12px system-ui, sans-serif; fill: var(--ink); dominant-baseline: central }
.page { fill: var(--page) } .grid { stroke: var(--grid) } .even { stroke: var(--ink) }
.faint { fill: var(--faint) } .win { fill: var(--win) } .loss { fill: var(--loss) }
.bold { font-weight: 600 } .end { text-anchor: end } .middle { text-anchor: middle }
"""


def against_best_peer(results: dict, program: str) -> tuple[float, str]:
    """Wrong answers do not count, and a chart with one of ours would mislead."""
    times = {engine: found[program]["ms"] for engine, found in results.items() if found[program].get("right")}
    if SUBJECT not in times or len(times) < 2:
        sys.exit(f"{program} needs a right answer from {SUBJECT} and from a peer")
    ours = times.pop(SUBJECT)
    peer = min(times, key=times.get)
    return times[peer] / ours, PEERS.get(peer, peer.capitalize())


def text(x: float, y: float, words: str, classes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{classes}">{words}</text>'


def chart(families: dict[str, dict[str, tuple[float, str]]]) -> str:
    octaves = [math.log2(ratio) for programs in families.values() for ratio, _ in programs.values()]
    low, high = min(-1, math.floor(min(octaves))), max(1, math.ceil(max(octaves)))

    def place(octave: float) -> float:
        return LEFT + (RIGHT - LEFT) * (octave - low) / (high - low)

    rows, y = [], TOP
    for family, programs in families.items():
        mean = statistics.geometric_mean(ratio for ratio, _ in programs.values())
        rows += [text(16, y, family.capitalize(), "bold"), text(RIGHT + 52, y, f"{mean:.2f}x", "bold end")]
        rows.append(text(RIGHT + 62, y, "geometric mean", "faint"))
        for program, (ratio, peer) in sorted(programs.items(), key=lambda item: -item[1][0]):
            y += ROW
            start, end = sorted([place(0), place(math.log2(ratio))])
            kind = "win" if ratio >= 1 else "loss"
            rows += [
                text(28, y, program),
                f'<rect x="{start:.1f}" y="{y - 5}" width="{max(end - start, 1):.1f}" height="10" class="{kind}"/>',
                text(RIGHT + 52, y, f"{ratio:.2f}x", "end" if ratio >= 1 else "end bold loss"),
                text(RIGHT + 62, y, peer, "faint"),
            ]
        y += ROW + 8
    title, grid = "Speed of onepass over the fastest peer for each program (log scale; left of 1x is a loss)", []
    for octave in range(low, high + 1):
        grid.append(f'<path d="M{place(octave):.1f} {TOP - 8}V{y - 14}" class="{"grid" if octave else "even"}"/>')
        grid.append(text(place(octave), TOP - 18, f"{2.0**octave:g}x", "middle faint"))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {y}" role="img">'
    page = f'<title>{title}</title><style>{STYLE}</style><rect width="100%" height="100%" rx="6" class="page"/>'
    return "\n".join([head, page, text(16, 18, title, "bold"), *grid, *rows, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("json", type=Path, nargs="+", help="from run.py; a later file's programs replace an earlier's")
    results: dict[str, dict] = {}
    for path in parser.parse_args().json:
        for engine, found in json.loads(path.read_text()).items():
            results.setdefault(engine, {}).update(found)
    if missing := [name for family in FAMILIES.values() for name in family if name not in results.get(SUBJECT, ())]:
        sys.exit(f"there are no results for {', '.join(missing)}")
    print(chart({family: {x: against_best_peer(results, x) for x in names} for family, names in FAMILIES.items()}))


if __name__ == "__main__":
    main()
