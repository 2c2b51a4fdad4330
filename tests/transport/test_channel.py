import hashlib
import json
import os
import stat
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_wf_provider.agent.layout import Layout
from airflow_wf_provider.model.values import File, from_json, to_json
from airflow_wf_provider.storage.interface import encode
from airflow_wf_provider.storage.posix import PosixStorage
from airflow_wf_provider.transport.channel import BOOTSTRAP, InProcess, Remote, start_agent


class Pipe:
    """An agent behind a chatty login, in the ASCII locale."""

    def __init__(self):
        command = ["sh", "-c", 'echo Welcome; exec "$@"', "sh", sys.executable, "-X", "utf8=0", "-c", BOOTSTRAP]
        environment = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0"}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def receive(self):
        if data := os.read(self.process.stdout.fileno(), 2**16):
            return data
        raise ConnectionError("closed")

    def close(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def store(tmp_path):
    return PosixStorage(InProcess(), Layout(str(tmp_path / "site"), str(tmp_path / "site")))


def test_remote_agent_takes_any_text_and_comes_back_after_a_drop(store):
    pipes = []
    remote = PosixStorage(
        Remote("test", lambda: start_agent("test", lambda: pipes.append(Pipe()) or pipes[-1])), store.layout
    )
    remote.write({store.work("é/☃"): "ü\n"})
    pipes[0].close()
    assert remote.read([store.work("é/☃")]) == store.read([store.work("é/☃")]) == ["ü\n"]
    assert remote.identify([store.work("é")])[0].entries[0].name == "☃"
    assert len(pipes) == 2
    remote.transport.close()


def test_creation_is_exclusive_but_safe_to_repeat(store):
    outcomes = [store.create({store.work("jobs/a"): {"by": who}})[0] for who in ("me", "me", "you")]
    assert outcomes == [True, True, False]
    assert stat.S_IMODE(os.stat(store.work("jobs")).st_mode) == 0o700


def test_file_is_read_once_for_each_version(store, tmp_path, monkeypatch):
    path, sha256, hashed = tmp_path / "in", hashlib.sha256, []
    monkeypatch.setattr(hashlib, "sha256", lambda *data: ((data or hashed.append(1)) and sha256(*data)) or sha256())
    for text, reads in (("one", 1), ("two", 2)):
        path.write_text(text)
        os.utime(path, (1, 1))
        for _ in range(2):
            assert store.identify([str(path)])[0].digest == sha256(text.encode()).hexdigest()
        assert len(hashed) == reads


def test_roots_hold_against_links_and_dots(store, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "private").write_text("x")
    (tmp_path / "root/link").symlink_to("../private")
    paths = [f"{tmp_path}/{name}" for name in ("root/link", "root/../private", "rootless", "absent")]
    assert {found.problem for found in store.identify(paths, [f"{tmp_path}/root"])} == {
        "lies outside the site's `input_roots`; to allow it, add its folder to that list in airflow-wf.yaml"
    }


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**40), 2**40) | st.text() | st.just(File("a", "0", 1, notes={"x": 1})),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["file", "map", "name"]), inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None)
@given(json_values)
def test_no_value_can_pass_for_a_file_in_a_record(value):
    assert from_json(json.loads(encode(to_json(value)))) == value
