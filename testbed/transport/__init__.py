"""Socket-layer plugins, and the modem that keeps their deadlines."""
