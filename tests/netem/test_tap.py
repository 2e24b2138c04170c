"""The tap on a real device. It needs no netem."""

from testbed.runtime.namespaces import run_in_new_network

ON_LOOPBACK = """
import socket, time
from pyroute2 import IPRoute
from testbed.link.netem.timing import Tap

IPRoute().link("set", index=1, state="up")
tap, end = Tap(entrances=[], exits=[1]), socket.socket(type=socket.SOCK_DGRAM)
end.bind(("127.0.0.1", 9))

def seen_of(numbers, size):
    began = time.time()
    for number in numbers:
        end.sendto(number.to_bytes(4).ljust(size - 28, b"x"), ("127.0.0.1", 9))
    window, ended = list(tap.window()), time.time()
    for _, at, found_size, mark in window:
        assert began - 0.001 < at < ended + 0.001 and found_size == size
        assert mark[32:] == (b"x" * (size - 32)).ljust(16, bytes(1))[:16]
    return [int.from_bytes(mark[28:32]) for *_, mark in window]

# Each packet passes twice, going out and coming in.
assert seen_of(range(33_000), 1000) == list(range(2**15)) and tap.is_full()
tap.restart()
assert seen_of(range(50), 40) == list(range(50)) and not tap.is_full()
"""


def test_a_window_misses_no_packet_and_the_next_holds_nothing_of_it():
    done = run_in_new_network(ON_LOOPBACK)
    assert done.returncode == 0, done.stderr
