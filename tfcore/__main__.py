"""`python -m tfcore PATH` is the `tfcore` command."""

import sys

from tfcore._cli import main

if __name__ == "__main__":
    sys.exit(main())
