import _thread
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from packgrad.searching import search
from packgrad.searching.trials import Problem
from support.searches import SWEEP, blobs, sgd, small_model, weights


def run(executor=None):
    found = search(small_model(), sgd(), *blobs(), None, 5000, 5, seeds=6, executor=executor)
    return found.rows, weights(found.best.model)


@pytest.fixture(scope="module")
def local():
    return run()


@pytest.fixture
def sent(monkeypatch):
    """An entry for each time that the data is serialized in this process."""
    times = []
    monkeypatch.setattr(
        Problem, "__getstate__", lambda self: (times.append(1), vars(self))[1], raising=False
    )
    return times


@pytest.mark.parametrize("threads", [1, 5])
def test_threads_share_the_data_and_give_the_same_rows(local, sent, threads):
    with ThreadPoolExecutor(threads) as executor:
        assert run(executor) == local
        assert executor.submit(int).result() == 0
    assert not sent


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_process_gets_the_data_once_and_gives_the_same_rows(local, sent, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as executor:
        executor.submit(int).result()
        assert run(executor) == local
    assert len(sent) == 1


def test_a_pool_does_not_get_the_data_for_each_trial(local, sent):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert run(executor) == local
    assert 1 <= len(sent) < sum(row.seeds for row in local[0]) / 3


@pytest.mark.slow
def test_a_dask_cluster_gets_the_data_once_and_gives_the_same_rows(local, sent, tmp_path):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path),
    )
    with cluster, distributed.Client(cluster) as client:
        assert run(client.get_executor()) == local
    assert len(sent) == 1


def test_ctrl_c_ends_trials_that_would_run_for_days():
    def interrupting(epoch):
        if epoch == 1 and first.acquire(blocking=False):
            _thread.interrupt_main()
        return 0.01

    first = threading.Lock()
    with pytest.raises(KeyboardInterrupt):
        search(small_model(), sgd(interrupting), *blobs(), epochs=10**9, configurations=SWEEP)
    for thread in threading.enumerate():
        if thread.name.startswith("packgrad-search"):
            thread.join(30)
            assert not thread.is_alive()
