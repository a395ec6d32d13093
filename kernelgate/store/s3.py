"""Blobs in an S3-compatible store. Every call here blocks."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from kernelgate.errors import StorageError
from kernelgate.store.blobs import new_name

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=60,
    retries={"max_attempts": 4, "mode": "standard"},
    max_pool_connections=32,
    # Not every store knows the newer checksums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_UNNAMED = (None, "us-east-1", "aws-global")


class S3Blobs:
    """Keeps blobs at `s3://[KEY:SECRET@]BUCKET[/PREFIX][?endpoint=URL&region=NAME]`."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query))
        self._bucket = parts.hostname or ""
        self._prefix = f"{parts.path.strip('/')}/".lstrip("/")
        try:
            self._s3 = boto3.client(
                "s3",
                endpoint_url=options.get("endpoint"),
                region_name=options.get("region"),
                aws_access_key_id=parts.username and unquote(parts.username),
                aws_secret_access_key=parts.password and unquote(parts.password),
                config=_CONFIG,
            )
            self._ensure_bucket()
        except (OSError, ValueError, BotoCoreError) as error:
            raise StorageError(f"cannot use the bucket {self._bucket!r}: {error}") from error

    def put(self, data: bytes) -> str:
        name = new_name(data)
        with _as_os_errors():
            self._s3.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=data)
        return name

    def put_file(self, path: Path, name: str | None = None) -> str:
        name = name or new_name(path)
        with _as_os_errors():
            self._s3.upload_file(str(path), self._bucket, self._prefix + name)
        return name

    def get(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        if size == 0:
            return b""
        wanted = f"bytes={offset}-{offset + size - 1 if size > 0 else ''}"
        with _as_os_errors():
            reply = self._s3.get_object(Bucket=self._bucket, Key=self._prefix + name, Range=wanted)
            return bytes(reply["Body"].read())

    def delete(self, name: str) -> None:
        with _as_os_errors():
            self._s3.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def names(self) -> Iterator[str]:
        pages = self._s3.get_paginator("list_objects_v2")
        with _as_os_errors():
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix, Delimiter="/"):
                yield from (o["Key"].removeprefix(self._prefix) for o in page.get("Contents", ()))

    def _ensure_bucket(self) -> None:
        try:
            with _as_os_errors():
                self._s3.head_bucket(Bucket=self._bucket)
        except FileNotFoundError:
            self._create_bucket()

    def _create_bucket(self) -> None:
        # S3 requires the region's name, except for us-east-1, where it refuses the name.
        region = self._s3.meta.region_name
        where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        try:
            self._s3.create_bucket(Bucket=self._bucket, **{} if region in _UNNAMED else where)
        except ClientError as refusal:
            # Another process may have made it meanwhile.
            try:
                self._s3.head_bucket(Bucket=self._bucket)
            except ClientError:
                raise OSError(f"it does not exist, and creating it failed: {refusal}") from refusal


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        absent = error.response["Error"].get("Code") in ("404", "NoSuchKey")
        raise OSError(errno.ENOENT if absent else errno.EIO, str(error)) from error
    except (BotoCoreError, Boto3Error) as error:
        raise OSError(errno.EIO, str(error)) from error
