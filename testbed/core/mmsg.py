"""The kernel's tables for moving many datagrams in one system call, on 64-bit Linux."""

import numpy as np

# mmsghdr and iovec. A 32-bit field counts with its padding, which stays zero.
_MESSAGE = "name name_bytes vector vectors control control_bytes flags size"
_VECTOR = "start length"


def message_tables(count: int, name_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """The messages, and the one vector of each. Keep both for as long as the kernel needs them."""
    messages, vectors = (
        np.zeros(count, (np.record, [(field, "i8") for field in fields.split()]))
        for fields in (_MESSAGE, _VECTOR)
    )
    messages["name_bytes"] = name_bytes
    messages["vector"], messages["vectors"] = row_addresses(vectors), 1
    return messages, vectors


def row_addresses(table: np.ndarray) -> range:
    return range(table.ctypes.data, table.ctypes.data + table.nbytes, table.strides[0])
