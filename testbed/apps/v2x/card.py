"""What it takes, beside its weights, to use a trained model."""

from pathlib import Path
from typing import Literal, Self

import pydantic

from testbed.apps.common.errors import AppInputError
from testbed.apps.v2x.datasets import Dataset
from testbed.apps.v2x.description import Description
from testbed.apps.v2x.models import MODELS, DigitModel
from testbed.apps.v2x.settings import Kind, RunConfig, Size
from testbed.apps.v2x.tokenizer import Scales, Tokenizer, fit_scales

CARD_FILE = "v2x.json"


class Card(pydantic.BaseModel):
    format: Literal[1] = 1
    kind: Kind
    size: Size
    description: Description
    scales: Scales | None

    @classmethod
    def of(cls, settings: RunConfig, dataset: Dataset) -> Self:
        description = dataset.description
        mixed = settings.kind == "mixed"
        scales = fit_scales(dataset.training, description.features) if mixed else None
        return cls(kind=settings.kind, size=settings.size, description=description, scales=scales)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except pydantic.ValidationError:
            raise AppInputError(f"{path} is damaged, or a later release wrote it.") from None

    def write(self, path: Path) -> None:
        path.write_text(self.model_dump_json(by_alias=True), "utf-8")

    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.description, self.scales)

    def model(self) -> DigitModel:
        return MODELS[self.kind](self.size)
