"""Closes this container's network to the engine's host, to private addresses and to a cloud's metadata service.

A compile then joins that network, without the right to change it. Standard library only, so this speaks netlink.
Usage: gate.py ADDRESS_OF_THE_HOST…
"""

from __future__ import annotations

import errno
import ipaddress
import os
import socket
import struct
import sys
from pathlib import Path

CLOSED = ("10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16")
# From linux/rtnetlink.h and linux/fib_rules.h.
NEW_RULE, REQUEST_WITH_ANSWER, MAIN_TABLE = 32, 0x405, 254
DESTINATION, PRIORITY, PORTS = 1, 6, 24
LOOK_UP, PROHIBIT = 1, 8
DNS = 53


def add_rule(family: int, action: int, prefix: int, attributes: dict[int, bytes]) -> None:
    body = struct.pack("8BI", family, prefix, 0, 0, MAIN_TABLE if action == LOOK_UP else 0, 0, 0, action, 0)
    body += b"".join(struct.pack("HH", 4 + len(value), kind) + value for kind, value in attributes.items())
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("IHHII", 16 + len(body), NEW_RULE, REQUEST_WITH_ANSWER, 1, 0) + body)
        error = -struct.unpack_from("i", kernel.recv(4096), 16)[0]
    if error and (family, error) != (socket.AF_INET6, errno.EAFNOSUPPORT):
        raise SystemExit(os.strerror(error))


def own_networks() -> list[str]:
    """The bridge, on which the host is too, may have any addresses."""
    routes = (line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:])
    pairs = ([socket.inet_ntoa(struct.pack("I", int(route[at], 16))) for at in (1, 7)] for route in routes)
    return [f"{address}/{mask}" for address, mask in pairs if mask != "0.0.0.0"]


if __name__ == "__main__":
    first, second = struct.pack("I", 1), struct.pack("I", 2)
    add_rule(socket.AF_INET, LOOK_UP, 0, {PRIORITY: first, PORTS: struct.pack("HH", DNS, DNS)})
    for network in map(ipaddress.ip_network, (*CLOSED, *own_networks(), *sys.argv[1:])):
        add_rule(
            socket.AF_INET, PROHIBIT, network.prefixlen, {PRIORITY: second, DESTINATION: network.network_address.packed}
        )
    add_rule(socket.AF_INET6, PROHIBIT, 0, {PRIORITY: second})
