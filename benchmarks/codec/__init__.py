"""The compressor beside its rivals: bytes, speed, its tools one by one, and closed loops."""
