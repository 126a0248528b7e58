"""A real Ray on this machine. It listens on every address, so start it in a private network."""

import os
import shlex
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def local_ray():
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    import ray

    # Its sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        ray.init(
            address="local",
            num_cpus=3,
            resources={"device": 2},
            include_dashboard=False,
            object_store_memory=100 << 20,
            # Ray gives this to a shell as it is, and the checkout's path may have a space.
            runtime_env={"py_executable": shlex.quote(sys.executable)},
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        try:
            yield ray
        finally:
            ray.shutdown()
