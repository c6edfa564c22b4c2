"""Finds what a build depends on that its key leaves out, from the paths that it asked for."""

import ast
import functools
import hashlib
import os
import re
import stat
import sys
import tempfile
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from machmeter.asv_glue.toolchain import hashed
from machmeter.asv_glue.watcher import Trace
from machmeter.core.elf import sections
from machmeter.core.errors import BadInput
from machmeter.results.commits import git

READ_WHEN_RUN = (".dynstr", ".rodata", ".data")  # as opposed to debugging data
# An assertion's message names its source file, and never opens it.
NOT_A_SOURCE = rb"(?![^\0]*\.(c|cc|cpp|cxx|cu|h|hh|hpp|cuh|inl|rs)\b)"
# These are no files, or caches of what is watched, or installers' records, which the key has.
NO_INPUT = re.compile(
    r"^/(proc|sys|dev(?!/shm)|etc/mtab)/|/(__pycache__|\.?s?ccache(-tmp)?|\.cache/(pip|uv))/"
    r"|\.(dist|egg)-info/"
)
EARLIER_DOWNLOAD = re.compile(r"/\.cache/(pip|uv)/")
THIS_COMMAND = uuid.uuid4().hex
MOST_HASHED_BYTES = 2**26
COUNT_OBJECTS = ("-c", "core.quotePath=false", "count-objects", "-v")
# Two commits with the same files get the same answers. The first is setuptools-scm's list of files.
BLIND_TO_THE_COMMIT = re.compile(
    r"^git rev-parse HEAD\ngit rev-parse --show-prefix\n(git archive .*\n)?"
    r"|^git( -[cC] \S+| --git-dir \S+| -\S+)* (status|ls-files|config|check-\S+|submodule.*?"
    r"|rev-parse( (-q|--(show|is)-\S+|--git-(dir|path \S+)))+$)( .*)?\n",
    re.MULTILINE,
)
PACKAGING = re.compile(r"python\S* .*(_in_process\.py|setup\.py|backend\.\w+_wheel)", re.DOTALL)
FRONTEND = re.compile(r"python\S* (-m ?|\S*/)(pip|build)\b")  # it lists the top to import
LISTS = re.compile(rb"\b([ir]?glob|listdir|scandir|walk|iterdir)\(")
NAMES_A_README = re.compile(r"\S*(readme(\.\S*)?|\*\.md)", re.IGNORECASE)
Files = Mapping[str, str]  # each name's mode and hash in git


class Needs(NamedTuple):
    inside: Mapping[str, str]
    """These are entries of the commit's tree, and are empty where it has none."""
    outside: Mapping[str, tuple[bool, str, str]]
    """Each path has whether it was opened, its stamp and its content."""
    history: str
    """It is empty unless the build asked git about the commit."""
    downloaded_in: str
    """Nothing shows when a download changes, so the build holds only within that command."""

    def are_met(self, checkout: Path, conf: Any) -> bool:
        tree = _tree_of(files_of(checkout))
        return (
            (self.downloaded_in in ("", THIS_COMMAND) or has_pinned_downloads(conf))
            and all(tree.get(name, "") == entry for name, entry in self.inside.items())
            and all(
                _stamp(path) == stamp or _content(path, is_opened) == content
                for path, (is_opened, stamp, content) in self.outside.items()
            )
            and (not self.history or self.history == _history(checkout))
        )


def has_pinned_downloads(conf: Any) -> bool:
    if not isinstance(is_so := getattr(conf, "build_downloads_are_pinned", False), bool):
        raise BadInput("asv.conf.json: build_downloads_are_pinned must be true or false")
    return is_so


def files_of(checkout: Path) -> Files:
    listed = git(checkout, "ls-files", "-z", "--stage").split("\0")[:-1]
    return {name: blob for blob, _, name in (each.partition("\t") for each in listed)}


