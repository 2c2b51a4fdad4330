"""`airflow-wf fetch`, the only code that downloads imports."""

import argparse
import os
import sys
from pathlib import Path

from airflow_wf_provider.agent.fs.walking import walk
from airflow_wf_provider.agent.layout import RefusedError
from airflow_wf_provider.agent.transfer import http_client
from airflow_wf_provider.agent.transfer.retry import Patience, persist
from airflow_wf_provider.hooks.secrets_backend import AirflowSecretsBackend
from airflow_wf_provider.languages.clones import Clones
from airflow_wf_provider.languages.loading import MAX_DOCUMENT_BYTES, SUFFIXES, load_workflow
from airflow_wf_provider.languages.pins import Pins, UnpinnedError
from airflow_wf_provider.model.errors import DocumentError, NoEntryPointError, Problem, WorkflowError
from airflow_wf_provider.model.workflow import Workflow
from airflow_wf_provider.settings.config import find_config
from airflow_wf_provider.storage.buckets import UrlError
from airflow_wf_provider.storage.remotes import Remotes, is_bucket_url, shown

MAX_IMPORTS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a workflow, or a folder of them")
    parser.add_argument("--update", action="store_true", help="also fetch again what is pinned already")
    parser.add_argument(
        "--from",
        dest="clones",
        metavar="CLONE",
        action="append",
        default=[],
        help="use no network, but this Git clone, or URL_PREFIX=FOLDER; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    failed, updated, clones = False, set[Path](), Clones(args.clones) if args.clones else None
    for path in (file.absolute() for given in args.paths for file in workflows_in(given)):
        try:
            pins = Pins(path)
            if args.update and pins.folder not in updated:
                updated.add(pins.folder)
                for url in pins.urls():
                    _pin(path, url, Problem("", str(path)), clones=clones)
            load_fetching(path, clones=clones)
        except NoEntryPointError:
            continue
        except WorkflowError as error:
            print(error, file=sys.stderr)
            failed = True
    return int(failed)


def load_fetching(path: Path, fragment: str = "", quiet: bool = False, clones: Clones | None = None) -> Workflow:
    """Like `load_workflow`, once it has pinned what is not pinned yet."""
    fetched = set[str]()
    while True:
        try:
            return load_workflow(path, fragment)
        except UnpinnedError as error:
            if fetched.issuperset(error.places):
                raise
            fetched.update(error.places)
            if len(fetched) > MAX_IMPORTS:
                raise DocumentError(Problem(f"a workflow may import at most {MAX_IMPORTS} URLs", str(path))) from None
            for url, problem in error.places.items():
                _pin(path, url, problem, quiet, clones)


def _pin(path: Path, url: str, place: Problem, quiet: bool = False, clones: Clones | None = None) -> None:
    def download() -> bytes:
        with http_client.send(remotes.get(url)) as response:
            content = response.read(MAX_DOCUMENT_BYTES + 1)
            if len(content) > MAX_DOCUMENT_BYTES:
                raise RefusedError(f"a document may hold at most {MAX_DOCUMENT_BYTES >> 20} MiB")
            if response.length:
                raise ConnectionError("the download broke off")
            return content

    pins = Pins(path)
    try:
        if clones:
            content = clones.read(url)
        else:
            remotes = Remotes(find_config(path.parent)[0].urls, AirflowSecretsBackend())
            if is_bucket_url(url):  # it may be in another region than its Connection says
                remotes.renew(remotes.locate(url)[0], lambda call: http_client.exchange(call, Patience()))
            content = persist(download, Patience())
        if pins.add(url, content) and not quiet:
            print(f"Pinned {shown(url)} in {pins.folder}", file=sys.stderr)
    except (UrlError, RefusedError, OSError) as error:
        message = f"the import {shown(url)} cannot be fetched: {error}"
        raise DocumentError(Problem(message, place.file, place.line, place.column)) from None


def workflows_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (Path(folder, name) for folder, names in walk(os.path.realpath(path)) for name in names)
    return sorted(path / file.relative_to(path.resolve()) for file in files if file.suffix.lower() in SUFFIXES)
