from typing import Annotated

from pydantic import Field

from testbed.apps.common.settings import AppSettings

MAX_BYTES = 2_000_000_000


class RunConfig(AppSettings):
    bytes: Annotated[int, Field(ge=0, le=MAX_BYTES)]
    reply_bytes: Annotated[int, Field(ge=-1, le=MAX_BYTES)]

    @property
    def reply_size(self) -> int:
        return self.bytes if self.reply_bytes < 0 else self.reply_bytes
