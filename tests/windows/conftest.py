"""Checks that need a Windows Python. `make windows` runs them."""

import os

from tests.support.programs import ROOT

os.environ["PYTHONPATH"] = str(ROOT)  # the programs that they start are this checkout's, whatever is installed
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # under emulation, compiling takes a minute for each of them
