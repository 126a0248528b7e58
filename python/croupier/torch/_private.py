"""The master that a Loader starts for itself when none is configured."""

import ipaddress
import os
import secrets
import socket
from collections.abc import Sequence

from .._native import Master


def machine() -> str:
    """The same for processes that share a loopback interface."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            # Containers can share a host name, and a kernel, without sharing a network.
            return f"{boot.read()} {os.readlink('/proc/self/ns/net')}"
    except OSError:
        return socket.gethostname()


class PrivateMaster:
    """Listens beyond loopback only for ranks on other machines, and serves only its token."""

    def __init__(self, machines: Sequence[str]) -> None:
        local = len(set(machines)) == 1
        self.token = secrets.token_urlsafe(32)
        self._master = Master("127.0.0.1" if local else "0.0.0.0", self.token)
        hosts = ["127.0.0.1"] if local else _own_addresses()
        self.addr = ",".join(f"{host}:{self._master.port}" for host in hosts)

    def stop(self) -> None:
        self._master.stop()


def _own_addresses() -> list[str]:
    """As gloo finds them: by this host's name."""
    name = socket.gethostname()
    try:
        addresses = socket.gethostbyname_ex(name)[2]
    except OSError:
        addresses = []
    return [each for each in addresses if not ipaddress.ip_address(each).is_loopback] or [name]
