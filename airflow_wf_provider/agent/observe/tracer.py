"""Following a job's processes with ptrace, and reporting each path that they use.

A seccomp filter stops them only at the calls that take a path. Seccomp's own notifications would need no ptrace, but a
signal can interrupt those, and `open` or `stat` then fails with EINTR in programs that never expect it, such as dash.
"""

import contextlib
import ctypes
import errno
import functools
import os
import signal
import subprocess
import sys
from typing import BinaryIO, Callable, Optional, Tuple

from .launcher import NOT_PREPARED, READY, Launcher, Request
from .recorder import Recorder
from .syscalls import CALLS, FOREIGN, MACHINES, filter_for, install

_CONTINUE, _GET_MESSAGE, _GET_REGISTERS, _SEIZE, _LISTEN = 7, 0x4201, 0x4204, 0x4206, 0x4208
_OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x80  # follow fork, vfork and clone; stop after exec, and where the filter says
_FORK, _VFORK, _AFTER_EXEC, _FILTERED, _STOPPED = 1, 2, 4, 7, 128
_CURRENT_FOLDER = -100
_USUAL_PATH_BYTES, _PATH_BYTES = 256, 4096
_MACHINE = MACHINES.get(os.uname().machine) if sys.platform == "linux" and sys.maxsize > 2**32 else None
UNSUPPORTED = "" if _MACHINE else "the host is not 64-bit Linux on x86-64 or arm64"


@functools.lru_cache(maxsize=None)
def _prepared() -> Tuple[ctypes.CDLL, bytes]:
    assert _MACHINE
    libc = ctypes.CDLL(None, use_errno=True)
    libc.ptrace.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    return libc, filter_for(_MACHINE)


