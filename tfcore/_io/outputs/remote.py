"""Writes to fsspec file systems: by a native upload where there is one, or by a staging file."""

import abc
import contextlib
import os
import traceback
from collections.abc import Buffer, Iterator
from typing import Any

from tfcore._io.outputs.base import Output
from tfcore._io.outputs.operations import (
    copy_or_rename,
    get_protocols,
    make_staging_path,
    remove_file,
    warn_on_failure,
)
from tfcore._io.paths import Url
from tfcore._io.requests import translate_error

__all__ = ["StagedUrlOutput", "UploadOutput", "get_content_size", "supports_uploads"]


def supports_uploads(url: Url) -> bool:
    """Return whether the file system can upload to a key without making the object visible.

    Most other implementations ignore `autocommit=False`, and truncate the file on opening.
    """
    return bool(get_protocols(url.filesystem) & {"s3", "gs"})


def get_content_size(url: Url) -> int | None:
    """Return the current size of a file, or None if it does not exist."""
    info = url.try_stat()
    return None if info is None else info.size or 0


@contextlib.contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Raise a client's errors as `OSError`. Uploads are not idempotent, so only clients retry."""
    try:
        yield
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # They retain views of the upload's buffer.
        if (translated := translate_error(error, name, 1)) is None:
            raise
        raise translated from translated.__cause__


class _UrlOutput(Output, abc.ABC):
    destination: Url
    is_staged = True

    def write(self, data: Buffer) -> int:
        with _translate_errors(self.name):
            return super().write(data)

    def finish(self) -> None:
        with _translate_errors(self.name):
            super().finish()

    def would_replace_content(self) -> bool:
        return (
            self.is_staged and not self.is_append_mode and bool(get_content_size(self.destination))
        )

    def _discard(self, keep_staging: bool) -> str | None:
        try:
            self._cancel_upload()
        except Exception as error:
            return f"the incomplete upload to {self.name} could not be aborted: {error}"
        return f"the incomplete upload to {self.name} was aborted"

    @abc.abstractmethod
    def _cancel_upload(self) -> None:
        """Remove the bytes that the server has received."""


def _open_file(url: Url, mode: str, block_size: int | None) -> Any:
    # `autocommit=True` keeps the file out of the file system's shared transaction.
    return url.filesystem.open(url.path, mode, block_size=block_size, autocommit=True)


class UploadOutput(_UrlOutput):
    """An S3 multipart upload or a GCS resumable upload to the final key."""

    def __init__(self, url: Url, mode: str = "wb", block_size: int | None = None) -> None:
        url.filesystem.invalidate_cache(url.path)  # A stale listing turns "ab" into "wb".
        file = _open_file(url, mode, block_size)
        file.autocommit = False  # Closing the file, or garbage collection, must not publish it.
        self.destination, self.is_append_mode = url, mode == "ab"
        super().__init__(file, url.name, compression=url.compression)

    def install(self) -> None:
        if not self.closed:  # Committing on close uploads a small object in one request.
            self._check_process()
            self._raw_file.autocommit = True
        super().install()

    def _make_visible(self) -> None:
        if not self._raw_file.autocommit:
            with _translate_errors(self.name):
                self._raw_file.commit()
        self.destination.filesystem.invalidate_cache(self.destination.path)

    def _abandon_file(self) -> None:
        self._raw_file.closed = True  # `close` would upload the buffered bytes.

    def _cancel_upload(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._raw_file.discard()


class StagedUrlOutput(_UrlOutput):
    """A hidden file that is renamed or copied to its final name."""

    def __init__(self, url: Url, block_size: int | None = None) -> None:
        self.destination = url
        self._staging = url.parent / os.path.basename(make_staging_path(url.path))
        file = _open_file(self._staging, "wb", block_size)
        super().__init__(file, url.name, compression=url.compression)

    def _make_visible(self) -> None:
        if copy_or_rename(self._staging, self.destination):
            with warn_on_failure(f"{self._staging.name} could not be removed"):
                remove_file(self._staging)

    def _close_file(self) -> None:
        try:
            self._raw_file.close()
        except Exception:
            with contextlib.suppress(Exception):
                self._raw_file.discard()  # An incomplete multipart upload would be billed.
            raise

    def _cancel_upload(self) -> None:
        remove_file(self._staging)
