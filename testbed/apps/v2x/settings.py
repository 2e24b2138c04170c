from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from testbed.apps.common.settings import Share, TrainingSettings, spelled

Kind = Literal["digits", "mixed"]
Size = Literal[0, 1, 2]


class RunConfig(TrainingSettings):
    PATHS: ClassVar[tuple[str, ...]] = ("table", "description")

    dataset: Literal["ucc", "berlin", "own"]
    table: str
    description: str
    only: Annotated[str, spelled(r"([^=]+=.+)?", "COLUMN=VALUE")]
    order: str
    clients_by: str
    held_out: Annotated[float, Field(gt=0, lt=1)]
    split_seed: NonNegativeInt
    kind: Kind
    size: Size
    local_steps: PositiveInt
    prompt_weight: Share
    evaluate_every: PositiveInt
    evaluate_rows: PositiveInt
    score_features: bool

    @model_validator(mode="after")
    def _names_its_data(self) -> Self:
        if self.dataset == "own" and not (self.table and self.description):
            raise ValueError("dataset 'own' needs both `table` and `description`")
        if self.dataset == "ucc" and self.table:
            raise ValueError("`table` needs `dataset: berlin`, or `dataset: own` and `description`")
        return self
