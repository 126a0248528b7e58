"""The `croupier` command, as the wheel installs it."""

import signal
import sys

from . import _native


def main() -> int:
    # With Python's handler, Ctrl-C would take effect only after the command has returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["croupier", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
