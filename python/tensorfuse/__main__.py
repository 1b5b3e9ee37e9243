"""Hands over to the `tensorfuse` command that was built with this package."""

import os
import signal
import sys

from ._library import NATIVE


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    os.execv(NATIVE / "bin" / "tensorfuse", ["tensorfuse", *sys.argv[1:]])


if __name__ == "__main__":
    main()
