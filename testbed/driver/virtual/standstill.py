"""Tells code that will never go on from code that is only slow, by samples of its frame."""

import dis
import math
import multiprocessing
import time
from functools import cache
from types import CodeType, FrameType

_IDLE = 0.02  # Of a core. Taking the samples needs less.


class Standstill:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._place: object = None
        self._since, self._cpu_since, self._has_looped = math.inf, 0.0, False

    def holds(self, frame: FrameType, waits_in_vain: bool, calls_in_vain: bool = True) -> bool:
        """Whether all recent samples were in a loop that changes nothing, or else in one wait.

        The caller says whether a wait, and a loop that calls something, may be taken for endless.
        """
        code = frame.f_code
        values: tuple[int, ...] = ()
        loop = next((each for each in _while_loops(code) if frame.f_lasti in each), None)
        if loop and _has(code, loop, "CALL") and not calls_in_vain:
            loop = None
        if loop and (_has(code, loop, "CALL") or _has(code, loop, "_IF_")):
            values = tuple(map(id, frame.f_locals.values()))
        place = id(frame), loop or frame.f_lasti, values
        now, cpu = time.monotonic(), time.process_time()
        if place != self._place:
            self._place, self._since, self._cpu_since, self._has_looped = place, now, cpu, False
        self._has_looped |= loop is not None and frame.f_lasti in (loop[0], loop[-1])
        if now - self._since < self._seconds:
            return False
        self._place = None
        idle = cpu - self._cpu_since < _IDLE * self._seconds
        return waits_in_vain and not _awaits_a_process(frame) if idle else self._has_looped

    def reset(self) -> None:
        self._place = None


def _awaits_a_process(frame: FrameType) -> bool:
    modules = (each.f_globals.get("__name__") for each in (frame, frame.f_back or frame))
    return "subprocess" in modules or bool(multiprocessing.active_children())


@cache
def _while_loops(code: CodeType) -> list[range]:
    """Their offsets, the innermost first."""
    names = {each.offset: each.opname for each in dis.get_instructions(code)}
    jumps = (each for each in dis.get_instructions(code) if "JUMP_BACKWARD" in each.opname)
    loops = (range(jump.argval, jump.offset + 1) for jump in jumps)
    return [loop for loop in loops if all(names.get(at) != "FOR_ITER" for at in loop)]


@cache
def _has(code: CodeType, loop: range, operation: str) -> bool:
    return any(operation in e.opname for e in dis.get_instructions(code) if e.offset in loop)
