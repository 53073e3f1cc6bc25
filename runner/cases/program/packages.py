"""From what a program imports to what its builds must have."""

import re

from runner.cases.program.bundle import Bundle
from runner.model.matrix import COMPILER

# Where a package is not called what is imported. Every build has those that map to nothing.
_PACKAGES = {
    **dict.fromkeys(("PIL", "setuptools", "pkg_resources", "functorch", "triton", "__future__"), ""),
    **dict.fromkeys(("matplotlib", "mpl_toolkits", "pylab"), "matplotlib"),
    "absl": "absl-py",
    "attr": "attrs",
    "cpuinfo": "py-cpuinfo",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "git": "gitpython",
    "hydra": "hydra-core",
    "pynvml": "nvidia-ml-py",
    "pytest_benchmark": "pytest-benchmark",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
# What code needs without importing it.
_IMPLIED = {
    r"(?m)^\s*(import|from)\s+torchvision\b": "torchvision",
    r"\btorch\.compile\b|\bcpp_extension\.|\bcpp_extension import\b|\b_dynamo\.optimize\b": COMPILER,
    r"\btorch\.testing\._internal\b": "expecttest",
    r"\.to_markdown\(": "tabulate",
    r"\bperf_report\b": "pandas matplotlib",
}


def requirements_of(bundle: Bundle) -> list[str]:
    code = "\n".join(line for source in bundle.sources.values() for line in source.lines)
    implied = [name for pattern, names in _IMPLIED.items() if re.search(pattern, code) for name in names.split()]
    named = (_PACKAGES.get(module, module.replace("_", "-").lower()) for module in bundle.needed if module[0] != "_")
    return sorted({*filter(None, named), *implied})
