import json

import typer

from testbed.cli.options import LossOption, RepeatsOption, ScenarioArgument, SetOption, VaryOption


def validate(
    scenario: ScenarioArgument,
    sets: SetOption = None,
    loss: LossOption = None,
    vary: VaryOption = None,
    repeats: RepeatsOption = None,
) -> None:
    """Print the resolved scenario, or what is wrong with it or its grid. Starts nothing."""
    from testbed.results.traces import trace_lines
    from testbed.runtime.choice import refuse_impossible
    from testbed.scenario.draft import parse_sets, read

    resolved = read(scenario, sets or ()).resolve()
    refuse_impossible(resolved)
    scenarios = [resolved]
    if resolved.sweep or vary or loss is not None or repeats is not None:
        from testbed.experiment.sweep.plan import plan_sweep
        from testbed.experiment.sweep.values import parse_axes

        axes = parse_axes(loss, vary or ())
        plan = plan_sweep(read(scenario), parse_sets(sets or ()), axes, {}, repeats)
        scenarios += [trial.scenario for trial in plan.trials if not trial.repeat]
    typer.echo(resolved.to_yaml(), nl=False)
    for line in dict.fromkeys(line for each in scenarios for line in trace_lines(each)):
        typer.echo(line, err=True)


def schema() -> None:
    """Print the JSON Schema of a scenario file, for editors."""
    from testbed.scenario.schema import scenario_schema

    print(json.dumps(scenario_schema(), indent=1))
