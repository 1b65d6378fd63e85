"""Registers and deletes a service with Windows' service manager."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pywintypes
import win32api
import win32service
import winerror

from proxy.failure import StartError
from proxy.service.identity import Service

_RESTARTS = {
    "ResetPeriod": 3600,
    "RebootMsg": None,
    "Command": None,
    "Actions": [(win32service.SC_ACTION_RESTART, seconds * 1000) for seconds in (1, 10, 60)],
}
_ADVICE = {
    winerror.ERROR_ACCESS_DENIED: "run this in a prompt that was started with `Run as administrator`",
    winerror.ERROR_SERVICE_MARKED_FOR_DELETE: "Windows is still deleting it; close the Services window, and try again",
}


def find(name: str) -> Service | None:
    with _manager(name) as manager:
        try:
            with _closing(win32service.OpenService(manager, name, win32service.SERVICE_QUERY_CONFIG)) as handle:
                words = win32api.CommandLineToArgv(win32service.QueryServiceConfig(handle)[3])
        except pywintypes.error as error:
            if error.winerror == winerror.ERROR_SERVICE_DOES_NOT_EXIST:
                return None
            raise
    if len(words) != 6 or not Path(words[2]).match("proxy/service/__main__.py"):
        raise StartError(f"the service {name} is not Outrigger's; choose another with --name")
    return Service(words[3], Path(words[4]), Path(words[5]))


def create(service: Service) -> None:
    with _manager(service.name) as manager:
        handle = win32service.CreateService(
            manager,
            service.name,
            service.name,
            win32service.SERVICE_ALL_ACCESS,
            win32service.SERVICE_WIN32_OWN_PROCESS,
            win32service.SERVICE_AUTO_START,
            win32service.SERVICE_ERROR_NORMAL,
            subprocess.list2cmdline(service.command),
            None,
            False,
            None,
            service.account,
            None,
        )
        with _closing(handle):
            description = f"Outrigger, an HTTP proxy, with {service.file}"
            win32service.ChangeServiceConfig2(handle, win32service.SERVICE_CONFIG_DESCRIPTION, description)
            win32service.ChangeServiceConfig2(handle, win32service.SERVICE_CONFIG_FAILURE_ACTIONS, _RESTARTS)


def update(service: Service) -> None:
    """Its account, and how it starts, stay as an administrator may have set them."""
    same = win32service.SERVICE_NO_CHANGE
    command = subprocess.list2cmdline(service.command)
    with _opened(service.name) as handle:
        win32service.ChangeServiceConfig(handle, same, same, same, command, None, False, None, None, None, None)


def delete(name: str) -> None:
    """Waits for it to stop. Windows tells a service whose process has died as stopped too."""
    with _opened(name) as handle:
        while (state := win32service.QueryServiceStatus(handle)[1]) != win32service.SERVICE_STOPPED:
            if state == win32service.SERVICE_RUNNING:
                win32service.ControlService(handle, win32service.SERVICE_CONTROL_STOP)
            time.sleep(0.2)
        win32service.DeleteService(handle)


@contextmanager
def _opened(name: str) -> Iterator[Any]:
    with (
        _manager(name) as manager,
        _closing(win32service.OpenService(manager, name, win32service.SERVICE_ALL_ACCESS)) as handle,
    ):
        yield handle


@contextmanager
def _manager(name: str) -> Iterator[Any]:
    try:
        with _closing(win32service.OpenSCManager(None, None, win32service.SC_MANAGER_ALL_ACCESS)) as manager:
            yield manager
    except pywintypes.error as error:
        raise StartError(f"cannot change the service {name}: {_ADVICE.get(error.winerror, error.strerror)}") from None


@contextmanager
def _closing(handle: Any) -> Iterator[Any]:
    try:
        yield handle
    finally:
        win32service.CloseServiceHandle(handle)
