from testbed.experiment.provenance import inputs
from testbed.scenario import read
from tests.support import write_scenario


def test_an_apps_hash_follows_its_code_and_not_its_logs_or_results(tmp_path):
    app, common = tmp_path / "app", tmp_path / "common"
    (app / "results" / "earlier" / "logs").mkdir(parents=True)
    common.mkdir()
    (app / "pyproject.toml").write_text(
        '[tool.flwr.app.components]\nserverapp = "a:s"\nclientapp = "a:c"\n'
    )
    (common / "model.py").write_text("WIDTH = 1")
    (app / "common").symlink_to(common)
    (common / "back").symlink_to(app)
    (app / "a.py").touch()
    scenario = read(write_scenario(tmp_path, app="app")).resolve()
    first = inputs(scenario)

    for name in ("nohup.out", "results/earlier/scenario.yaml"):
        (app / name).write_text("more")
    (app / "sweep.log").write_text("Sweeping 1,200 runs into results/edge, 2 at a time.")
    assert inputs(scenario) == first
    (common / "model.py").write_text("WIDTH = 20")
    assert inputs(scenario) != first