def needs_of(trace: Trace, checkout: Path, ignored: Files, output: Path) -> Needs | str:
    """A text says why they cannot be known."""
    if trace.blind:
        return trace.blind
    real, top = functools.cache(os.path.realpath), f"{checkout.resolve()}/"
    # The environment holds the checkout and the pins. Its place differs between the gate's sides.
    own = (checkout.parent.absolute(), checkout.parent.resolve())
    within = tuple(f"{each}/" for each in own)
    caches = tuple(f"{os.environ[n]}/" for n in ("CCACHE_DIR", "SCCACHE_DIR") if os.environ.get(n))
    # The checkout borrows the user's objects. Each commit adds some, and none ever changes.
    borrowed = re.findall(r"(?m)^alternate: (.*)", git(checkout, *COUNT_OBJECTS))
    caches += tuple(f"{each}/" for each in borrowed)
    above = {str(f) for each in (*own, Path(tempfile.gettempdir(), "x")) for f in each.parents}
    imported_from = {each(folder) for folder in sys.path for each in (os.path.abspath, real)}
    opened, outside = dict[str, set[int]](), dict[str, tuple[bool, str, str]]()
    everything, inside = trace.opened.keys() | trace.sought, set[str]()
    for asked in sorted(everything | _ways_out(everything, within)):
        path = asked
        if (plain := os.path.normpath(asked)).startswith(within) or asked.startswith(within):
            folder, name = os.path.split(asked)
            path = plain = os.path.normpath(f"{real(folder)}/{name}")
        if f"{plain}/".startswith(top):
            inside.add(name := plain[len(top) :])
            if asked in trace.opened:
                opened.setdefault(name, set()).update(trace.opened[asked])
        is_own = plain in above or f"{plain}/".startswith(within + caches)
        if is_own or NO_INPUT.search(f"{plain}/") or plain in imported_from:
            continue
        is_opened = asked in trace.opened or path.endswith(".py")  # its bytecode stands in for it
        state = is_opened, _stamp(path), _content(path, is_opened)
        if not os.path.isfile(path) or os.stat(path).st_ctime_ns <= trace.began:  # noqa: PTH113, PTH116
            outside[path] = max(state, outside.get(path, state))
        elif not {asked, real(path)} & trace.written:
            return f"{path} changed meanwhile"
    readers = {
        at
        for name, by in opened.items()
        if re.match(r"\.git/(HEAD|refs|logs)", name) and not (checkout / name).is_dir()
        for at in by
    }
    asked_git = "".join(f"{trace.commands[at]}\n" for at in sorted(readers))
    tree = _tree_of(files := files_of(checkout))
    read = {
        name
        for name in opened.keys() & ignored
        if not _only_describes(checkout / name, trace, [checkout / n for n in opened], output)
    }
    missing = {name for name in inside - tree.keys() if not name.startswith(".git/")}
    listed = _listed(checkout, files, opened, trace.commands)
    downloads = (each for each in trace.opened if EARLIER_DOWNLOAD.search(each))
    return Needs(
        {name: tree.get(name, "") for name in sorted(read | missing | listed)},
        outside,
        _history(checkout) if BLIND_TO_THE_COMMIT.sub("", asked_git) else "",
        THIS_COMMAND if trace.online or any(map(os.path.isfile, downloads)) else "",
    )


def _tree_of(files: Files) -> dict[str, str]:
    """Beside the files it has the folders, each as a digest of its names."""
    folders = defaultdict[str, set[str]](set)
    for path in files:
        while path:
            path, _, name = path.rpartition("/")
            folders[path].add(name)
    return {folder: hashed(sorted(names)) for folder, names in folders.items()} | {**files}


def _listed(
    checkout: Path, files: Files, opened: Mapping[str, set[int]], commands: list[str]
) -> set[str]:
    """The folders whose names count. find_packages and MANIFEST list all, and use few."""
    read = [Path(name) for name in opened if name in files]
    used = {str(folder) for file in read for folder in file.parents}  # the top is "." here
    # A package's modules are opened to be copied. They ran only if their bytecode was sought.
    ran = {Path(name).parent.parent for name in opened if name.endswith(".pyc")}
    scripts = (
        checkout / file
        for file in read
        if file.suffix == ".py"
        and (file.parent in ran or f"{file.parent}/__init__.py" not in files)
    )
    lists_too = any(each.is_file() and LISTS.search(each.read_bytes()) for each in scripts)

    def counts(folder: str, command: str) -> bool:
        if PACKAGING.match(command):
            return lists_too or folder in used
        return not (command.startswith("git ") or (FRONTEND.match(command) and not folder))

    folders = _tree_of(files).keys() - files.keys()
    if any(re.match(r"git .*\bls-files\b", each) for each in commands):  # it reads only the index
        return folders
    return {f for f in folders & opened.keys() if any(counts(f, commands[at]) for at in opened[f])}


def _ways_out(asked: Collection[str], within: tuple[str, ...]) -> set[str]:
    """A path may leave the environment by `..` or a link, and meet a link that is repointed."""
    found, waiting = set[str](), {each for each in asked if each.startswith(within)}
    while waiting:
        found.add(path := waiting.pop())
        if (step := Path(path)).is_relative_to(within[0]) or step.is_relative_to(within[1]):
            onward = {str(step.parent)}
            if os.path.islink(path):  # noqa: PTH114 (it never raises)
                onward.add(os.path.normpath(step.parent.resolve() / step.readlink()))
            waiting |= onward - found
    return {os.path.normpath(each) for each in found.difference(asked)}


