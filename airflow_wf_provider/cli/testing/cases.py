"""From test files to the runs that they ask for."""

import argparse
import functools
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from airflow_wf_provider.cli.requests import request_of, workflow_at
from airflow_wf_provider.cli.testing.definitions import TEST_FOLDER, Assertions, Test, read_tests
from airflow_wf_provider.engine.request import Request
from airflow_wf_provider.model.errors import DocumentError, NoEntryPointError, Problem, suggestion
from airflow_wf_provider.model.workflow import Workflow
from airflow_wf_provider.settings.config import Config
from airflow_wf_provider.settings.reading import line_of


class Case(Struct, frozen=True):
    """One execution of a test."""

    file: Path
    target: str  # as `tools/util::split`
    name: str
    assertions: Assertions
    config: Config
    site: str
    request: Request

    @property
    def id(self) -> str:
        return f"{self.target}::{self.name}"


def cases_of(document: Path, file: Path, args: argparse.Namespace) -> Iterator[Case]:
    """Those that the command line's filters choose. Raises DocumentError."""
    bases, main = (_fixtures(document, file, args),), functools.cache(lambda: _main(document))
    for target, tests in read_tests(file).items():
        if not (chosen := [(at, test) for at, test in enumerate(tests) if _is_chosen(target, test, args)]):
            continue
        workflow, fragment = _target(document, file, target, main())
        config, request = request_of(document.absolute(), fragment, workflow, "")
        settings = replace(request.settings, destination=None, remove_intermediates=False)
        request = replace(request, settings=settings, bases=bases, no_container=args.no_container)
        site, prefix = config.site(args.site or settings.site)[0], f"{workflow.name}." * (workflow.language == "wdl")
        outputs = [name.removeprefix(prefix) for name in workflow.outputs]
        for at, test in chosen:
            assertions, keys = test.assertions or Assertions(), [target, str(at), "assertions"]
            if unknown := next((name for name in assertions.outputs if name not in outputs), None):
                message = f"`{target}` has no output `{unknown}`{suggestion(unknown, outputs)}"
                raise DocumentError(Problem(message, str(file), line_of(file, [*keys, "outputs", unknown])))
            if assertions.custom:
                print(
                    Problem("warning: `custom` is not run", str(file), line_of(file, [*keys, "custom"])),
                    file=sys.stderr,
                )
            assertions = replace(assertions, outputs={prefix + name: each for name, each in assertions.outputs.items()})
            executions = list(test.executions())
            for number, given in enumerate(executions, 1):
                name = f"{test.name}[{number}]" if len(executions) > 1 else test.name
                own = replace(request, inputs={prefix + key: value for key, value in given.items()})
                yield Case(file, f"{document}::{target}", name, assertions, config, site, own)


def _is_chosen(target: str, test: Test, args: argparse.Namespace) -> bool:
    pairs = [(part, name) for part, name in ((args.target, target), (args.filter, test.name)) if part]
    return (
        all(part == name if args.exact else part in name for part, name in pairs)
        and (not args.include_tag or not set(args.include_tag).isdisjoint(test.tags))
        and set(args.exclude_tag).isdisjoint(test.tags)
    )


def _main(document: Path) -> Workflow | None:
    try:
        return workflow_at(document.absolute(), "")
    except NoEntryPointError:
        return None


def _target(document: Path, file: Path, name: str, main: Workflow | None) -> tuple[Workflow, str]:
    """The workflow, and the fragment that chooses it. A CWL file's own process also goes by the file's name."""
    if main and (name == main.name or (main.language == "cwl" and name in (document.stem, "main"))):
        return main, ""
    try:
        return workflow_at(document.absolute(), name), name
    except DocumentError as error:
        if any(problem.line for problem in error.problems):
            raise
        raise DocumentError(
            Problem(f"{document.name}: {error.problems[0].message}", str(file), line_of(file, [name]))
        ) from None


def _fixtures(document: Path, file: Path, args: argparse.Namespace) -> Path:
    """Where the relative paths of inputs start."""
    if args.fixtures_dir:
        return Path(args.fixtures_dir).absolute()
    for folder in document.resolve().parents:
        if (settings := folder / "sprocket.toml").is_file():
            try:
                if named := tomllib.loads(settings.read_text(errors="replace")).get("test", {}).get("fixtures_dir"):
                    return folder / str(named)
            except (tomllib.TOMLDecodeError, AttributeError) as error:
                raise DocumentError(Problem(f"`test.fixtures_dir` cannot be read: {error}", str(settings))) from None
        if (folder / TEST_FOLDER / "fixtures").is_dir():
            return folder / TEST_FOLDER / "fixtures"
        if settings.is_file() or (folder / ".git").exists():
            break
    return file.absolute().parent
