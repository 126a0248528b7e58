"""Finds the stubs that `protoc -I proto` writes to a folder `croupier/v1`.

The stubs' top folder is also called `croupier`, so this package would otherwise hide them.
"""

import os
import sys

_folders = (os.path.abspath(os.path.join(entry, "croupier", "v1")) for entry in sys.path)
__path__ = [folder for folder in _folders if os.path.isdir(folder)]
