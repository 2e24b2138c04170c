from functools import partial

import pytest

from testbed.transport.conformance.virtual import VirtualNetwork


@pytest.fixture(params=range(3), ids="seed{}".format)
def network(request):
    """Makes virtual networks whose nodes read in batches, as real modems do."""
    return partial(VirtualNetwork, seed=request.param, batched=True)
