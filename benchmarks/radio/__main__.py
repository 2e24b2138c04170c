from benchmarks.command import run_parts
from benchmarks.radio import closed_forms, measured_cell, runs

PARTS = [
    closed_forms.closed_forms,
    measured_cell.real_cell,
    runs.clocks,
    runs.wide,
    runs.hour,
    runs.cell_edge,
]

if __name__ == "__main__":
    run_parts("radio", PARTS, (44, 58, 16))
