import os

import pytest

from gpuens.engine.cuda import card
from gpuens.errors import BackendError
from tests.host.device import HostDevice, sanitizer_library


def unavailable(what, reason):
    """Skip, unless GPUENS_REQUIRE (a list of `host`, `nvrtc` and `card`) says that this must run."""
    (pytest.fail if what in os.environ.get("GPUENS_REQUIRE", "").split(",") else pytest.skip)(reason)


@pytest.fixture
def nvrtc():
    try:
        from cupy_backends.cuda.libs import nvrtc

        nvrtc.getVersion()
    except Exception as error:
        unavailable("nvrtc", f"NVRTC is not installed (the cuda12 and cuda13 extras bring it): {error}")
    return nvrtc


@pytest.fixture(scope="session")
def host_device(pytestconfig):
    if not sanitizer_library():
        unavailable("host", "building the kernels for the host needs Linux and g++ with AddressSanitizer")
    device = HostDevice(pytestconfig.cache.mkdir("host_kernels"))
    yield device
    device.close()


@pytest.fixture
def host(host_device, monkeypatch):
    """Put the host build in the card's place."""
    monkeypatch.setattr(card, "open_card", lambda gigabytes: host_device)
    monkeypatch.setattr(host_device, "launched", [])
    return host_device


@pytest.fixture(params=["host", pytest.param("card", marks=pytest.mark.card)])
def cuda(request):
    """Run a test of the CUDA backend on the host build, and on a card if there is one."""
    if request.param == "host":
        request.getfixturevalue("host")
        return
    try:
        card.open_card()
    except BackendError as error:
        unavailable("card", str(error))
