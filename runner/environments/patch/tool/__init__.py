"""Compiles and links a patch inside the wheel's environment. Python 3.8, with only the standard library and numpy."""


class Refusal(Exception):
    """The patch would not behave as a full build does."""


class UnfitWheel(Refusal):
    """The cause is how the wheel was built, so another wheel of the same source may take the patch."""


class BrokenSource(Exception):
    """A full build would fail too."""
