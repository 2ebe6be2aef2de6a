"""tfcore's exception classes. An argument of the wrong type raises the built-in `TypeError`."""

__all__ = [
    "AlreadyExistsError",
    "DecodeError",
    "Error",
    "InvalidArgumentError",
    "NotFoundError",
    "TruncatedError",
]


class Error(Exception):
    """The base class of tfcore's exceptions.

    >>> issubclass(DecodeError, Error), issubclass(NotFoundError, Error)
    (True, True)
    """


class InvalidArgumentError(Error, ValueError):
    """An argument has the correct type but an invalid value.

    >>> import tfcore
    >>> tfcore.as_dtype("float128")
    Traceback (most recent call last):
    tfcore.errors.InvalidArgumentError: 'float128' is not a TensorFlow dtype
    """


def make_element_error(
    error_type: type[Exception], index: int, detail: str, noun: str = "element"
) -> Exception:
    """Return an error about one element of a flat sequence, such as "element 3 is null".

    It has `index` and `detail` as attributes, so that a caller can report the element's row.
    """
    error = error_type(f"{noun} {index} {detail}")
    vars(error).update(index=index, detail=detail)
    return error


class DecodeError(InvalidArgumentError):
    """Serialized input is malformed or exceeds a limit.

    >>> print(DecodeError("expected 40 bytes, got 12", 7).add_context("string 3"))
    string 3: expected 40 bytes, got 12 (at offset 7)

    Args:
        reason: The error message, without the offset.
        offset: The byte offset in the input at which the error was detected, if known.
    """

    def __init__(self, reason: str, offset: int | None = None) -> None:
        super().__init__(reason, offset)
        self.reason = reason
        self.offset = offset

    def __str__(self) -> str:
        return self.reason if self.offset is None else f"{self.reason} (at offset {self.offset})"

    def add_context(self, context: str) -> DecodeError:
        """Return a copy of this error whose message is prefixed with `context`.

        Args:
            context: The enclosing item, such as `"handle 3"`.

        Returns:
            An error of the same class, with the same `offset`.
        """
        return type(self)(f"{context}: {self.reason}", self.offset)


class TruncatedError(DecodeError):
    """A file ends inside a record, for example because it is still being written.

    >>> import io, tfcore
    >>> with tfcore.records.RecordWriter(file := io.BytesIO()) as writer:
    ...     writer.write(b"a record")
    >>> try:
    ...     list(tfcore.records.read_records(io.BytesIO(file.getvalue()[:-1])))
    ... except TruncatedError:
    ...     print("truncated")
    truncated
    """


class NotFoundError(Error, LookupError):
    """The requested resource, kernel or stored tensor does not exist.

    >>> import tfcore
    >>> tfcore.KernelRegistry().find("Neg", "CPU")
    Traceback (most recent call last):
    tfcore.errors.NotFoundError: no kernel for op 'Neg' on device type 'CPU': the op has no kernels
    """


class AlreadyExistsError(Error):
    """A resource with the same container, type and name already exists.

    >>> import tfcore
    >>> manager = tfcore.ResourceMgr()
    >>> for _ in range(2):
    ...     try:
    ...         _ = manager.create("tables", "words", {})
    ...     except AlreadyExistsError:
    ...         print("already exists")
    already exists
    """


def add_context(error: Exception, context: str) -> Exception:
    """Return a copy of a `TypeError` or tfcore error whose message is prefixed with `context`."""
    if isinstance(error, DecodeError):
        return error.add_context(context)
    return (type(error) if isinstance(error, Error) else TypeError)(f"{context}: {error}")
