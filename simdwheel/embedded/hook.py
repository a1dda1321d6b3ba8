"""Has PyInstaller take the extension module that lies behind this package. Added by simdwheel."""

import os
from importlib.machinery import EXTENSION_SUFFIXES

_stem = os.path.dirname(__file__)
_name = os.path.basename(__file__)[len("hook-") : -len(".py")]
_folder = os.path.join(os.curdir, *_name.split(".")[:-1])
binaries = [(_stem + it, _folder) for it in EXTENSION_SUFFIXES if os.path.isfile(_stem + it)]
