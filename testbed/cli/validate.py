import typer

from testbed.cli.options import ScenarioArgument, SetOption


def validate(scenario: ScenarioArgument, sets: SetOption = None) -> None:
    """Print the resolved scenario, or what is wrong with it. Starts nothing."""
    from testbed.scenario import read

    typer.echo(read(scenario, sets or ()).resolve().to_yaml(), nl=False)
