"""Which wheels a build's Python can install."""

import platform
import sys
from dataclasses import dataclass

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

# In order of preference: 3.11 has wheels of every torch from 1.13 on.
PYTHONS = ("3.11", "3.12", "3.10", "3.13", "3.14", "3.15", "3.9", "3.8")
HOST_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_HOST_PLATFORMS = frozenset(tags.platform_tags())


@dataclass(frozen=True)
class Platform:
    python: str
    # None stands for this host, whatever it is; otherwise Linux on this architecture.
    linux_architecture: str | None

    def accepts(self, filename: str) -> bool:
        try:
            wheel_tags = parse_wheel_filename(filename)[3]
        except InvalidWheelFilename:
            return False
        return any(self._fits_python(tag) and self._fits_system(tag.platform) for tag in wheel_tags)

    @property
    def architecture(self) -> str:
        return self.linux_architecture or platform.machine()

    @property
    def is_linux(self) -> bool:
        return bool(self.linux_architecture) or sys.platform == "linux"

    def _fits_python(self, tag: tags.Tag) -> bool:
        minor = self.python.split(".")[1]
        if tag.abi == "abi3":
            return int(tag.interpreter[3:] or 0) <= int(minor)
        return tag.interpreter in ("py3", f"py3{minor}", f"cp3{minor}") and tag.abi in ("none", f"cp3{minor}")

    def _fits_system(self, name: str) -> bool:
        if name == "any":
            return True
        if self.linux_architecture is None:
            return name in _HOST_PLATFORMS
        return name.startswith(("manylinux", "linux")) and name.endswith(f"_{self.linux_architecture}")

    def __str__(self) -> str:
        system = "Linux" if self.linux_architecture else platform.system()
        return f"Python {self.python} on {system} {self.architecture}"
