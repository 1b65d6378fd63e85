"""Builds everything, and owns start, reload and stop."""

import importlib
import sys

# structlog loads rich wherever it finds it, for a renderer that is not used here. That would cost 3 MB.
if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
    importlib.import_module("structlog")
    del sys.modules["rich"]
