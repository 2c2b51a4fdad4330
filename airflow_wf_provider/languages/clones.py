"""Finds what an import's URL names in a local clone or folder, for machines with no network."""

import functools
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from airflow_wf_provider.languages.loading import read_document

# What GitHub, GitLab, Bitbucket and Gitea put between a repository's name and a revision.
_BEFORE_REVISION = re.compile(r"(-/)?((raw|blob)/)?(refs/heads/|branch/|tag/|commit/)?")


class Clones:
    """Each of `places` is a Git repository, or `PREFIX=FOLDER`."""

    def __init__(self, places: Sequence[str]) -> None:
        self._places = places
        self._ask = functools.cache(_git)  # most imports share their repository and revision

    def read(self, url: str) -> bytes:
        """Raises OSError if none holds the file."""
        reasons = []
        for place in self._places:
            prefix, _, folder = place.partition("=") if "://" in place else ("", "", place)
            try:
                return _in_folder(url, prefix, folder) if prefix else _in_repository(url, Path(folder), self._ask)
            except OSError as error:
                reasons.append(f"{folder}: {error.strerror or error}")
        raise OSError("; ".join(reasons))


def _in_folder(url: str, prefix: str, folder: str) -> bytes:
    start = prefix.rstrip("/") + "/"
    path = Path(unquote(url.removeprefix(start).partition("?")[0]))
    if not url.startswith(start) or path.is_absolute() or ".." in path.parts:
        raise OSError(f"the URL is not below {start}")
    return read_document(folder / path)


def _in_repository(url: str, clone: Path, ask: Callable[..., bytes | None]) -> bytes:
    """The file at the revision that the URL names, whatever is checked out."""
    if (remotes := ask(clone, "remote", "-v")) is None:
        raise OSError("it is no Git repository; for a plain folder, give URL_PREFIX=FOLDER")
    addresses = re.findall(r"([^/:\s]+/[^/\s]+?)(?:\.git)?/?\s+\(fetch\)", remotes.decode())
    path = unquote(urlsplit(url).path)
    names = addresses or [clone.resolve().name.removesuffix(".git")]
    name = next((found for name in names if (found := re.search(f"/{re.escape(name)}/", path, re.IGNORECASE))), None)
    if name is None:
        raise OSError(f"it is a clone of {' and '.join(names)}, which the URL does not name")
    parts = _BEFORE_REVISION.sub("", path[name.end() :], count=1).split("/")
    for cut in range(1, len(parts)):  # a branch's name may hold slashes
        revision, file = "/".join(parts[:cut]), "/".join(parts[cut:])
        for known_as in (f"origin/{revision}", revision):  # a local branch may be ahead of what the URL serves
            if ask(clone, "rev-parse", "--verify", "--end-of-options", f"{known_as}^{{commit}}") is not None:
                if (content := _git(clone, "cat-file", "blob", f"{known_as}:{file}")) is None:
                    raise OSError(f"it has no {file} at {revision}")
                return content
    raise OSError(f"it has no revision {parts[0]}")


def _git(clone: Path, *arguments: str) -> bytes | None:
    done = subprocess.run(["git", "-C", clone, *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    return None if done.returncode else done.stdout
