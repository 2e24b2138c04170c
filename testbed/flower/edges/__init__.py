"""Edge servers and relays: their cores, and the server's end of their backhauls."""
