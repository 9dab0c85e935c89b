"""Fetching the files of a data set that are not on disk yet."""

import hashlib
import logging
import shutil
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from time import sleep

import requests
from filelock import FileLock

from gnn_pl.core.errors import InputError
from gnn_pl.core.files import atomic_write
from gnn_pl.core.progress import progress_bar

RETRIES = 2
_PATIENCE = 60  # Seconds without a byte.
log = logging.getLogger(__name__)


def download(path: Path, mirrors: Sequence[str], sha256: str | None) -> Path:
    """Return `path`, fetching it first if it is missing. A file already there is not checked.

    Args:
        mirrors: Addresses of folders that hold a file of that name, tried in order.
    """
    if not path.exists():
        with _alone_in(path.parent):
            if not path.exists():
                _fetch(path, mirrors, sha256, cure=f"put the file in {path.parent} yourself")
    return path


def download_members(
    folder: Path, names: Sequence[str], url: str, sha256: str | None, optional: Sequence[str] = ()
) -> None:
    """Take the files that `folder` lacks out of the tar archive at `url`, or of a copy there.

    Args:
        optional: Files that are taken too if they are there, but are not worth a download.
    """

    def lacking(names: Sequence[str]) -> set[str]:
        return {name for name in names if not (folder / name).exists()}

    if not lacking(names):
        return
    mirror, name = url.rsplit("/", 1)
    with _alone_in(folder):
        if not lacking(names):
            return
        own = next((path for path in (folder / name, folder.parent / name) if path.exists()), None)
        if not own:
            _fetch(folder / name, [mirror + "/"], sha256, f"put it in {folder} yourself")
        _extract(own or folder / name, lacking([*names, *optional]), folder)
        if not own:
            (folder / name).unlink()


def _alone_in(folder: Path) -> FileLock:
    """The jobs of a sweep wait for the first to download."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.parent / f".{folder.name}.lock")


def _extract(archive: Path, names: set[str], folder: Path) -> None:
    try:
        with tarfile.open(archive) as tar:
            # Only the wanted names are written, and never to a path that the archive chooses.
            for member in tar:
                name = Path(member.name).name
                if name in names and member.isfile() and (source := tar.extractfile(member)):
                    with atomic_write(folder / name) as target:
                        shutil.copyfileobj(source, target)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(f"{archive} is cut off, or is not a tar archive. Delete it.") from error


def _fetch(path: Path, mirrors: Sequence[str], sha256: str | None, cure: str) -> None:
    """What has arrived stays in a `.part` file, from which the next try or run carries on."""
    part = path.with_name(f"{path.name}.part")
    for mirror in mirrors:
        log.info("Downloading %s%s", mirror, path.name)
        failures = 0
        while failures <= RETRIES:
            sleep(failures)
            before = _size(part)
            try:
                _append(mirror + path.name, part)
                if not (cause := _fault(part, sha256)):
                    part.replace(path)
                    return
                part.unlink()
            except requests.HTTPError as error:
                cause = f"the server answered {error.response.status_code}"
            except requests.RequestException as error:
                cause = f"the connection failed ({type(error).__name__})"
            failures += _size(part) <= before
    raise InputError(
        f"{mirrors[-1]}{path.name} could not be downloaded: {cause}. Try again later, or {cure}."
    )


def _append(url: str, part: Path) -> None:
    headers = {"Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={_size(part)}-"} if _size(part) else {}
    with requests.get(url, headers=headers, stream=True, timeout=_PATIENCE) as answer:
        if answer.status_code == 416:  # There is nothing beyond what we have.
            return
        answer.raise_for_status()
        done = _size(part) if answer.status_code == 206 else 0
        total = int(answer.headers.get("Content-Length", 0)) + done or None
        with (
            part.open("ab" if done else "wb") as file,
            progress_bar(part.stem, total, done, unit="B") as bar,
        ):
            for chunk in answer.iter_content(2**16):
                bar.update(file.write(chunk))


def _fault(part: Path, sha256: str | None) -> str | None:
    with part.open("rb") as file:
        if file.read(512).lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
            return "a web page arrived in its place"
        file.seek(0)
        if sha256 and hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            return "what arrived does not match the published checksum"
    return None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