class Tracer:
    """For one job. Whoever waits for children passes each stop to `resume`, from the thread that called `start`."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.obstacle = ""  # why this host can trace no job
        self._is_filtered = self._is_ready = False
        self.launcher: Optional[Launcher] = None  # while it lives
        self._job = self._launcher_code = 0
        self._message, self._registers = ctypes.c_ulong(), (ctypes.c_uint64 * 64)()
        self._vector = (ctypes.c_size_t * 2)(ctypes.addressof(self._registers))
        self._memory_of: Optional[Tuple[int, BinaryIO]] = None  # the thread that stopped last

    def start(self, idle: Optional[Launcher], request: Request, prepare: Optional[Callable[[], None]]) -> int:
        """Has a launcher start the job, and returns its process id. See also `check_start`.

        If it meets an `obstacle`, the process ends before any program starts.
        """
        assert _MACHINE
        libc, program = _prepared()
        if idle and not prepare and idle.send(request):
            self.launcher = idle
            libc.ptrace(_CONTINUE, idle.pid, None, 0)
        else:
            dismiss(idle)
            self.launcher = new = Launcher(request, prepare, functools.partial(install, libc, _MACHINE, program))
            if libc.ptrace(_SEIZE, new.pid, None, _OPTIONS):
                self._blocked(f"the host does not allow ptrace ({os.strerror(ctypes.get_errno())})")
                self.launcher = None
                new.close()
                return new.pid
            new.release()
        while self.launcher and not self._job:
            self.resume(*os.waitpid(self.launcher.pid, 0))
        if not self._job:
            self.check_start()
            raise OSError(errno.ECHILD, "the process that starts it was killed")
        return self._job

    def finish(self) -> Optional[Launcher]:
        """Once the job has ended. Returns the launcher if it can start another, and then no other process is left."""
        while self.launcher and not self._is_ready:
            self.resume(*os.waitpid(self.launcher.pid, 0))
        self._forget_memory()
        if self.launcher and not self.launcher.is_reusable:
            os.kill(self.launcher.pid, signal.SIGKILL)
            self.resume(*os.waitpid(self.launcher.pid, 0))
            return None
        return self.launcher

    def check_start(self) -> None:
        """Raises if the job could not start."""
        if self._launcher_code == NOT_PREPARED:
            raise subprocess.SubprocessError("the job's process could not be prepared")
        if self._launcher_code:
            raise OSError(self._launcher_code, os.strerror(self._launcher_code))

    def resume(self, thread: int, status: int) -> None:
        """Takes in what `wait` said of any child, and lets it go on if it has stopped."""
        ptrace, event, number = _prepared()[0].ptrace, status >> 16, os.WSTOPSIG(status)
        is_launcher = self.launcher is not None and thread == self.launcher.pid
        if not os.WIFSTOPPED(status):
            if self.launcher and is_launcher:
                self.launcher.close()
                self.launcher, self._launcher_code = None, os.WEXITSTATUS(status) if os.WIFEXITED(status) else 0
            return
        if is_launcher and event in (_FORK, _VFORK):
            ptrace(_GET_MESSAGE, thread, None, ctypes.addressof(self._message))
            self._job = self._message.value
        elif is_launcher and not event and number == READY:
            self._is_ready = True
            return
        if event != _FILTERED:  # a thread's id or its memory may be new
            self._forget_memory()
        if event in (_FILTERED, _AFTER_EXEC) and not is_launcher:
            self._is_filtered |= event == _FILTERED
            if not self._is_filtered:
                self._blocked("the host does not allow a seccomp filter")
            try:
                self._report(thread, event)
            except PermissionError:
                self.recorder.hidden(thread)
            except (FileNotFoundError, ProcessLookupError):  # it was killed meanwhile, or gave a closed descriptor
                pass
            except OSError as error:
                self.recorder.doubt(f"observing it failed ({error})")
            if self.recorder.must_stop:
                with contextlib.suppress(OSError):
                    os.kill(thread, signal.SIGKILL)
        is_suspended = event == _STOPPED and number != signal.SIGTRAP
        ptrace(_LISTEN if is_suspended else _CONTINUE, thread, None, 0 if event else number)

    def _blocked(self, obstacle: str) -> None:
        self.obstacle = obstacle
        self.recorder.give_up(obstacle)

    def _report(self, thread: int, event: int) -> None:
        assert _MACHINE
        if event == _AFTER_EXEC:
            if self.recorder.attend_to(thread, "started"):
                self.recorder.on_started(os.readlink(f"/proc/{thread}/exe"))
            return
        ptrace, self._vector[1] = _prepared()[0].ptrace, ctypes.sizeof(self._registers)
        if ptrace(_GET_MESSAGE, thread, None, ctypes.addressof(self._message)):
            return
        if self._message.value >= FOREIGN:
            self.recorder.give_up("it ran a 32-bit program")
            return
        call, folder, paths, flags = CALLS[self._message.value], _CURRENT_FOLDER, [], 0
        if not self.recorder.attend_to(thread, call.action):
            return
        if ptrace(_GET_REGISTERS, thread, 1, ctypes.addressof(self._vector)):
            return
        for letter, register in zip(call.arguments, _MACHINE.registers):
            value = self._registers[register]
            if letter == "d":
                folder = ctypes.c_int(value).value
            elif letter == "f":
                flags = value
            elif letter == "p":
                path = self._path(thread, value)
                if not path and call.action not in ("execute", "link"):  # about a file that is open already
                    return
                paths.append(path if path[:1] == "/" else _folder(thread, folder) + "/" * bool(path) + path)
        if call.action == "open_how":
            self.recorder.on_open(paths[0], int.from_bytes(self._memory(thread, flags, 8), sys.byteorder))
        elif call.action == "list":
            self.recorder.on_list(_folder(thread, folder))
        elif not paths:
            getattr(self.recorder, "on_" + call.action)(call.name)
        elif all(path[:1] == "/" for path in paths):  # not relative to a pipe or the like
            getattr(self.recorder, "on_" + call.action)(*paths, flags)

    def _path(self, thread: int, address: int) -> str:
        path, ending, _ = self._memory(thread, address, _USUAL_PATH_BYTES).partition(b"\0")
        return os.fsdecode(path if ending else self._memory(thread, address, _PATH_BYTES).partition(b"\0")[0])

    def _memory(self, thread: int, address: int, count: int) -> bytes:
        """Empty for a bad address, on which the call itself will fail."""
        if not self._memory_of or self._memory_of[0] != thread:
            self._forget_memory()
            self._memory_of = thread, open(f"/proc/{thread}/mem", "rb", buffering=0)  # noqa: SIM115
        try:
            return os.pread(self._memory_of[1].fileno(), count, address & (2**56 - 1))  # arm64 ignores the top byte
        except OSError:
            return b""

    def _forget_memory(self) -> None:
        if self._memory_of:
            self._memory_of[1].close()
            self._memory_of = None


def dismiss(idle: Optional[Launcher]) -> None:
    """Lets a launcher that awaits a job end."""
    if idle:
        idle.close()
        _prepared()[0].ptrace(_CONTINUE, idle.pid, None, 0)


def _folder(thread: int, descriptor: int) -> str:
    return os.readlink(f"/proc/{thread}/cwd" if descriptor == _CURRENT_FOLDER else f"/proc/{thread}/fd/{descriptor}")
