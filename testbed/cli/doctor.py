import typer


def doctor() -> None:
    """Say what this machine can run, the fastest link it holds, and how to fix the rest."""
    from testbed.experiment.doctor import can_run, examine

    for finding in examine():
        print(f"{'ok' if finding.fine else 'NO':2}  {finding.topic:18}  {finding.text}", flush=True)
    raise typer.Exit(0 if can_run() else 1)
