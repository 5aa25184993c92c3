import gc
import os
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from packgrad.core import checks
from packgrad.graph import passes
from packgrad.graph.passes.verifier import verify
from packgrad.graph.planning.binding import Binding
from support.needs import NO_DATA

# PyTorch's threads would only wait for each other, and take the cores from the other tests.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Seeded, so that a failure repeats; and without deadlines, since no test depends on time.
settings.register_profile(
    "packgrad",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("packgrad")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")
    parser.addoption(
        "--buffers-apart",
        action="store_true",
        help="give every buffer an allocation of its exact size, so that a sanitizer sees overruns",
    )


_last_verified = None


def _verified(graph):
    global _last_verified
    if graph != _last_verified:  # most passes find nothing to do
        verify(graph)
        _last_verified = graph
    return graph


def pytest_configure(config):
    # Every graph that any test plans is verified as recorded, and after each pass.
    passes.PASSES = (_verified, *(step for own in passes.PASSES for step in (own, _verified)))
    # A shell starts background jobs with Ctrl-C ignored, and the tests of Ctrl-C would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--buffers-apart"):
        checks.allocate = lambda nbytes, purpose="": np.zeros(nbytes, np.uint8)
        Binding.allocate = staticmethod(
            lambda plan: {buffer: np.zeros(buffer.nbytes, np.uint8) for buffer in plan.buffers}
        )


def pytest_collection_finish():
    # Every full collection of garbage would walk through all the modules and tests again.
    gc.freeze()


def _refuse_skip(report, config):
    if report.skipped and config.getoption("--no-skips"):
        if os.environ.get("PACKGRAD_WITHOUT_SHARED") and NO_DATA in str(report.longrepr):
            return report
        report.outcome = "failed"
        report.longrepr = f"skipped, which --no-skips forbids: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)
