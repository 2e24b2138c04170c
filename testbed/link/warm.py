"""Fills numba's cache, so that no run waits for the compiler: `python -m testbed.link.warm`.

It needs no rights, so it can run while an image is built.
"""

import sys

import numpy as np

from testbed.core.compiler import compile_for
from testbed.link.model.state import State
from testbed.link.network import NetworkSpec
from testbed.link.radio.messages import MessageRadio
from testbed.link.radio.survey import Survey
from testbed.link.virtual import VirtualAir


def _compile_pump(network: NetworkSpec, state: State) -> None:
    from testbed.link.userspace.pump import pump
    from testbed.link.userspace.timing import new_timing
    from testbed.link.userspace.wire import lay_out

    ports = dict.fromkeys(network.topology.nodes, 1)
    wire = lay_out(-1, np.zeros((2, 2048), np.uint8), ports, network, state)
    compile_for(pump, state, wire, new_timing(network.topology.link_count))


if __name__ == "__main__":
    for radio in (None, "uma"):
        air = VirtualAir(network := NetworkSpec.star({}, radio=radio))
        if sys.platform == "linux":
            _compile_pump(network, air.state)
        if air.state.radio:
            MessageRadio(air.state.radio)
            Survey(network.topology, network.radios, network.seed)
