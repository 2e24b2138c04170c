"""How real modems spare a busy host. The conformance suite copies this in virtual time."""

TIMER_TICK = 0.001
"""Seconds. The selector's time-outs are no finer."""
BATCH_WAIT_A_CLIENT = 0.0002
"""A turn costs as much as 30 packets, so the more modems share the machine, the rarer it is."""
