"""The service's process, as Windows' service manager sees it."""

# `threading` takes whichever thread first imports it for the main one, so that has to happen here.
import threading  # noqa: F401
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count

import servicemanager
import win32service

from proxy.service.identity import Service

_START_SECONDS = 60
_ACCEPTED = (
    win32service.SERVICE_ACCEPT_STOP | win32service.SERVICE_ACCEPT_SHUTDOWN | win32service.SERVICE_ACCEPT_PARAMCHANGE
)


def host(service: Service) -> None:
    servicemanager.Initialize(service.name, None)
    servicemanager.PrepareToHostSingle(partial(_Host, service))
    servicemanager.StartServiceCtrlDispatcher()


class _Host:
    """pywin32 makes one in a thread of its own, and reports the service as stopped when `SvcRun` ends."""

    def __init__(self, service: Service, _arguments: list[str]) -> None:
        self._service = service
        self._checkpoints = count(1)
        self._controls: dict[int, Callable[[], object]] = {}
        self._handle = servicemanager.RegisterServiceCtrlHandler(service.name, self._control)

    def SvcRun(self) -> None:
        """What it raises goes to the Application event log, and makes the stop a failure."""
        self._report(win32service.SERVICE_START_PENDING, _START_SECONDS)
        from proxy.service.serving import serve  # Windows waits only 30 s for that report, even in a busy boot

        serve(self._service, self._running, partial(self._report, win32service.SERVICE_STOP_PENDING))

    def _running(self, stop: Callable[[], object], hang_up: Callable[[], object]) -> None:
        self._controls = {
            win32service.SERVICE_CONTROL_STOP: stop,
            win32service.SERVICE_CONTROL_SHUTDOWN: stop,
            win32service.SERVICE_CONTROL_PARAMCHANGE: hang_up,
        }
        self._report(win32service.SERVICE_RUNNING)

    def _control(self, code: int) -> None:
        if code in self._controls:
            with suppress(RuntimeError):  # the loop has closed
                self._controls[code]()

    def _report(self, state: int, seconds: float = 0) -> None:
        accepted, checkpoint = (_ACCEPTED, 0) if state == win32service.SERVICE_RUNNING else (0, next(self._checkpoints))
        wait = int(min(seconds * 1000, 2**31 - 1))
        win32service.SetServiceStatus(
            self._handle, (win32service.SERVICE_WIN32_OWN_PROCESS, state, accepted, 0, 0, checkpoint, wait)
        )
