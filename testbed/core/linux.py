"""The system calls for namespaces, process lifetimes and memory that Python 3.11 does not offer."""

import ctypes
import os
import resource
from contextlib import suppress
from pathlib import Path

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OWN_NETWORK = "/proc/thread-self/ns/net"


def _call(function: str, *arguments: int | bytes) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")


def gain_network_rights() -> None:
    """Enters a user namespace, under the same ids, unless this process may make networks already.

    The process must have one thread.
    """
    uid, gid = os.geteuid(), os.getegid()
    child = os.fork()
    if not child:
        os._exit(ctypes.CDLL(None).unshare(_CLONE_NEWNET) != 0)
    if os.waitpid(child, 0)[1] == 0:
        return
    _call("unshare", _CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")


def enter_new_network() -> None:
    _call("unshare", _CLONE_NEWNET)


def open_own_network() -> int:
    return os.open(_OWN_NETWORK, os.O_RDONLY)


def enter_network(descriptor: int) -> None:
    """Moves the calling thread. Staying needs no rights, which is what a container does."""
    if not os.path.samestat(os.fstat(descriptor), Path(_OWN_NETWORK).stat()):
        _call("setns", descriptor, _CLONE_NEWNET)


def signal_at_parent_death(number: int) -> None:
    _call("prctl", _PR_SET_PDEATHSIG, number, 0, 0, 0)


def adopt_orphans() -> None:
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def name_process(name: str) -> None:
    _call("prctl", _PR_SET_NAME, name.encode(), 0, 0, 0)


def keep_freed_memory(size: int) -> None:
    """Has malloc reuse up to this many bytes, where it would give them back and fault them in."""
    _call("mallopt", _M_TRIM_THRESHOLD, size)
    _call("mallopt", _M_MMAP_THRESHOLD, size // 2)


def give_back_freed_memory() -> None:
    """Also what lies between blocks in use, which malloc would keep for good."""
    _call("malloc_trim", 0)


def allow_many_files() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS may refuse its own hard limit, which is infinite.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
