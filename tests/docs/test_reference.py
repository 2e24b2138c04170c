import json

import pytest
from jsonschema import Draft202012Validator

from docs.generate import generated
from testbed.scenario import Scenario, read
from testbed.scenario.draft import bundled_names
from testbed.scenario.schema import scenario_schema
from testbed.scenario.yaml_text import parse
from tests.docs.manual import PAGES, blocks
from tests.support import ROOT


@pytest.fixture(scope="module")
def schema():
    published = json.loads((ROOT / "docs" / "scenario.schema.json").read_text())
    Draft202012Validator.check_schema(published)
    return Draft202012Validator(published)


def test_the_generated_files_are_up_to_date():
    for name, text in generated().items():
        assert (ROOT / "docs" / name).read_text() == text, "Run `make docs`."


@pytest.mark.parametrize("name", bundled_names())
def test_the_schema_takes_each_bundled_scenario_as_written_and_as_resolved(schema, name):
    draft = read(name)
    schema.validate(draft.document)
    schema.validate(draft.resolve().written())


def test_the_schema_takes_each_scenario_in_the_manual():
    schema = Draft202012Validator(scenario_schema())
    for page in PAGES:
        for document in (parse(text) for language, text in blocks(page) if language == "yaml"):
            if document.keys() <= Scenario.model_fields.keys():
                schema.validate({"app": "digits"} | document)


def test_the_reference_has_every_key():
    reference = generated()["reference/keys.md"]
    for name, definition in scenario_schema()["$defs"].items():
        for key in definition.get("properties", ()):
            assert f"`{key}`" in reference, f"Add {name} to docs/generate.py."


@pytest.mark.parametrize(
    "fault",
    [
        {"clinets": 4},
        {"link": {"los": "1%"}},
        {"transport": {"name": "tcp", "congestion": "vegas"}},
        {"codec": {"name": "nnc", "eror": 0.1}},
    ],
)
def test_the_schema_marks_faults(schema, fault):
    assert schema.is_valid({"app": "digits", "link": "lte"})
    assert not schema.is_valid({"app": "digits"} | fault)
