"""`make bench`. Prints each figure as it is measured, and then the medians."""

import argparse
import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import traceback
from collections import defaultdict

from benchmarks import bed, goals
from benchmarks.bed import FULL
from benchmarks.rows import ROWS

ISOLATED = "BENCH_ISOLATED"
SHORT = 50


def measure(row, variables, count, with_peers, failed):
    try:
        for name, figure in row(variables, count):
            if name != "peers":
                yield name, figure
            elif with_peers:
                yield from figure
    except Exception:  # the other rows take too long to lose
        traceback.print_exc()
        failed.append(row.__name__)


def main():
    names = [row.__name__ for rows in ROWS.values() for row in rows]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Needs root, with the test bed down.")
    parser.add_argument("rows", metavar="ROW", nargs="*", help=f"by default all: {', '.join(names)}")
    parser.add_argument("--count", type=int, default=FULL, help="the width of a scatter; other sizes follow it")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-repeats", type=int, default=3, help="in how many of the repeats the peers run")
    parser.add_argument("--short", action="store_true", help=f"--count {SHORT} --repeats 1, to see that all rows work")
    args = parser.parse_args()
    if args.short:
        args.count, args.repeats = SHORT, 1
    if unknown := set(args.rows) - set(names):
        parser.error(f"no such row: {', '.join(unknown)}")
    if not os.environ.get(ISOLATED):
        bed.install()
        os.execvpe("unshare", ["unshare", "--net", *sys.orig_argv], os.environ | {ISOLATED: "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    figures, failed = defaultdict(list), []
    for needs, rows in ROWS.items():
        chosen = [row for row in rows if row.__name__ in (args.rows or names)]
        with bed.running(needs) if needs and chosen else contextlib.nullcontext() as variables:
            for repeat, row in itertools.product(range(args.repeats), chosen):
                for name, figure in measure(row, variables, args.count, repeat < args.peer_repeats, failed):
                    figures[row.__name__, name].append(figure)
                    print(f"{row.__name__}: {name}: {figure:.2f}", file=sys.stderr, flush=True)
    print("| Row | What | Median | Range |\n|---|---|---|---|")
    for (row, name), found in figures.items():
        print(f"| {row} | {name} | {statistics.median(found):.2f} | {min(found):.2f} to {max(found):.2f} |")
    print("", *goals.report({key: statistics.median(found) for key, found in figures.items()}), sep="\n")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


main()
