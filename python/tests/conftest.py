"""Real masters, for all tests."""

import os
import signal
import uuid

import pytest
from harness import Master

# Hugging Face's libraries read this when they are imported.
os.environ.update(HF_UPDATE_DOWNLOAD_COUNTS="0", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    # A shell's background job ignores Ctrl-C, and so would the programs that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CROUPIER_")]:
            patch.delenv(name)
        patch.setenv("CROUPIER_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        if os.path.exists("/sys/class/net/lo"):
            patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield


@pytest.fixture(scope="session")
def master(tmp_path_factory, environment):
    """Long-lived, and shared by the tests."""
    with Master(tmp_path_factory.mktemp("master")) as master:
        yield master


@pytest.fixture
def job():
    return f"test-{uuid.uuid4().hex}"
