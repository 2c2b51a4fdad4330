"""The environment that a login and a `setup` give a job, without what differs between logins and nodes."""

import functools
import os
import re
import subprocess
import time
from typing import Dict, List, Match, Set

from ..job.setup import environment_after
from ..layout import Layout
from .read_sets import shown

# Those of a session, a shell, a node or a scheduler's job, and the module systems' own bookkeeping.
_PASSING = re.compile(
    r"(SSH|XDG_SESSION|DBUS|SLURM|SGE|PBS|LSB|SYSTEMD|SELINUX|GPG|TMUX|TERM|MOTD|__LMOD|__MODULES)_.*|_|_ModuleTable.*"
    r"|XDG_(RUNTIME_DIR|SEAT|VTNR)|(COLOR)?TERM|LC_TERMINAL.*|LS_COLORS|DISPLAY|XAUTHORITY|KRB5CCNAME|X509_USER_PROXY"
    r"|(REMOTE)?HOST|HOSTNAME|(OLD)?PWD|SHLVL|PS[1-4]|PROMPT_COMMAND|COLUMNS|LINES|STY|TMUX|MAIL|TMP|TEMP|TMPDIR|JOB_ID"
)
# Of those, the ones that say nothing even if a `setup` changes them. A job gets a TMPDIR of its own.
_BOOKKEEPING = re.compile(r"(__LMOD_|__MODULES_|_ModuleTable).*|_|(OLD)?PWD|SHLVL|PS[1-4]|PROMPT_COMMAND|TMPDIR")
_ASSIGNED = re.compile(r"\b(?!SLURM_|SGE_|PBS_|LSB_)(\w+)=")  # a site sets its scheduler's variables to submit jobs
_JOB_IDS = ("SLURM_JOB_ID", "JOB_ID", "PBS_JOBID", "LSB_JOBID")
_OF_THE_ACCOUNT = ("HOME", "USER", "LOGNAME", "SHELL", "SSH_", "KRB5")
_EPOCH = re.compile(r"(?<![0-9])([0-9]{10})(\.?[0-9]+)?")
_UNSET = "\0"  # no variable can hold it
_RECENT_SECONDS = 24 * 3600


def login_environment(layout: Layout, prologue: str) -> Dict[str, str]:
    """Our own, as this process was started by a login that ran `prologue`."""
    first, second = _two_logins(prologue) if prologue else ({}, {})
    if not (first and second):
        _two_logins.cache_clear()  # the failure may pass
    return _lasting(dict(os.environ), first, second, first.keys() & _ASSIGNED.findall(prologue))


def setup_changes(layout: Layout, script: str, base: Dict[str, str]) -> Dict[str, str]:
    """The variables that a step's script changes in `base`, or else in our own environment."""
    starts = [dict(base or os.environ, TZ=zone) for zone in ("UTC0:00:03", "UTC0:00:07")]
    first, second = (environment_after(script, start) for start in starts)
    changed = {name for name, _ in first.items() ^ starts[0].items()}
    return _lasting({name: first.get(name, _UNSET) for name in changed}, first, second, changed & first.keys())


def _lasting(variables: Dict[str, str], first: Dict[str, str], second: Dict[str, str], own: Set[str]) -> Dict[str, str]:
    """Leaves out what belongs to this session or node, and what differed between two tries. A `setup` set `own`."""
    found = {
        name: value
        for name, value in variables.items()
        if not (_BOOKKEEPING if name in own else _PASSING).fullmatch(name)
    }
    for name in found.keys() & first.keys() & second.keys() - {"TZ"}:
        if first[name] != second[name]:  # in a list such as PATH, the other folders still count
            common = (part for part in first[name].split(":") if part in second[name].split(":"))
            found[name] = ":".join(part for part in common if part.startswith("/"))
    host = os.uname().nodename
    passing = [os.environ.get(name, "") for name in ("SSH_CONNECTION", "SSH_CLIENT", "TMPDIR")]
    words = [word for word in passing if len(word) > len("/var/tmp")] + [host, host.partition(".")[0]]
    words += [os.environ[name] for name in _JOB_IDS if name not in own and len(os.environ.get(name, "")) > 3]
    pattern = re.compile("(?<![A-Za-z0-9])(" + "|".join(map(re.escape, words)) + ")(?![A-Za-z0-9])")
    return {shown(name): shown(_EPOCH.sub(_unless_recent, pattern.sub("", value))) for name, value in found.items()}


def _unless_recent(number: "Match[str]") -> str:
    return "" if abs(int(number.group(1)) - time.time()) < _RECENT_SECONDS else number.group(0)


@functools.lru_cache(maxsize=1)
def _two_logins(prologue: str) -> List[Dict[str, str]]:
    """What `prologue` gives each time. Empty where it fails."""
    env = {name: value for name, value in os.environ.items() if name.startswith(_OF_THE_ACCOUNT)}
    env["PATH"] = "/usr/local/bin:/usr/bin:/bin"
    command, nothing = ["bash", "-lc", f"{prologue}printf '\\0'; command -p env -0"], subprocess.DEVNULL
    logins = [
        subprocess.Popen(command, env=dict(env, TZ=zone), stdin=nothing, stdout=subprocess.PIPE, stderr=nothing)
        for zone in ("UTC0", "UTC0:00:07")  # so that the time of day differs too
    ]
    outputs = (os.fsdecode(login.communicate()[0]).split("\0")[1:] for login in logins)
    return [{line.partition("=")[0]: line.partition("=")[2] for line in lines} for lines in outputs]
