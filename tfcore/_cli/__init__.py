"""The `tfcore` command: argument parsing and the exit status."""

import argparse
import signal
import warnings
from collections.abc import Sequence
from typing import NoReturn

from tfcore import __version__
from tfcore._cli.console import Console
from tfcore._cli.formatting import escape_unprintable

__all__ = ["main"]

_DESTINATION_SUFFIXES = ".parquet", ".safetensors"


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # Shell globbing can put an arbitrary file name into the message.
        super().error(escape_unprintable(message))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _build_parser()
    options = parser.parse_args(arguments)
    if options.by and not (options.convert or "").endswith(".safetensors"):
        parser.error("argument --by: requires --convert with a .safetensors destination")
    console = Console(use_json=options.json)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: console.print_warning(str(message))
            try:
                # Deferred, so that --help is fast and Ctrl-C during the import prints no traceback.
                from tfcore._cli.commands import run_command

                run_command(options, console)
            except Exception as error:  # fsspec backends can raise any exception type.
                console.report_error(error)
            console.print_document()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1 if console.errors else 0


def _build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="tfcore",
        description="Inspect, verify or convert TFRecord files, TFDS datasets, checkpoints, "
        "SavedModels and TensorBoard logs.",
        epilog="The exit status is 1 if a file is missing or corrupt, or if a file that is given "
        "as a PATH has an unknown type.",
    )
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="+",
        help="a file, directory, prefix, glob or URL; - for stdin",
    )
    parser.add_argument(
        "--verify",
        action="store_true",
        help="check everything under each PATH, and list the files that cannot be checked",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--version", action="version", version=f"tfcore {__version__}")
    actions = parser.add_argument_group("instead of the report").add_mutually_exclusive_group()
    actions.add_argument(
        "--head",
        metavar="N",
        type=_parse_record_count,
        help="print the first N records or summaries as JSON lines",
    )
    actions.add_argument(
        "--tensor", metavar="NAME", help="print a tensor's values, given its name, path or key"
    )
    actions.add_argument(
        "--convert",
        metavar="DESTINATION",
        type=_validate_destination,
        help="write records or scalars to a .parquet file, or weights to a .safetensors file",
    )
    parser.add_argument(
        "--by",
        choices=["name", "path"],
        help="the variable attribute to use for .safetensors keys (default: name)",
    )
    return parser


def _parse_record_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a non-negative integer, got {text!r}")
    return int(text)


def _validate_destination(destination: str) -> str:
    if not destination.endswith(_DESTINATION_SUFFIXES):
        raise argparse.ArgumentTypeError(
            f"expected a name that ends with {' or '.join(_DESTINATION_SUFFIXES)}, "
            f"got {destination!r}"
        )
    return destination
