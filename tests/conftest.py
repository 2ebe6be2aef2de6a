"""Hypothesis runs few, seeded examples; `--hypothesis-profile=thorough` runs many, unseeded."""

import os
import signal
from pathlib import Path

from hypothesis import HealthCheck, settings

from tests.io.object_stores import gcs, gcs_server, object_store, s3, s3_server  # noqa: F401
from tests.threads import wait_until_threads_idle

UNTIMED = settings(deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])

settings.register_profile("quick", UNTIMED, max_examples=50, derandomize=True)
settings.register_profile("thorough", UNTIMED, max_examples=2000, derandomize=False)
settings.load_profile("quick")

# The examples in the docs and docstrings load TFDS datasets by name.
os.environ["TFDS_DATA_DIR"] = str(Path(__file__).parent / "data" / "tfds")

# A shell starts a background job with SIGINT ignored, which subprocesses would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# AddressSanitizer's allocator is not fork-safe, so a child deadlocks if another thread held
# one of its locks. Even a thread that has been joined acquires them while it exits.
if "ASAN_OPTIONS" in os.environ:
    os.register_at_fork(before=wait_until_threads_idle)
