"""The rules for hosts and addresses, as pure functions. Nothing here is contacted."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.egress.addresses import is_listed, is_public
from kernelgate.egress.environment import variables
from kernelgate.settings.access import is_named, split_authority

CLOSED = """
0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 127.255.255.254 168.63.129.16 169.254.169.254
172.16.0.1 172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
:: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::808:808
2002:7f00:1:: 2001:0:4136:e378:8000:63bf:f5ff:fffe 2001:db8::1 fd00:ec2::254 fe80::1 fe80::1%eth0
fec0::1 ff02::1
"""
PUBLIC = "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101"


def test_only_public_addresses_are_open():
    assert [text for text in CLOSED.split() if is_public(ip_address(text))] == []
    assert [text for text in PUBLIC.split() if not is_public(ip_address(text))] == []


@given(st.integers(0, 2**32 - 1))
def test_no_ipv6_form_opens_a_closed_ipv4_address(number):
    forms = (0xFFFF << 32 | number, 0x64FF9B << 96 | number, number, 0x2002 << 112 | number << 80)
    opened = any(is_public(IPv6Address(form)) for form in forms)
    assert opened == is_public(IPv4Address(number))


def test_a_listed_range_covers_its_addresses_in_any_form_and_no_others():
    ranges = [ip_network("10.1.0.0/16"), ip_network("::/0")]
    for text, listed in {"10.1.2.3": 1, "::ffff:10.1.2.3": 1, "::ffff:10.2.0.1": 0}.items():
        assert is_listed(ip_address(text), ranges) == listed


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        ("example.org", "EXAMPLE.org.:443 example.org:80", "example.org:22 a.example.org:80"),
        ("*.example.org", "a.b.example.org:443", "example.org:443 badexample.org:443"),
        ("example.org:8443", "example.org:8443", "example.org:443 example.org.test:8443"),
        ("[2001:db8:0::1]", "[2001:DB8::1]:443", "[2001:db8::2]:443"),
        ("*", "example.org:443 192.0.2.1:80", "example.org:25"),
    ],
)
def test_a_pattern_names_hosts_and_ports(pattern, allowed, refused):
    assert all(is_named(*split_authority(text), [pattern]) for text in allowed.split())
    assert not any(is_named(*split_authority(text), [pattern]) for text in refused.split())


@pytest.mark.parametrize(
    "text",
    [
        *("", "127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "::1", "[fe80::1%25lo]"),
        *("a@b", "a/b", "a..b", "a\n", "a\0.b", "a:0", "a:65536", "*.a", "\u212a.org", "a" * 64),
    ],
)
def test_a_host_that_could_be_read_in_two_ways_is_refused(text):
    with pytest.raises(ValueError):
        split_authority(text)


def test_an_installer_with_no_mirror_asks_the_server_unless_it_may_have_a_network():
    shut, proxied = variables(False, {}), variables(True, {})
    assert "PIP_INDEX_URL" in shut and "https_proxy" not in shut
    assert "PIP_INDEX_URL" not in proxied and "https_proxy" in proxied
