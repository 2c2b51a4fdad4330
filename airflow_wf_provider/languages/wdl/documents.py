"""Reading, parsing and checking a document and everything that it imports."""

import os
import re
from pathlib import Path
from urllib.parse import urljoin

from airflow_wf_provider.languages.imports import wdl_import_paths
from airflow_wf_provider.languages.loading import read_document
from airflow_wf_provider.languages.pins import Pins, unpinned
from airflow_wf_provider.languages.wdl.checking.documents import check_document
from airflow_wf_provider.languages.wdl.syntax import tree
from airflow_wf_provider.languages.wdl.syntax.parser import parse
from airflow_wf_provider.languages.wdl.versions import follows_cromwell
from airflow_wf_provider.model.errors import DocumentError, Problem
from airflow_wf_provider.model.values import digest_of

MAX_IMPORT_DEPTH = 50
MAX_STATEMENTS = 100_000

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")


class Documents:
    """Loads each file once, however often it is imported, and gathers the mistakes of all of them."""

    def __init__(self, pins: Pins) -> None:
        self._pins = pins
        self._urls: dict[str, str] = {}  # by the path of each pinned copy
        self.digests: dict[str, str] = {}
        self.absent: set[str] = set()  # where an import was looked for before it was found
        self._checked: dict[str, tree.Document | None] = {}
        self._statements: dict[int, int] = {}  # by the id of each workflow
        self._problems: list[Problem] = []
        self._unpinned: dict[str, Problem] = {}

    def load(self, path: Path) -> tree.Document:
        try:
            document = self._load(os.path.abspath(path), ())
        except OSError as error:
            raise DocumentError(Problem(error.strerror or str(error), str(path))) from None
        if document is None:
            raise unpinned(self._unpinned, *self._problems) if self._unpinned else DocumentError(*self._problems)
        self.digests |= {str(pin): digest for pin, digest in self._pins.digests.items()}
        return document

    def is_current(self) -> bool:
        """Whether loading again would read the same files, with the same content."""
        try:
            is_same = all(digest_of(read_document(Path(path))) == digest for path, digest in self.digests.items())
        except OSError:
            return False
        return is_same and not any(map(os.path.isfile, self.absent))

    def _load(self, path: str, importers: tuple[str, ...]) -> tree.Document | None:
        if path not in self._checked:
            source = read_document(Path(path))
            self.digests[path] = digest_of(source)
            self._checked[path] = None
            try:
                self._checked[path] = self._check(parse(source, path), (*importers, path))
            except DocumentError as error:
                self._problems += error.problems
            except RecursionError:
                self._problems.append(Problem("expressions or blocks are nested too deeply", path))
        return self._checked[path]

    def _check(self, document: tree.Document, chain: tuple[str, ...]) -> tree.Document | None:
        for entry in document.imports:
            entry.document = self._import(entry, chain, follows_cromwell(document.version))
        if any(entry.document is None for entry in document.imports):
            return None
        check_document(document)
        if workflow := document.workflow:
            statements = list(tree.statements_in([*workflow.inputs, *workflow.body, *workflow.outputs]))
            called = (self._statements.get(id(each.callee), 0) for each in statements if isinstance(each, tree.Call))
            self._statements[id(workflow)] = len(statements) + sum(called)
            if self._statements[id(workflow)] > MAX_STATEMENTS:
                raise workflow.position.error(f"a workflow may unfold to at most {MAX_STATEMENTS:,} statements")
        return document

    def _import(self, entry: tree.Import, chain: tuple[str, ...], cromwell: bool) -> tree.Document | None:
        importer = self._urls.get(chain[-1])
        target = urljoin(importer, entry.uri) if importer else entry.uri.removeprefix("file://")
        if importer or _URL.match(target):
            copy = self._pins.copy_of(target)
            if copy is None:
                self._unpinned.setdefault(target, entry.position.problem(self._pins.advice(target)))
                return None
            self._urls[os.path.abspath(copy)], target = target, os.path.abspath(copy)
        path = os.path.normpath(os.path.join(os.path.dirname(chain[-1]), target))
        if cromwell:
            *absent, path = map(str, wdl_import_paths(Path(chain[-1]), target, Path(chain[0])))
            self.absent.update(absent)
        if path in chain:
            reason = "the files import each other"
        elif len(chain) >= MAX_IMPORT_DEPTH:
            reason = f"imports may be nested at most {MAX_IMPORT_DEPTH} deep"
        elif not os.path.isfile(path):
            reason = f"there is no file {path}"
        else:
            try:
                return self._load(path, chain)
            except OSError as error:
                reason = error.strerror or str(error)
        self._problems.append(entry.position.problem(f"cannot import {entry.uri}: {reason}"))
        return None
