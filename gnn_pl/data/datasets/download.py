"""Fetching the files of a data set that are not on disk yet."""

import hashlib
import logging
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import sleep

import requests
from filelock import FileLock

from gnn_pl.core.errors import InputError
from gnn_pl.core.files import atomic_write
from gnn_pl.core.progress import progress_bar

RETRIES = 2
DOWNLOAD_AGAIN = "Replace the file, or delete it to download it again."
_TIMEOUT_SECONDS = 60
log = logging.getLogger(__name__)


def download(path: Path, mirrors: Sequence[str], sha256: str | None) -> Path:
    """Return `path`, fetching it first if it is missing. A file already there is not checked.

    Args:
        mirrors: Addresses of folders that hold a file of that name, tried in order.
    """
    if not path.exists():
        with _folder_lock(path.parent):
            if not path.exists():
                _fetch(path, mirrors, sha256, alternative=f"put the file in {path.parent} yourself")
    return path


def download_members(
    folder: Path, names: Sequence[str], url: str, sha256: str | None, optional: Sequence[str] = ()
) -> None:
    """Extract the files that `folder` lacks from the tar archive at `url`, or a local copy.

    Args:
        optional: Files that are extracted too, but whose absence starts no download.
    """

    def lacking(names: Sequence[str]) -> set[str]:
        return {name for name in names if not (folder / name).exists()}

    if not lacking(names):
        return
    mirror, name = url.rsplit("/", 1)
    with _folder_lock(folder):
        if not lacking(names):
            return
        local = next(
            (path for path in (folder / name, folder.parent / name) if path.exists()), None
        )
        if not local:
            _fetch(folder / name, [mirror + "/"], sha256, f"put it in {folder} yourself")
        _extract(local or folder / name, lacking([*names, *optional]), folder)
        if not local:
            (folder / name).unlink()


@contextmanager
def reading_published_file() -> Iterator[None]:
    """Advise a new download in place of the table settings, which a published data set lacks."""
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, DOWNLOAD_AGAIN) from error


def _folder_lock(folder: Path) -> FileLock:
    """Return a lock, so that the other jobs of a sweep wait while the first downloads."""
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


def _fetch(path: Path, mirrors: Sequence[str], sha256: str | None, alternative: str) -> None:
    """Download a file. A `.part` file keeps what has arrived, so that a retry can resume."""
    part = path.with_name(f"{path.name}.part")
    for mirror in mirrors:
        log.info("Downloading %s%s", mirror, path.name)
        failures = 0
        while failures <= RETRIES:
            sleep(failures)
            before = _size(part)
            try:
                _append(mirror + path.name, part)
                if not (cause := _problem(part, sha256)):
                    part.replace(path)
                    return
                part.unlink()
            except requests.HTTPError as error:
                cause = f"the server answered {error.response.status_code}"
            except requests.RequestException as error:
                cause = f"the connection failed ({type(error).__name__})"
            failures += _size(part) <= before
    raise InputError(
        f"{mirrors[-1]}{path.name} could not be downloaded: {cause}. Try again later, or "
        f"{alternative}."
    )


def _append(url: str, part: Path) -> None:
    headers = {"Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={_size(part)}-"} if _size(part) else {}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == 416:  # There is nothing beyond what we have.
            return
        response.raise_for_status()
        done = _size(part) if response.status_code == 206 else 0
        total = int(response.headers.get("Content-Length", 0)) + done or None
        with (
            part.open("ab" if done else "wb") as file,
            progress_bar(part.stem, total, done, unit="B") as bar,
        ):
            for chunk in response.iter_content(2**16):
                bar.update(file.write(chunk))


def _problem(part: Path, sha256: str | None) -> str | None:
    with part.open("rb") as file:
        if file.read(512).lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
            return "a web page arrived in its place"
        file.seek(0)
        if sha256 and hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            return "what arrived does not match the published checksum"
    return None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
