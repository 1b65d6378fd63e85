"""What Windows starts, by this file's path: python -P __main__.py NAME FILE STATE_DIR"""

import sys
from pathlib import Path

# A service has none of the installer's PYTHONPATH, and has to run the copy that installed it.
if (root := str(Path(__file__).parents[2])) not in sys.path:
    sys.path.insert(0, root)

from proxy.service.host import host
from proxy.service.identity import Service

host(Service(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