def _stamp(path: str) -> str:
    try:
        found = os.stat(path)  # noqa: PTH116 (there are thousands, and a Path is slow)
    except OSError:
        return ""
    return f"{found.st_ino} {found.st_mode} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _content(path: str, is_opened: bool) -> str:
    """A file that was only looked at counts by its date, as it does for make."""
    try:
        place = os.path.realpath(path)  # the build may have gone on from where a link led it
        if stat.S_ISDIR((found := Path(path).stat()).st_mode):
            names = {each.name for each in Path(path).iterdir()} if is_opened else set()
            return hashed(place, sorted(names - {"__pycache__"}))
        if is_opened and stat.S_ISREG(found.st_mode) and found.st_size <= MOST_HASHED_BYTES:
            return hashed(place, hashlib.sha256(Path(path).read_bytes()).digest())
        # CMake looks at all of /etc, where each container has some files of its own.
        return (
            place if path.startswith("/etc/") else hashed(place, found.st_size, found.st_mtime_ns)
        )
    except OSError:
        return ""


def _history(checkout: Path) -> str:
    return hashed(git(checkout, "rev-parse", "HEAD"), git(checkout, "for-each-ref", "refs/tags"))


def _only_describes(file: Path, trace: Trace, opened: Collection[Path], output: Path) -> bool:
    """Whether it is a README that only the packaging read, and only for the wheel's metadata."""
    if file.stem.lower() != "readme" or not file.is_file():
        return False
    readers = {at for path, by in trace.opened.items() if path.endswith(file.name) for at in by}
    text = file.read_bytes().replace(b"\r", b"").strip()
    holders = [name for name, each in _files_in(output) if text in each.replace(b"\r", b"")]
    scripts = (each for each in opened if each.suffix == ".py" and each.is_file())
    return (
        all(PACKAGING.match(trace.commands[at]) for at in readers)
        and {name.partition(".dist-info/")[2] for name in holders} == {"METADATA"}
        and not any(map(_uses_the_readme, scripts))
    )


def _uses_the_readme(script: Path) -> bool:
    """Whether its text can reach anything but variables and the `long_description` argument."""
    if not re.search(rb"(?i)readme|\*\.md", source := script.read_bytes()):
        return False
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return True
    holders = set[str]()

    def leaks(node: ast.AST, function: str = "") -> bool:
        targets: list[ast.expr]
        match node:
            case ast.keyword(arg="long_description"):
                return False
            case ast.Constant(value=str(text)):
                return bool(NAMES_A_README.fullmatch(text))
            case ast.Name(id=name, ctx=ast.Load()):
                return name in holders
            case ast.FunctionDef(name=name):
                function = name
        is_held = sum(leaks(child, function) for child in ast.iter_child_nodes(node)) > 0
        match node:
            case ast.Assign(targets=targets):
                pass
            case ast.withitem(optional_vars=ast.expr() as target):
                targets = [target]
            case ast.Return():
                targets = [ast.Name(function)]
            case _:
                return is_held
        names = [each.id for each in targets if isinstance(each, ast.Name)]
        holders.update(names if is_held else ())
        return is_held and len(names) < len(targets)

    known = -1
    while known < (known := len(holders)):
        if leaks(tree):
            return True
    return bool(holders) and script.name != "setup.py"  # another module may import them


def file_that_names(folder: Path, output: Path) -> str:
    """A library whose RUNPATH is its build's folder would load whatever is built there next."""
    path = b"|".join(re.escape(bytes(each)) for each in (folder, folder.resolve()))
    for name, content in _files_in(output):
        if ".dist-info/" in name:
            continue
        if parts := list(sections(content)):
            in_data = re.compile(b"(%b)%b" % (path, NOT_A_SOURCE))
            if any(in_data.search(data) for kind, data in parts if kind.startswith(READ_WHEN_RUN)):
                return name
        elif re.search(path, content):
            return name
    return ""


def _files_in(output: Path) -> Iterator[tuple[str, bytes]]:
    for path in filter(Path.is_file, output.rglob("*")):
        if not zipfile.is_zipfile(path):
            yield path.name, path.read_bytes()
            continue
        with zipfile.ZipFile(path) as wheel:
            yield from ((name, wheel.read(name)) for name in wheel.namelist())
