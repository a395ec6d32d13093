"""Opens the stores that the settings name: a data directory's, or a cluster's."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from kernelgate.cli import host
from kernelgate.errors import ConfigurationError, StorageError
from kernelgate.sandbox import privileges
from kernelgate.settings import Settings
from kernelgate.store import datadir
from kernelgate.store.blobs import Blobs, DirectoryBlobs
from kernelgate.store.store import Store


def prepare(settings: Settings) -> list[Path]:
    """Creates a cluster's local directories, as root, and returns those that must stay in reach."""
    if not settings.clustered:
        return []
    user = privileges.account(settings.user)
    datadir.prepare(settings.data, user.pw_uid, user.pw_gid)
    (settings.data / datadir.CLUSTER_MARK).touch()
    shared = shared_directory(settings)
    if shared and not (shared.is_dir() and any(shared.iterdir())):
        datadir.prepare(shared, user.pw_uid, user.pw_gid)
    return [shared] if shared else []


def connect(settings: Settings, *, serving: bool = False) -> contextlib.closing[Store]:
    if not (settings.database_url and settings.blob_url):
        return contextlib.closing(Store.embedded(settings.data))
    # Imported only here, since they take a while.
    from kernelgate.store.postgres import Postgres

    idle_s = max(settings.cluster.lease_s, 5) if serving else 0
    db = Postgres(settings.database_url.get_secret_value(), idle_s)
    return contextlib.closing(Store(db, _blobs(settings, settings.blob_url.get_secret_value())))


@contextlib.contextmanager
def administer(settings: Settings, *, existing: bool = True) -> Iterator[Store]:
    """Opens the stores as the server's user, for a command that may run beside a server."""
    settings = host.with_absolute_paths(settings)
    if existing and not settings.clustered:
        datadir.require(settings.data)
    if not settings.clustered or shared_directory(settings):
        host.become_owner(settings, *prepare(settings))
    with connect(settings) as store:
        yield store


def _blobs(settings: Settings, url: str) -> Blobs:
    if shared := shared_directory(settings):
        try:
            return DirectoryBlobs(shared)
        except OSError as error:
            raise StorageError(f"cannot use {shared}: {error.strerror}") from error
    from kernelgate.store.s3 import S3Blobs

    return S3Blobs(url)


def shared_directory(settings: Settings) -> Path | None:
    """Returns the directory of a cluster's blobs, or None if they are in S3."""
    url = urlsplit(settings.blob_url.get_secret_value() if settings.blob_url else "")
    if url.scheme == "file" and not url.netloc and url.path.startswith("/"):
        return Path(unquote(url.path))
    if url.scheme != "s3" or not url.hostname:
        raise ConfigurationError("setting blob_url: it must be file:///PATH or s3://BUCKET")
    return None
