"""Fetching the files of a data set that are not on disk yet."""

import logging
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pooch
from requests import HTTPError, RequestException

from gnn_pl.core.errors import InputError
from gnn_pl.core.files import write_whole

RETRIES = 2
log = logging.getLogger(__name__)


def download(path: Path, mirrors: Sequence[str], sha256: str | None) -> Path:
    """Return `path`, fetching it first if it is missing. A file already there is not checked.

    Args:
        mirrors: Addresses of folders that hold a file of that name, tried in order.
    """
    if not path.exists():
        _fetch(path, mirrors, sha256, cure=f"put the file in {path.parent} yourself")
    return path


def download_members(
    folder: Path, names: Sequence[str], url: str, sha256: str | None, optional: Sequence[str] = ()
) -> None:
    """Take the files that `folder` lacks out of the tar archive at `url`.

    Args:
        optional: Files that are taken too if they are there, but are not worth a download.
    """
    missing = {name for name in names if not (folder / name).exists()}
    if not missing:
        return
    mirror, name = url.rsplit("/", 1)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".download") as temporary:
        archive = Path(temporary, name)
        cure = f"put {', '.join(sorted(missing))} from it in {folder} yourself"
        _fetch(archive, [mirror + "/"], sha256, cure)
        missing |= {name for name in optional if not (folder / name).exists()}
        with tarfile.open(archive) as tar:
            # Only the wanted names are written, and never to a path that the archive chooses.
            for member in tar:
                name = Path(member.name).name
                if name in missing and member.isfile() and (source := tar.extractfile(member)):
                    with write_whole(folder / name) as target:
                        shutil.copyfileobj(source, target)


def _fetch(path: Path, mirrors: Sequence[str], sha256: str | None, cure: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    for mirror in mirrors:
        log.info("Downloading %s%s", mirror, path.name)
        source = pooch.Pooch(path.parent, mirror, {path.name: sha256}, retry_if_failed=RETRIES)
        try:
            source.fetch(path.name, progressbar=True)
            return
        except HTTPError as error:
            cause = f"the server answered {error.response.status_code}"
        except RequestException as error:
            cause = f"the connection failed ({type(error).__name__})"
        except ValueError:
            cause = "what arrived does not match the published checksum"
    raise InputError(
        f"{mirrors[-1]}{path.name} could not be downloaded: {cause}. Try again later, or {cure}."
    )
