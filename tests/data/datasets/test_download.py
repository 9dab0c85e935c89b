import hashlib
import io
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from gnn_pl import InputError
from gnn_pl.data.datasets.download import download, download_members

CONTENT = b"rows" * 1000
SHA = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def target(server, tmp_path):
    (server.folder / "file.gz").write_bytes(CONTENT)
    return tmp_path / "set" / "file.gz"


def test_a_flaky_server_is_tried_again_under_a_progress_bar(server, target, capsys):
    server.failures = 2
    assert download(target, [server.url], SHA).read_bytes() == CONTENT
    assert server.requests["/file.gz"] == 3
    assert "100%" in capsys.readouterr().err


def test_the_next_mirror_takes_over(server, target):
    assert download(target, [server.url + "gone/", server.url], SHA).read_bytes() == CONTENT


def test_a_users_own_file_is_neither_checked_nor_replaced(server, target):
    target.parent.mkdir()
    target.write_bytes(b"mine")
    assert download(target, [server.url], SHA).read_bytes() == b"mine"
    assert not server.requests


@pytest.mark.parametrize(
    ("path", "sha", "cause"), [("", "0" * 64, "published checksum"), ("gone/", SHA, "answered 404")]
)
def test_a_failure_names_its_cause_and_leaves_no_file(server, target, path, sha, cause):
    with pytest.raises(InputError, match=f"{cause}.*put the file in"):
        download(target, [server.url + path], sha)
    assert not list(target.parent.iterdir())


def test_a_closed_port_is_a_failed_connection(server, target):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match="connection failed"):
        download(target, [server.url], SHA)


def test_only_missing_members_leave_an_archive(server, tmp_path):
    with tarfile.open(server.folder / "set.tgz", "w:gz") as tar:
        for name in ("top/a.bin", "top/b.bin", "../other.bin"):
            member = tarfile.TarInfo(name)
            member.size = len(CONTENT)
            tar.addfile(member, io.BytesIO(CONTENT))
    folder = tmp_path / "set"
    folder.mkdir()
    (folder / "a.bin").write_bytes(b"mine")
    download_members(folder, ["a.bin", "b.bin"], server.url + "set.tgz", None)
    assert {p.name: p.read_bytes() for p in folder.iterdir()} == {
        "a.bin": b"mine",
        "b.bin": CONTENT,
    }
    assert not (tmp_path / "other.bin").exists()


def test_a_broken_download_carries_on_and_others_wait_for_it(server, target):
    (server.folder / "file.gz").write_bytes(content := CONTENT * 100)
    server.cut = 2**16
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda _: download(target, [server.url], None).read_bytes(), range(3))
    assert list(found) == [content] * 3
    assert server.requests["/file.gz"] == 7
    assert target.stat().st_mode == (server.folder / "file.gz").stat().st_mode


def test_a_web_page_is_not_kept_as_the_file(server, target):
    (server.folder / "file.gz").write_text("<!DOCTYPE html><title>Log in</title>")
    with pytest.raises(InputError, match="a web page arrived"):
        download(target, [server.url], None)
    assert not list(target.parent.iterdir())


def test_an_archive_that_was_put_there_is_used_and_kept(server, target):
    target.parent.mkdir()
    with tarfile.open(archive := target.with_name("set.tgz"), "w:gz") as tar:
        tar.add(server.folder / "file.gz", "top/file.gz")
    download_members(target.parent, ["file.gz"], server.url + "set.tgz", None)
    assert (target.read_bytes(), archive.exists(), server.requests) == (CONTENT, True, {})
