"""A radio cell: positions become gains, and gains become the bits that a slot carries.

The channel is a function of the seed, the client and the time alone. So an idle client costs
nothing, and both clocks see the same channel.
"""
