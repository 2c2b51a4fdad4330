"""No byte of a download leaves unless it is what the run made."""

import hashlib
import os
from unittest import mock

import pytest

from airflow_wf_provider.engine.record.records import Member
from airflow_wf_provider.hooks.sites import site_pool_of
from airflow_wf_provider.settings.config import load_config
from airflow_wf_provider.storage.interface import CHUNK
from airflow_wf_provider.web.downloads import ChangedError, file_chunks, is_compressible, zip_chunks

MADE = b"a" * CHUNK + b"b" * CHUNK + b"c"
MEMBER = Member("big", len(MADE), hashlib.sha256(MADE).hexdigest())


@pytest.fixture
def store(project):
    with mock.patch.dict(os.environ, project.environment), site_pool_of(load_config()) as site_pool:
        yield site_pool.store("test")


def test_nothing_leaves_of_a_folder_that_became_a_link(store, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/big").write_bytes(b"x" * len(MADE))
    (folder := tmp_path / "delivered").symlink_to("other")
    for chunks in (file_chunks(store, MEMBER.below(str(folder))), zip_chunks(store, str(folder), [MEMBER])):
        with pytest.raises(ChangedError):
            next(chunks)


def test_a_change_during_a_download_ends_it_before_the_changed_chunk(store, tmp_path):
    (tmp_path / "big").write_bytes(MADE)
    assert b"".join(file_chunks(store, MEMBER.below(str(tmp_path)))) == MADE
    chunks = file_chunks(store, MEMBER.below(str(tmp_path)))
    assert next(chunks) == MADE[:CHUNK]
    (tmp_path / "big").write_bytes(b"x" * len(MADE))
    with pytest.raises(ChangedError):
        next(chunks)


def test_only_what_shrinks_counts_as_compressible():
    text = b"".join(b"chr1\t%d\tA\tG\n" % number for number in range(10_000))
    assert is_compressible(text)
    assert not any(map(is_compressible, (b"", os.urandom(CHUNK), text + os.urandom(CHUNK))))
