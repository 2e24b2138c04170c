"""The virtual clock: one event queue."""
