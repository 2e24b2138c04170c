"""Runs the studies, or resumes them, and prints each finding beside its target."""

import argparse
from pathlib import Path

import testbed
from benchmarks.table import Result, tabulate
from reproductions.noise import channel, learning
from reproductions.sweeps import require_complete

STUDIES = {
    "convex": learning.CONVEX,
    "digits": learning.DIGITS,
    "variance": channel.VARIANCE,
    "holes": channel.HOLES,
    "weighting": learning.WEIGHTING,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reproductions.noise", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--out", type=Path, default=Path("results/reproduce-noise"))
    parser.add_argument("--jobs", type=int, help="runs at once")
    parser.add_argument("--redraw", action="store_true", help="use the runs that are there")
    options = parser.parse_args()

    results, figures = [], options.out / "figures"
    for name in options.only:
        study, folder = STUDIES[name], options.out / name
        if not options.redraw:
            untimed = {"compute": None}  # Nothing here measures time.
            testbed.sweep(
                study.scenario,
                untimed,
                out=folder,
                jobs=options.jobs,
                run_reports=False,
                **study.grid,
            )
        require_complete(folder)
        results += [Result(name, ""), *study.analyse(testbed.load(folder, "rounds"), figures)]
    tabulate(results, options.out / "findings.csv", (52, 30, 14))
    print(f"Figures: {figures}")


if __name__ == "__main__":
    try:
        main()
    except (testbed.InputError, testbed.RunError) as error:
        raise SystemExit(f"error: {error}") from None
