"""Runs jobs in processes of their own. They prepare side by side, and all others stand still while one measures."""

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Record = Callable[[str, str, Row], None]


class Link:
    """A job's line to the scheduler."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def record(self, entry: str, row: Row) -> None:
        self._connection.send(("row", entry, row))

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        self._connection.send(("begin",))
        self._connection.recv()
        try:
            yield
        finally:
            self._connection.send(("end",))


@dataclass(eq=False)
class Job:
    """`work` is to record each of `entries` for the case `label`. Those that it does not are recorded as failed."""

    label: str
    name: str
    entries: list[str]
    work: Callable[[Link], None]
    after: "Job | None" = None
    done: bool = False
    failure: str | None = None


@dataclass
class _Worker:
    job: Job
    process: BaseProcess
    seconds: float = 0

    def send_signal(self, number: int) -> None:
        # The group includes the compilers and converters that the job started.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid or 0, number)


def explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _serve(job: Job, connection: Connection, log: Path) -> None:
    os.setpgid(0, 0)
    with log.open("w") as file:
        for stream in 1, 2:
            os.dup2(file.fileno(), stream)
    try:
        job.work(Link(connection))
    except Exception as error:
        connection.send(("done", explain(error)))
        raise
    connection.send(("done", None))


class Scheduler:
    """`limit` is the seconds that one job may take, not counting those in which it stood still."""

    def __init__(self, record: Record, width: int, limit: float, logs: Path) -> None:
        self._record, self._width, self._limit, self._logs = record, width, limit, logs
        self._workers: dict[Any, _Worker] = {}
        self._measuring: Connection | None = None

    def run(self, jobs: list[Job], seconds: float) -> list[Job]:
        """Runs the jobs, earlier ones first, for at most `seconds`. Gives those that were not finished by then."""
        waiting, deadline = list(jobs), time.monotonic() + seconds
        # The jobs are in process groups of their own, so only the clean-up below ends them.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            while (waiting or self._workers) and time.monotonic() < deadline:
                for job in [job for job in waiting if not job.after or job.after.done]:
                    if len(self._workers) < self._width and not self._measuring:
                        waiting.remove(job)
                        self._start(job)
                self._step()
        finally:
            for worker in self._workers.values():
                worker.send_signal(signal.SIGKILL)
        return [job for job in jobs if not job.done]

    def _start(self, job: Job) -> None:
        if job.after and job.after.failure:
            return self._finish(job, f"{job.after.name} failed: {job.after.failure}")
        ours, theirs = multiprocessing.Pipe()
        # A fork saves each job the import of PyTorch. It is safe because this process never uses a device.
        log = self._logs / f"{job.label}.{job.name}.log"
        process = multiprocessing.get_context("fork").Process(target=_serve, args=(job, theirs, log))
        process.start()
        os.setpgid(process.pid or 0, 0)
        theirs.close()
        self._workers[ours] = _Worker(job, process)

    def _step(self) -> None:
        active = [self._measuring] if self._measuring else list(self._workers)
        start = time.monotonic()
        ready = wait(active, 0.5 if active else 0)
        for connection in active:
            self._workers[connection].seconds += time.monotonic() - start
        if ready:
            return self._receive(ready[0])
        for connection in active:
            if self._workers[connection].seconds > self._limit:
                self._retire(connection, f"took over {self._limit:g} s")

    def _receive(self, connection: Any) -> None:
        job = self._workers[connection].job
        try:
            message = connection.recv()
        except (EOFError, ConnectionError):
            process = self._workers[connection].process
            process.join(1)
            message = "done", f"crashed with status {process.exitcode}"
        match message:
            case "row", entry, row:
                job.entries = [other for other in job.entries if other != entry]
                self._record(job.label, entry, row)
            case ("begin",):
                self._give_turn(connection)
                connection.send(None)
            case ("end",):
                self._give_turn(None)
            case "done", failure:
                self._retire(connection, failure)

    def _give_turn(self, connection: Connection | None) -> None:
        self._measuring = connection
        for other, worker in self._workers.items():
            if other is not connection:
                worker.send_signal(signal.SIGSTOP if connection else signal.SIGCONT)

    def _retire(self, connection: Connection, failure: str | None) -> None:
        worker = self._workers.pop(connection)
        if failure:
            worker.process.join(0.2)  # It is writing its traceback.
        worker.send_signal(signal.SIGKILL)
        connection.close()
        if self._measuring is connection:
            self._give_turn(None)
        self._finish(worker.job, failure)

    def _finish(self, job: Job, failure: str | None) -> None:
        job.done, job.failure = True, failure
        for entry in job.entries:
            self._record(job.label, entry, {"failed": failure or "gave no result"})
