"""Runs the cases, or resumes them, and prints each finding beside its target."""

import argparse
from pathlib import Path

import testbed
from benchmarks.table import Result, tabulate
from reproductions.nncodec import analysis
from reproductions.nncodec.cases import CASES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reproductions.nncodec", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("results/reproduce-nncodec"))
    parser.add_argument("--seeds", type=int, help="for every case, in place of its own number")
    parser.add_argument("--redraw", action="store_true", help="use the runs that are there")
    options = parser.parse_args()

    if not options.redraw:
        for name in options.only:
            scenario, seeds = CASES[name].scenario, options.seeds or CASES[name].seeds
            testbed.sweep(scenario, repeats=seeds, out=options.out / name, run_reports=False)
    begun = [folder for name in CASES if (folder := options.out / name).exists()]
    runs = {
        folder.name: analysis.read_case(folder) for folder in begun if len(testbed.load(folder))
    }
    if not runs:
        raise testbed.InputError(f"{options.out} holds no runs. Leave out --redraw to make them.")
    figures = options.out / "figures"
    sections = {
        "Bytes against accuracy: UCC 5G": analysis.compression(runs, figures),
        "Mean relative error: UCC 5G": analysis.prediction(runs),
        f"Split learning: {analysis.cifar_name()}": analysis.split(runs),
        "Larger models at 30% loss: UCC 5G": analysis.sizes(runs),
    }
    results = []
    for title, section in sections.items():
        if found := list(section):
            results += [Result(title, ""), *found]
    tabulate(results, options.out / "findings.csv", (44, 70, 16))
    print(f"Figures: {figures}")


if __name__ == "__main__":
    try:
        main()
    except (testbed.InputError, testbed.RunError) as error:
        raise SystemExit(f"error: {error}") from None
