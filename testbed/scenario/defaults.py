"""Which of a scenario's settings differ from the defaults."""

from pydantic import BaseModel

from testbed.core.plugins import Choice
from testbed.link.settings import Link
from testbed.scenario.app import flatten
from testbed.scenario.model import Scenario


def changed_keys(scenario: Scenario) -> list[str]:
    """Dotted, as in the written scenario."""
    link = Link().with_defaults().written()
    usual = flatten({"config": scenario.app.defaults, "link": link})
    untouched = _at_default(scenario, "") - {"rounds"}
    for key, field in Scenario.model_fields.items():
        value = getattr(scenario, key)
        if isinstance(choice := getattr(value, "choice", value), Choice):
            usual[f"{key}.name"] = field.default
            untouched |= _at_default(choice.options, f"{key}.")
    return [
        key
        for key, value in flatten(scenario.written()).items()
        if key not in untouched and usual.get(key) != value
    ]


def _at_default(settings: BaseModel, prefix: str) -> set[str]:
    whole, given = (
        flatten(settings.model_dump(mode="json", by_alias=True, exclude_defaults=leave), prefix)
        for leave in (False, True)
    )
    return whole.keys() - given.keys()
