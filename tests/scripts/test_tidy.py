"""Which units scripts/tidy lints, with stand-ins for the build and the linter."""

import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import unittest

ROOT = pathlib.Path(__file__).resolve().parents[2]
LINTER = """#!/bin/sh
[ "$1" != --version ] || exec echo "LLVM version $VERSION"
basename "$3" >>linted
! grep -q finding "$3"
"""
FILES = {
    ".ci/run": "",
    ".clang-tidy": "",
    "cmake/libraries.h": "",
    "cmake/test_libraries.h": "",
    "scripts/build": "#!/bin/sh\n",
    "bin/clang-tidy-22": LINTER,
    "src/weft/inner.h": "",
    "src/weft/outer.h": '#include "weft/inner.h"',
    "src/weft/one.cpp": '#include "weft/outer.h"',
    "src/weft/two.cpp": "",
}
BOTH = ["batch.cxx", "two.cpp"]


class Tidy(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.root = pathlib.Path(scratch.name).resolve() / "clone"
        for name, text in FILES.items():
            self.write(name, text)
        for name in ("scripts/tidy", "scripts/sources.py"):
            shutil.copy(ROOT / name, self.root / name)
        self.assertEqual(self.linted(), BOTH)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def linted(self, *arguments, flags="", version="1", status=0):
        self.write("linted", "")
        self.write("build/Unity/batch.cxx", f'#include "{self.root}/src/weft/one.cpp"')
        paths = [self.root / "build/Unity/batch.cxx", self.root / "src/weft/two.cpp"]
        commands = [
            {"file": str(path), "command": f"c++ -I{self.root}/src {flags} -o out -c {path}"}
            for path in paths
        ]
        self.write("build/compile_commands.json", json.dumps(commands))
        result = subprocess.run(
            [sys.executable, "scripts/tidy", *arguments],
            cwd=self.root,
            env={"PATH": f"{self.root}/bin:{os.defpath}", "VERSION": version},
            stdout=subprocess.PIPE,
        )
        self.assertEqual(result.returncode, status)
        return sorted((self.root / "linted").read_text().split())

    def test_another_clone_lints_what_a_change_reaches(self):
        self.root = self.root.rename(self.root.with_name("other"))
        self.assertEqual(self.linted(flags="-Werror"), [])
        self.write("src/weft/inner.h", "int changed;")
        self.assertEqual(self.linted(), ["batch.cxx"])

    def test_a_finding_is_never_recorded_as_a_pass(self):
        self.write("src/weft/two.cpp", "finding")
        for _ in range(2):
            self.assertEqual(self.linted(status=1), ["two.cpp"])

    def test_other_settings_lint_everything(self):
        self.assertEqual(self.linted("--all"), BOTH)
        self.write(".clang-tidy", "Checks: '*'")
        self.assertEqual(self.linted(), BOTH)
        self.assertEqual(self.linted(version="2"), BOTH)
        self.assertEqual(self.linted(version="2", flags="-DNEW"), BOTH)
