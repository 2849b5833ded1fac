"""A folder of finished chunks, with a header that says whose they are."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from secrets import token_hex

import numpy as np
import torch

from ...errors import InputError
from ...kernels import Backend
from .settings import Settings, difference, digest

FORMAT = 1
_REVISION = 2  # of the kernels' rounding; a header of the first has no such key
HEADER = "gpu-cascade.json"

Columns = dict[str, np.ndarray]
Folder = str | os.PathLike[str]

_CHUNK = re.compile(r"trials-(\d{12})-(\d{12})\.npz")
_NAME = "trials-{:012}-{:012}.npz"
_PARTIAL = ".gpu-cascade-{}.partial"


def _path(folder: Folder) -> Path:
    if not isinstance(folder, str | os.PathLike) or folder == "":
        raise InputError(f"checkpoint must be the path of a folder, got {folder!r}")
    return Path(os.path.expanduser(folder))  # noqa: PTH111 (Path's fails on an unknown user)


def subfolder(folder: Folder, labels: Mapping[str, object]) -> Path:
    """A name that shows the labels, with a digest to part those that it shows alike."""
    whole = {k: int(x) for k, x in labels.items() if isinstance(x, float) and x.is_integer()}
    text = " ".join(f"{name} {label}" for name, label in sorted({**labels, **whole}.items()))
    return _path(folder) / f"{re.sub('[^A-Za-z0-9.]+', '-', text)[:80]}-{digest(text.encode())}"


def backend_to_resume(folder: Folder | None, backend: Backend, device: torch.device) -> Backend:
    """On CUDA, "auto" goes on with plain torch if the run began with it."""
    if folder is None or backend != "auto" or device.type != "cuda":
        return backend
    try:
        saved = json.loads((_path(folder) / HEADER).read_bytes())["settings"]["backend"]
    except (OSError, ValueError, KeyError, TypeError):
        return backend
    return "torch" if saved == "torch" else backend


def _with_our_stages(theirs: object, ours: object) -> object:
    """The first revision's fits cannot be repeated to the bit, so they are known by the rest."""
    if not (isinstance(theirs, dict) and isinstance(ours, dict)):
        return theirs
    if theirs.get("type") == ours.get("type") == "OptimalRule":
        return theirs | {"stages": ours["stages"]}
    return {key: _with_our_stages(value, ours.get(key)) for key, value in theirs.items()}


class Checkpoint:
    """Each chunk repeats the header, so a damaged header or a stray chunk is found out."""

    def __init__(self, folder: Folder, settings: Settings) -> None:
        self.folder, self.settings = _path(folder), settings
        header = {"format": FORMAT, "revision": _REVISION, "settings": settings}
        self._header = json.dumps(header, indent=1).encode()
        self._waste: list[Path] = []
        self._has_header = False

    def open(self, like: Columns) -> list[range]:
        """The trials of each chunk, damaged or not; or refuse the folder. Writes nothing."""
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"the checkpoint must be a folder, but {self.folder} is a file")
        header = self.folder / HEADER
        self._has_header = header.exists() and self._check(header.read_bytes(), self.folder)
        self._waste = list(self.folder.glob(_PARTIAL.format("*")))
        names = (_CHUNK.fullmatch(path.name) for path in sorted(self.folder.glob("trials-*.npz")))
        chunks = [range(int(name[1]), int(name[2])) for name in names if name]
        is_known = self._has_header or any(self.read(chunk, like) for chunk in chunks)
        if not is_known and (header.exists() or chunks):
            raise InputError(
                f"cannot tell whose checkpoint {self.folder} is: neither {HEADER} nor any chunk "
                "can be read; use another folder"
            )
        return chunks

    def read(self, trials: range, like: Columns) -> Columns | None:
        """A chunk's columns, or None if it is damaged."""
        path = self.folder / _NAME.format(trials.start, trials.stop)
        if (saved := self._read(path, trials, like)) is None:
            self._waste.append(path)
        return saved

    def claim(self) -> None:
        """Make a loaded folder this run's own, and clear out what is damaged."""
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            if not self._has_header:
                self._write(HEADER, self._header)
            for path in self._waste:
                path.unlink(missing_ok=True)

    def save(self, trials: range, columns: Columns) -> None:
        labels = {"header": np.frombuffer(self._header, np.uint8), "first": np.int64(trials.start)}
        np.savez(content := BytesIO(), **labels, **columns)  # type: ignore[arg-type]
        with self._writing():
            self._write(_NAME.format(trials.start, trials.stop), content.getbuffer())

    def _check(self, header: bytes, where: Path) -> bool:
        """Whether a header can be read. One from another run is an error."""
        try:
            content = json.loads(header)
            version, settings = content["format"], content.get("settings")
        except (ValueError, KeyError, TypeError):
            return False
        if version != FORMAT:
            raise InputError(
                f"{where} has checkpoint format {version}; this release reads {FORMAT}"
            )
        if "revision" not in content:
            settings = _with_our_stages(settings, self.settings)
        if found := difference(settings, self.settings):
            raise InputError(f"the checkpoint {where} has {found}; use another folder")
        return True

    def _read(self, path: Path, trials: range, columns: Columns) -> Columns | None:
        """A chunk's arrays, or None if it is damaged. Zip checksums cover all that is read."""
        content = BytesIO(path.read_bytes())
        try:
            saved = dict(np.load(content, allow_pickle=False))
            header, first = saved["header"].tobytes(), int(saved["first"])
        except MemoryError:
            raise
        except Exception:  # what damaged bytes raise is not documented, and varies
            return None
        if not (self._check(header, path) and first == trials.start):
            return None
        wanted = {key: (c.dtype, (len(trials), *c.shape[1:])) for key, c in columns.items()}
        found = {key: (array.dtype, array.shape) for key, array in saved.items()}
        return {key: saved[key] for key in columns} if wanted.items() <= found.items() else None

    def _write(self, name: str, content: bytes | memoryview) -> None:
        """The file is whole or absent, whenever the process is killed."""
        partial = self.folder / _PARTIAL.format(token_hex(8))
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.folder / name)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot save to the checkpoint {self.folder}: {error.strerror}. "
                "Chunks already saved are kept, and a rerun goes on from them",
            ) from None
