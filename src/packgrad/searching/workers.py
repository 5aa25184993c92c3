"""Running trials on an executor, with the data sent once to a worker and not once for a trial."""

from __future__ import annotations

import os
import sys
import uuid
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

from packgrad.searching.trials import Outcome, Problem, Trial, run_trial

# On Windows, Ctrl-C does not end a wait.
_WAIT_SECONDS = 0.2

#: The problems that this process has, by token. A thread finds its problem here from the start.
_known: weakref.WeakValueDictionary[str, Problem] = weakref.WeakValueDictionary()
#: A worker is not told when a search ends, so it holds on to the last problems that it was sent.
_received: deque[Problem] = deque(maxlen=2)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run_if_known(token: str, trial: Trial, sent: Problem | None) -> Outcome | None:
    """The outcome, or None to ask for the problem."""
    problem = _known.get(token)
    if problem is None and sent is not None:
        problem = _known[token] = sent
        _received.append(sent)
    return None if problem is None else run_trial(problem, trial)


def _dask_client(executor: Executor) -> Any:
    module = sys.modules.get("distributed.cfexecutor")
    return executor._client if module and isinstance(executor, module.ClientExecutor) else None


class Workers:
    """A context in which trials of one problem run. Without an executor it has its own threads."""

    def __init__(self, problem: Problem, executor: Executor | None) -> None:
        self._problem, self._token = problem, uuid.uuid4().hex
        self._own = executor is None
        self._executor = executor or ThreadPoolExecutor(usable_cores(), "packgrad-search")
        self._client = _dask_client(self._executor)
        self._scattered: Any = None
        self._running: dict[Future[Any], tuple[int, Trial]] = {}
        # With more trials under way than workers, each would ask for the data before any had it.
        workers = getattr(self._executor, "_max_workers", None) or usable_cores()
        self._most_running = workers if self._client is None else sys.maxsize

    def __enter__(self) -> Workers:
        _known[self._token] = self._problem
        return self

    def __exit__(self, *_: object) -> None:
        self._problem.abandoned = True
        for future in self._running:
            future.cancel()
        if self._own:
            self._executor.shutdown()
        self._scattered = None

    def run(self, trials: Iterable[tuple[int, Trial]]) -> Iterator[tuple[int, Outcome]]:
        """Each numbered trial's outcome, as it ends."""
        waiting = deque(trials)
        while waiting or self._running:
            while waiting and len(self._running) < self._most_running:
                self._submit(*waiting.popleft())
            for future in wait(self._running, _WAIT_SECONDS, FIRST_COMPLETED).done:
                number, trial = self._running.pop(future)
                if (outcome := future.result()) is None:
                    self._submit(number, trial, self._problem)
                else:
                    yield number, outcome

    def _submit(self, number: int, trial: Trial, sent: Problem | None = None) -> None:
        submit: Any = self._executor.submit
        if self._client is None:
            future = submit(_run_if_known, self._token, trial, sent)
        else:
            if self._scattered is None:
                self._scattered = self._client.scatter(self._problem, broadcast=True, hash=False)
            future = submit(run_trial, self._scattered, trial, pure=False)
        self._running[future] = number, trial
