"""Stages a local file under a hidden name in its directory, and commits it by an atomic rename."""

import contextlib
import errno
import fcntl
import io
import os
import stat

from tfcore._io.outputs.base import Output
from tfcore._io.outputs.operations import make_staging_path
from tfcore._io.paths import LocalPath

__all__ = ["LocalOutput"]


class LocalOutput(Output):
    """A regular file at a local path."""

    destination: LocalPath
    is_staged = True

    def __init__(
        self,
        path: str,
        name: str,
        old_status: os.stat_result | None,
        *,
        fsync: bool,
        is_exclusive: bool = False,
        compression: str | None = None,
    ) -> None:
        """Create the staging file, with the owner and mode in `old_status` if there is one."""
        self.destination, self.staging_path = LocalPath(path), make_staging_path(path)
        self._is_exclusive, self.is_truncatable = is_exclusive, not compression
        self._had_content = bool(old_status and old_status.st_size)
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        try:
            descriptor = os.open(self.staging_path, flags, 0o600 if old_status else 0o666)
        except OSError as error:
            reason = f"{error.strerror} (creating a staging file in the same directory)"
            raise OSError(error.errno, reason, name) from None
        try:
            with contextlib.suppress(OSError):  # Marks the file as in use.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if old_status:
                _copy_permissions(old_status, descriptor)
            super().__init__(io.FileIO(descriptor, "w"), name, fsync=fsync, compression=compression)
        except BaseException:
            os.unlink(self.staging_path)
            raise

    def would_replace_content(self) -> bool:
        if not self.is_staged:
            return False
        try:  # Another writer may have committed since this one was opened.
            return self._had_content or os.stat(self.destination.path).st_size > 0
        except FileNotFoundError:
            return False

    def publish(self) -> bool:
        self._check_process()
        if self.is_staged and not self.is_deferred and not self.would_replace_content():
            self.sync()
            self._make_visible()
            self.is_staged = False
            self._sync_name()
        return not self.is_staged

    def _make_visible(self) -> None:
        if self._is_exclusive:
            self._link_exclusively()
        else:
            os.replace(self.staging_path, self.destination.path)

    def _link_exclusively(self) -> None:
        try:
            os.link(self.staging_path, self.destination.path)
        except OSError:
            if os.path.lexists(self.destination.path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), self.name) from None
            os.replace(self.staging_path, self.destination.path)  # Hard links are unsupported.
        with contextlib.suppress(OSError):
            os.unlink(self.staging_path)

    def _discard(self, keep_staging: bool) -> str | None:
        if keep_staging:
            return f"{self.name} is unchanged; the records so far are in {self.staging_path}"
        with contextlib.suppress(OSError):
            os.unlink(self.staging_path)
        return None

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self._raw_file.close()


def _copy_permissions(status: os.stat_result, descriptor: int) -> None:
    # Only the superuser may change the owner, and some file systems have no modes.
    for owner_and_group in (-1, status.st_gid), (status.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, *owner_and_group)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
