"""The addresses by which others could reach this machine."""

from ipaddress import ip_address

import ifaddr

MAX_ADDRESSES = 8
"""A machine that runs containers can have hundreds. Its own interfaces come first."""


def of_this_machine() -> tuple[str, ...]:
    adapters = sorted(ifaddr.get_adapters(), key=lambda adapter: adapter.index or 0)
    found = (
        ip_address(it.ip if isinstance(it.ip, str) else it.ip[0]) for a in adapters for it in a.ips
    )
    usable = dict.fromkeys(str(it) for it in found if not (it.is_loopback or it.is_link_local))
    return tuple(usable)[:MAX_ADDRESSES]
