"""Tells code that will never go on from code that is only slow, by samples of its frame."""

import dis
import math
import multiprocessing
import subprocess
import time
from functools import cache
from types import CodeType, FrameType

_IDLE = 0.02  # Of a core. Taking the samples needs less.


class Standstill:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._place: object = None
        self._since, self._cpu_since = math.inf, 0.0

    def holds(self, frame: FrameType) -> bool:
        """Whether all recent samples were in one empty loop, or in one wait with nobody at work."""
        loop = next((each for each in _empty_loops(frame.f_code) if frame.f_lasti in each), None)
        place, now, cpu = (id(frame), loop or frame.f_lasti), time.monotonic(), time.process_time()
        if place == self._place and now - self._since < self._seconds:
            return False
        still = place == self._place and (
            loop is not None
            or (cpu - self._cpu_since < _IDLE * self._seconds and not _awaits_a_process(frame))
        )
        self._place, self._since, self._cpu_since = place, now, cpu
        return still

    def reset(self) -> None:
        self._place = None


def _awaits_a_process(frame: FrameType) -> bool:
    frames = (frame, frame.f_back or frame)
    in_subprocess = any(each.f_code.co_filename == subprocess.__file__ for each in frames)
    return in_subprocess or bool(multiprocessing.active_children())


@cache
def _empty_loops(code: CodeType) -> list[range]:
    """The offsets of each `while` loop that calls nothing."""
    instructions = list(dis.get_instructions(code))
    working = [each.offset for each in instructions if each.opname.startswith(("CALL", "FOR_"))]
    loops = (range(e.argval, e.offset + 1) for e in instructions if "JUMP_BACKWARD" in e.opname)
    return [loop for loop in loops if not any(offset in loop for offset in working)]
