"""Joins an app on the ordinary network to the SuperLink or SuperNode behind its link."""

import os
import socket
import threading
from pathlib import Path
from typing import Any

from testbed.core.nodes import SERVER, address_of, name_of

PORT = 8000


def api_address(node: int) -> str:
    return f"{address_of(node)}:{PORT}"


def registration_of(client: int) -> Path:
    """Holds the id that the SuperLink gave the client's SuperNode, in the working directory."""
    return Path(f".supernode-{client}").absolute()


def bypass_proxy(node: int) -> None:
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
    os.environ["no_proxy"] = f"{exempt},{address_of(node)},{address_of(SERVER)}"


def hand_out_sockets(descriptor: int) -> None:
    """The modem's side. A socket stays in the network in which it was made."""
    with socket.socket(fileno=descriptor) as app:
        while app.recv(1):
            with socket.socket() as fresh:
                socket.send_fds(app, [b"+"], [fresh.fileno()])


def connect_through(descriptor: int, node: int) -> None:
    """The app's side: connections to its node's own API use the modem's sockets.

    Flower then installs the app in the working directory, not in the user's home.
    """
    bypass_proxy(node)
    os.environ["FLWR_HOME"] = str(Path(".flwr", name_of(node)).absolute())
    modem = socket.socket(fileno=descriptor)
    asking = threading.Lock()
    ordinary = socket.create_connection

    def create_connection(address: Any, *args: Any, **kwargs: Any) -> socket.socket:
        if address != (address_of(node), PORT):
            return ordinary(address, *args, **kwargs)
        with asking:
            modem.sendall(b"?")
            connection = socket.socket(fileno=socket.recv_fds(modem, 1, 1)[1][0])
        connection.connect(address)
        return connection

    socket.create_connection = create_connection
