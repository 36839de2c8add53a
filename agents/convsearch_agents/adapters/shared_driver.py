"""One driver for trainers that step each episode from a thread of its own."""

import threading
from collections import deque
from concurrent.futures import Future

from convsearch_env import Action, Driver
from convsearch_env.rules import Episode, StepResult


class SharedDriver:
    """Steps that arrive while the driver is busy make its next batch.

    So the retriever still gets many queries a call, and neither it nor a simulated user is ever
    called from two threads at once.
    """

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._busy = threading.Lock()
        self._waiting: deque[tuple[Episode, Action | str, Future[StepResult]]] = deque()

    def step(self, episode: Episode, action: Action | str) -> StepResult:
        """A failure is raised in every thread of its batch, and each can send its step again."""
        future: Future[StepResult] = Future()
        self._waiting.append((episode, action, future))
        with self._busy:
            if not future.done():
                self._step_all_waiting()
        return future.result()

    def _step_all_waiting(self) -> None:
        batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
        episodes, actions, futures = zip(*batch, strict=True)
        try:
            steps = self.driver.step(episodes, actions)
        except BaseException as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future, step in zip(futures, steps, strict=True):
                future.set_result(step)
