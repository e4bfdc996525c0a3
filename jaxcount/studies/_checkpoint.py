"""A study's directory on disk. docs/checkpoints.md describes the format."""

import errno
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NoReturn

lazy from filelock import FileLock, Timeout

from ._chunks import pack, unpack
from ._manifest import NO_USER_CODE, UNHASHED, Analysis, Manifest
from ._migration import migrate_manifest
from ._outcomes import Outcomes, append_chunk

_FORMAT, _VERSION = "jaxcount-study", 3
_MANIFEST, _LOCK, _UNFINISHED = "manifest.json", "writer.lock", ".partial"
# What an interrupted first write leaves, and what file managers and other tools add by themselves.
_IGNORED_FILE = re.compile(
    rf"{_MANIFEST}{_UNFINISHED}|{_LOCK}|Thumbs\.db|desktop\.ini|\._.*|\.nfs\w+"
    r"|\.(DS_Store|directory|gitignore|gitkeep|keep|ipynb_checkpoints)"
)
_ELSEWHERE = "It is left untouched: choose another directory."


class Checkpoint:
    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).expanduser()

    def read_manifest(self) -> Manifest | None:
        """`None` if the directory is free for a new study."""
        if not self.directory.exists() or (self.directory.is_dir() and self._is_empty()):
            return None
        try:
            record = json.loads((self.directory / _MANIFEST).read_bytes())
            if record["format"] == _FORMAT and record["version"] in range(1, _VERSION + 1):
                record = migrate_manifest(record)
                analyses = [Analysis.from_json(analysis) for analysis in record["analyses"]]
                if all(
                    Path(analysis.folder).name == analysis.folder != ".." for analysis in analyses
                ):
                    seed, replicates = int(record["seed"]), record["replicates"]
                    return Manifest(seed, replicates, analyses, dict(record["libraries"]))
                raise ValueError("A directory lies outside the checkpoint.")
            problem = f"has the format {record['format']!r}, version {record['version']}"
            problem += f", and this jaxcount reads {_FORMAT!r} up to version {_VERSION}"
        except FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError:
            problem = f"is neither an empty directory nor a study with a readable {_MANIFEST}"
        raise ValueError(f"{str(self.directory)!r} {problem}. {_ELSEWHERE}")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the directory against other writers.

        The system frees the lock of a dead process, except on a file system without `flock`.
        """
        self.read_manifest()  # a foreign directory does not even get a lock
        _make_directory(self.directory)
        lock = FileLock(self.directory / _LOCK)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise ValueError(
                f"Another call is writing to {str(self.directory)!r}. Wait for it, or choose "
                "another directory. Study.open(directory, partial=True) reads what it has so far. "
                f"If that call has died, delete the lock file {str(self.directory / _LOCK)!r}."
            ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                (self.directory / _LOCK).unlink()
            lock.release()

    def refuse(self, difference: str, earlier: Manifest | None = None) -> NoReturn:
        """`earlier` is given if other versions of the libraries could cause the `difference`."""
        upgrade = earlier.describe_upgrade() if earlier else ""
        raise ValueError(
            f"{str(self.directory)!r} holds a different study: {upgrade}{difference}. {_ELSEWHERE}"
        )

    def reconcile(
        self, earlier: Manifest | None, later: Manifest
    ) -> tuple[Manifest, list[Analysis | None]]:
        """Return `later` with each analysis's directory, and the stored one that it continues."""
        if earlier and earlier.seed != later.seed:
            self.refuse(f"its seed is {earlier.seed}")
        if earlier and earlier.replicates > later.replicates:
            self.refuse(f"it has {earlier.replicates:,} replicates, which is more")
        successors = {analysis.place: analysis for analysis in later.analyses}
        # What has no results may change, so that an error in it can be put right.
        stored = [
            analysis
            for analysis in (earlier.analyses if earlier else [])
            if self._list_chunk_paths(analysis)
        ]
        for old in stored:
            if (new := successors.get(old.place)) is None:
                self.refuse(f"it has the method {old.method!r}{old.where}, which this one lacks")
            if new.scenario_key != old.scenario_key:
                difference = f"its scenario{old.where} has another model or other covariates"
                self.refuse(difference, earlier)
            # Before version 3 a key held the source of any function. Rerunning then decides.
            may_hold_source = old.code is UNHASHED and new.code != NO_USER_CODE
            if new.method_key != old.method_key and not may_hold_source:
                self.refuse(f"its method {old.method!r} has other options")
        # In version 1, analyses with equal keys shared a directory. One of them keeps it.
        stored_by_position = {
            old.place: old for old in {old.folder: old for old in stored}.values()
        }
        names = (f"{number:05}" for number in count())
        free = (name for name in names if not (self.directory / name).exists())
        continued = [stored_by_position.get(analysis.place) for analysis in later.analyses]
        analyses = [
            new._replace(folder=old.folder if old else next(free))
            for new, old in zip(later.analyses, continued)
        ]
        return later._replace(analyses=analyses), continued

    def write_manifest(self, manifest: Manifest) -> None:
        record = {
            "format": _FORMAT,
            "version": _VERSION,
            "seed": str(manifest.seed),
            "replicates": manifest.replicates,
            "libraries": manifest.libraries,
            "analyses": [analysis.to_json() for analysis in manifest.analyses],
        }
        _write_whole(self.directory / _MANIFEST, json.dumps(record, indent=1).encode())

    def save(self, analysis: Analysis, outcomes: Outcomes) -> None:
        _write_whole(self.directory / analysis.folder / f"{outcomes.first:09}.npz", pack(outcomes))

    def load(self, analysis: Analysis, replicates: int) -> list[Outcomes]:
        """The sound chunks in order, with each replicate at most once."""
        chunks, done = list[Outcomes](), 0
        for path in self._list_chunk_paths(analysis):
            chunk = unpack(path.read_bytes(), int(path.stem), analysis)
            if chunk and (
                new := range(max(chunk.first, done), min(chunk.numbers.stop, replicates))
            ):
                append_chunk(chunks, chunk.select(new))
                done = new.stop
        return chunks

    def _list_chunk_paths(self, analysis: Analysis) -> list[Path]:
        return sorted((self.directory / analysis.folder).glob("[0-9]" * 9 + ".npz"))

    def _is_empty(self) -> bool:
        return all(_IGNORED_FILE.fullmatch(path.name) for path in self.directory.iterdir())


def _write_whole(path: Path, content: bytes) -> None:
    """Whenever this is cut short, `path` is as it was."""
    unfinished = path.with_name(path.name + _UNFINISHED)
    try:
        _make_directory(path.parent)
        with unfinished.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
        _sync_directory(path.parent)
    except OSError as error:
        unfinished.unlink(missing_ok=True)
        error.add_note(f"Could not write {path}. What was saved is kept: the same call resumes.")
        raise


def _make_directory(directory: Path) -> None:
    if not directory.is_dir():
        _make_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        _sync_directory(directory.parent)


def _sync_directory(directory: Path) -> None:
    """A new entry is durable only once its directory is flushed, which Windows cannot do."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            # fsync(2) gives these where the file system cannot flush a directory.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)
