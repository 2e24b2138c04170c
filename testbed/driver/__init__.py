"""What runs the cores: it owns the clock and the I/O, and holds no protocol logic."""
