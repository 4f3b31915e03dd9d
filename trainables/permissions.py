"""Who may read what we write. A copy of the user's text is no more readable than its source."""

from collections.abc import Iterable
from pathlib import Path

EVERYBODY, GROUP, OWNER = 0o777, 0o770, 0o700  # the permissions that a copy may have


def allowed_by(sources: Iterable[Path], folder: Path) -> int:
    """The permissions that a copy of these files may have in `folder`, which must exist.

    The folders above a source protect it too, unless they are above the copy as well.
    """
    allowed, folder = EVERYBODY, folder.resolve()
    for source in (source.resolve() for source in sources if source.exists()):
        gates = [(source, 0o044)]
        gates += [(above, 0o011) for above in source.parents if not folder.is_relative_to(above)]
        for path, bits in gates:
            granted = path.stat().st_mode & bits
            if not granted & 0o007:
                is_same_group = path.stat().st_gid == folder.stat().st_gid
                allowed &= GROUP if granted and is_same_group else OWNER
    return allowed


def allowed_in(folder: Path) -> int:
    """The permissions for a new file in `folder`: none for those who may not enter it."""
    mode = folder.stat().st_mode
    return EVERYBODY if mode & 0o001 else GROUP if mode & 0o010 else OWNER


def restrict(folder: Path, allowed: int) -> None:
    """Take the other permissions from a folder of ours, and from all that it holds."""
    if allowed != EVERYBODY:
        for path in (folder, *folder.rglob("*")):
            if not path.is_symlink() and (mode := path.stat().st_mode) & EVERYBODY & ~allowed:
                path.chmod(mode & (0o7000 | allowed))
