"""Which builds were made from which bare torch, so that the bare one can go with the last of them."""

from collections.abc import Collection

from runner.scratch import cache_dir


def note_use(bare_key: str, key: str) -> None:
    (cache_dir("lineage", bare_key) / key).touch()


def left_behind(removed: Collection[str], remaining: Collection[str]) -> list[str]:
    """The remaining bare ones that have lost their last build."""
    users = {bare.name: {user.name for user in bare.iterdir()} for bare in cache_dir("lineage").iterdir()}
    return [bare for bare, own in users.items() if bare in remaining and own & {*removed} and not own & {*remaining}]
