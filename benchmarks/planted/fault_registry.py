"""The table of planted faults, and the switch that turns them on."""

import os
from collections.abc import Callable

Run = Callable[[], object]
Builder = Callable[[], Run]

HEAD = "HEAD" in os.environ
BUILDERS: dict[str, Builder] = {}
KINDS: dict[str, str] = {}


def fault(builder: Builder) -> Builder:
    """Register a builder named KIND_WHAT."""
    BUILDERS[builder.__name__] = builder
    KINDS[builder.__name__] = builder.__name__.partition("_")[0]
    return builder
