"""Where a job sees its input files, so that they keep their relations to each other."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from airflow_wf_provider.languages.wdl.paths import Paths
from airflow_wf_provider.languages.wdl.types import Type
from airflow_wf_provider.languages.wdl.values import Known, Path
from airflow_wf_provider.model.values import File, input_folder

_Identity: TypeAlias = tuple[str, str, str]


class Localization:
    """Files that lay side by side still do, those that lay apart stay apart, and one in a Directory stays in it."""

    def __init__(self, paths: Paths, labelled: list[tuple[str, File]]) -> None:
        self.labels: dict[str, str] = {}
        self._paths: dict[_Identity, str] = {}
        files = {_identity(file): file for _, file in labelled}
        inner = {_identity(entry) for file in files.values() for _, entry in _below("", file)} & files.keys()
        seen, groups = Counter[str](), _side_by_side(file for identity, file in files.items() if identity not in inner)
        del files  # a gather may have very many
        for group in groups:
            alike = input_folder(group)
            folder = paths.place(group, seen[alike])
            seen[alike] += 1
            for file in group:
                path = self._paths[_identity(file)] = f"{folder}/{file.name}"
                self._paths |= {_identity(entry): at for at, entry in _below(path, file)}
        for name, file in labelled:
            self.labels.setdefault(self._paths[_identity(file)], sys.intern(f"input `{name}`"))

    def holds(self, file: File) -> bool:
        return _identity(file) in self._paths

    def move(self, path: Path, _: Type) -> Path:
        if isinstance(path, Known) and (placed := self._paths.get(_identity(path.file))):
            return path if placed == str(path) else Known(placed, path.file)
        return path


def _identity(file: File) -> _Identity:
    return file.folder, file.name, file.digest


def _below(path: str, directory: File) -> Iterator[tuple[str, File]]:
    for entry in directory.entries or ():
        if entry.folder:
            yield f"{path}/{entry.name}", entry
        yield from _below(f"{path}/{entry.name}", entry)


def _side_by_side(files: Iterable[File]) -> list[list[File]]:
    """Groups files by the folder that they came from. A second version of a file lies alone."""
    groups: dict[object, dict[str, File]] = {}
    for file in files:
        if groups.setdefault(file.folder or _identity(file), {}).setdefault(file.name, file) is not file:
            groups[_identity(file)] = {file.name: file}
    return [list(group.values()) for group in groups.values()]
