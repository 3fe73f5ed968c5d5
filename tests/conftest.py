import os
import shutil
import signal

import pytest
from harness import Runner
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# The tests' programs are small, and run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's `&` ignores SIGINT, which the programs that test Ctrl-C would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a program that sleeps."""
    return len(os.sched_getaffinity(0)) + 1


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run only the tests marked gpu, and fail those that skip")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("gpu"):
        report.outcome, report.longrepr = "failed", f"--gpu allows no skip: {report.longrepr}"
    return report


def pytest_collection_modifyitems(config, items):
    if config.getoption("gpu"):
        items[:] = [item for item in items if item.get_closest_marker("gpu")]
    if shutil.which("nvidia-smi") is None:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)


@pytest.fixture(params=["light", "deep"])
def watch(request, runner):
    """Runs a program at each depth. The light one has a one-step opening, so that a later fault needs a replay."""
    depth = {"deep_from": 0} if request.param == "deep" else {"deep_steps": 1}
    return lambda source, **settings: runner.forked(source, **{**depth, **settings})
