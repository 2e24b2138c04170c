"""What the server knows of its clients, and the policies that act on it."""
