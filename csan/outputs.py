"""The files that a user asks a command to write. Claim one before the work, and write it after."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from csan.errors import CsanError
from csan.files import already_exists, atomic, file_target, lock, real_path


@dataclass(frozen=True)
class Output:
    path: Path  # as the user gave it
    overwrite: bool

    def writing(self) -> AbstractContextManager[Path]:
        """Yield a temporary name, which becomes the output if the block succeeds. Raise to keep the old file."""
        return atomic(self.path, self.overwrite)

    def write_bytes(self, content: bytes) -> None:
        with self.writing() as temporary:
            temporary.write_bytes(content)


@contextmanager
def claim(path: Path, inputs: Iterable[Path] = (), overwrite: bool = False) -> Iterator[Output]:
    """Check and lock the file `path` for a command that reads the files `inputs`."""
    target = file_target(path)
    if target.exists():
        refuse_inputs(path, inputs)
        if not overwrite:
            raise already_exists(path)
    with lock(path):
        yield Output(path, overwrite)


def refuse_inputs(path: Path, inputs: Iterable[Path]) -> None:
    """Under any name: a link, or another spelling on a disk that ignores case."""
    for each in inputs:
        with suppress(OSError):
            if path.samefile(each):
                raise CsanError(f"{path} is one of this command's inputs. Give the output another name.")


def check_folder(path: Path) -> None:
    """Refuse a name that cannot be a folder to write in."""
    if real_path(path).exists() and not path.is_dir():
        raise CsanError(f"{path} is a file. Give the name of a folder to write in.")
