"""An engine process that signals itself at a chosen step of the commit. The product has no hooks for it."""

import faulthandler
import os
import signal
import threading
from dataclasses import dataclass
from itertools import count

import structlog

from headrace.engines.checkpoint.handle import CheckpointHandle
from headrace.engines.checkpoint.state_archive import StateArchive
from headrace.engines.standard import session
from headrace.engines.standard.destination_writer import DestinationWriter
from headrace.engines.standard.run import run_engine
from headrace.engines.standard.stage_factory import StageFactory

STEPS = ("write", "prepare", "swap", "head", "commit", "recommit")


@dataclass(frozen=True)
class Trap:
    step: str
    after: bool
    # How many times the step passes unharmed first.
    spared: int
    signal: int


def main(launch, open_store, mounts, trap, pipe, log):
    with log.open("a") as file:
        os.dup2(file.fileno(), 2)
    faulthandler.enable(2)
    faulthandler.register(signal.SIGUSR1, 2)
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    # Many checkpoints a second, so that a short life passes through every step.
    session._SHORTEST_INTERVAL = 0.02
    launch = launch.but(plan=launch.plan.but(checkpoint_interval="30ms"))
    _Watch(trap, pipe).install()
    pipe.send(run_engine(launch, open_store(), mounts, stop))


class _Watch:
    def __init__(self, trap, pipe):
        self._trap, self._pipe = trap, pipe
        self._passes, self._lock = count(), threading.Lock()

    def install(self):
        def open_writer(writer, stage, destination, *others, original=DestinationWriter.__init__):
            for step in ("write", "prepare", "commit"):
                setattr(destination, step, self._watched(step, getattr(destination, step)))
            original(writer, stage, destination, *others)

        def reopen(factory, *arguments, original=StageFactory.destination):
            destination = original(factory, *arguments)
            destination.commit = self._watched("recommit", destination.commit)
            return destination

        DestinationWriter.__init__, StageFactory.destination = open_writer, reopen
        CheckpointHandle.store = self._watched("swap", CheckpointHandle.store)
        StateArchive.put_head = self._watched("head", StateArchive.put_head)

    def _watched(self, step, function):
        trap = self._trap

        def call(*arguments):
            sprung = trap is not None and trap.step == step and next(self._passes) == trap.spared
            if sprung and not trap.after:
                self._spring()
            result = function(*arguments)
            if sprung and trap.after:
                self._spring()
            if step == "swap":
                self._tell("stored")
            return result

        return call

    def _spring(self):
        self._tell("sprung")
        os.kill(os.getpid(), self._trap.signal)

    def _tell(self, message):
        with self._lock:
            self._pipe.send(message)
