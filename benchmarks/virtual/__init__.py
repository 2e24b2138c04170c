"""The virtual clock beside the real one, and beside other simulators."""
