"""The real clock: processes, sockets and shared memory."""
