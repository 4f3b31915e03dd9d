"""What the readers of files share."""

import functools
import random
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from trainables.data.records import DataError, Dialog, Download, dialog_of
from trainables.data.splits import SEED

P = ParamSpec("P")
Content = TypeVar("Content", bound=Sized)

# A file of the wrong shape fails wherever the parser first trips over it.
_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)
_BROKEN = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to open or parse `path` into a DataError that names it."""
    try:
        yield
    except FileNotFoundError as error:
        raise DataError(
            f"{path} is missing. Put the publisher's file there, "
            "or fetch it with the command `data --fetch NAME`."
        ) from error
    except PermissionError as error:
        raise DataError(f"{path} may not be read. Check its permissions.") from error
    except _MISSHAPEN + _BROKEN as error:
        raise damaged(path, f"{type(error).__name__}: {str(error)[:200]}") from error


def parser(
    parse: Callable[Concatenate[Path, P], Content],
) -> Callable[Concatenate[Path, P], Content]:
    """Make a function of one file raise DataError if that file is absent, damaged or empty."""

    @functools.wraps(parse)
    def checked(path: Path, /, *args: P.args, **kwargs: P.kwargs) -> Content:
        with reading(path):
            content = parse(path, *args, **kwargs)
        if not content:
            raise damaged(path, "it holds no data")
        return content

    return checked


def damaged(path: Path, reason: str) -> DataError:
    return DataError(
        f"{path} is damaged, incomplete or not the publisher's file ({reason}). "
        "Delete it and fetch it again."
    )


def tidy(text: str) -> str:
    """One line with single spaces: a line break inside a turn would pass for a turn's end."""
    return " ".join(text.split())


def tidy_dialog(turns: Iterable[str]) -> Dialog:
    return dialog_of(map(tidy, turns))


def draws(dialog_id: str) -> random.Random:
    """A dialog's own random stream, so that its example does not depend on the other dialogs."""
    return random.Random(f"{SEED} {dialog_id}")


def listed_downloads(dataset: str, base_url: str) -> tuple[Download, ...]:
    """A dataset's files in checksums.txt, which lie under `base_url` as they do in its folder."""
    lines = Path(__file__).with_name("checksums.txt").read_text(encoding="ascii").splitlines()
    return tuple(
        Download(path, base_url + path.removeprefix(dataset), f"sha256:{checksum}")
        for checksum, path in map(str.split, lines)
        if path.startswith(f"{dataset}/")
    )
