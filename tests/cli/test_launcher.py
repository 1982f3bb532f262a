from pathlib import Path

import pytest

from hubel.cli.launcher import create_rank_environment, relaunch_on_devices
from hubel.errors import UsageError


@pytest.mark.parametrize(
    ("platform", "interface"), [("linux", "lo"), ("darwin", "lo0"), ("win32", None)]
)
def test_gloo_uses_the_loopback_interface_where_it_has_a_name(platform, interface):
    environment = create_rank_environment(2, Path("rendezvous"), platform)
    assert environment.get("GLOO_SOCKET_IFNAME") == interface


@pytest.mark.parametrize("device_count", [None, 1])
def test_a_single_device_launches_nothing(device_count):
    assert relaunch_on_devices(device_count, "cpu") is None


def test_more_devices_than_cores_are_refused():
    with pytest.raises(UsageError, match="--devices 100000 exceeds the number of CPU cores"):
        relaunch_on_devices(100_000, "cpu")
