"""What clients need in order to trust the CA. It holds no key, so it can be shared."""

from pathlib import Path

TRUSTSTORE_PASSWORD = "changeit"  # Java's customary one


class Public:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ca, self.bundle, self.truststore = self.files = [
            folder / name for name in ("ca.pem", "bundle.pem", "truststore.p12")
        ]
