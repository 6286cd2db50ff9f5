"""What the linters know of the C++ sources: their includes, and how the build compiles them."""

import dataclasses
import functools
import json
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)


@functools.cache
def includes(path: Path, root: Path) -> list[Path]:
    """The project's files that `path` includes itself, under any condition."""
    folders = (path.parent, root / "src", root / "tests", root / "benchmarks")
    candidates = (folder / name for name in INCLUDE.findall(path.read_text()) for folder in folders)
    return list(dict.fromkeys(file.resolve() for file in candidates if file.is_file()))


@functools.cache
def chains(path: Path, root: Path) -> dict[Path, list[Path]]:
    """Each file that `path` reaches, itself too, with a shortest chain of includes to it."""
    found = {path: [path]}
    queue = [path]
    for file in queue:
        for included in includes(file, root):
            if included not in found:
                found[included] = [*found[file], included]
                queue.append(included)
    return found


@dataclasses.dataclass(frozen=True)
class Unit:
    """One run of the compiler, on a source or on a batch of them."""

    path: Path
    compiler: str
    flags: list[str]  # Without the input, the output and the precompiled header.
    sources: list[Path]


def own_flags(words: list[str]) -> list[str]:
    flags = []
    rest = iter(words)
    for word in rest:
        if word in ("-o", "-c", "-include"):
            next(rest)
        elif "pch" not in word or not word.startswith(("-W", "-f")):
            flags.append(word)
    return flags


def units() -> list[Unit]:
    """Those of build/, but for what the build itself writes."""
    found = []
    for entry in json.loads((ROOT / "build" / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        is_batch = path.parent.name == "Unity"
        if is_batch or not path.is_relative_to((ROOT / "build").resolve()):
            compiler, *words = shlex.split(entry["command"])
            sources = includes(path, ROOT) if is_batch else [path]
            found.append(Unit(path, compiler, own_flags(words), sources))
    return found
