"""scripts/check-layers, on a small tree that keeps its rules, and on each way to break them."""

import pathlib
import subprocess
import sys
import tempfile
import unittest

SCRIPT = pathlib.Path(__file__).resolve().parents[2] / "scripts" / "check-layers"
SOUND = {
    "CMakeLists.txt": """
        weft_layer(base USES fmt::fmt)
        weft_layer(config ON base)
        weft_layer(backend ON base
                   USES external::dnnl)
        weft_layer(models ON config)
        weft_layer(train ON models backend)
        weft_layer(cli ON train)
        # weft_layer(gone ON base)
    """,
    "base/error.h": "struct Stopped { Stopped(int n) : signal(n), other(0) {} int signal; };",
    "base/child.cpp": "void start() {\n  if (fork() == 0) {\n  }\n  _exit(1);\n}\n",
    "config/config.h": "class Config;",
    "config/key_table.h": "struct Key { std::string heading; };",
    "config/describe.cpp": '#include "weft/config/key_table.h"\nauto text = key.heading;',
    "backend/backend.h": "",
    "backend/backend.cpp": '#include "weft/backend/cpu/kernel.h"',
    "backend/cpu/kernel.h": "",
    "models/keys.h": '#include "weft/config/config.h"',
    "models/options.h": "",
    "train/loop.cpp": """
        #include "weft/backend/backend.h"
        #include "weft/base/error.h"
        #include "weft/models/options.h"
        // No Config here.
        auto text = "Config" + page.heading + ConfigFile();
    """,
    "cli/main.cpp": """
        #include "weft/config/key_table.h"
        auto old = std::signal(SIGINT, stop), text = printer.heading(1);
    """,
}


def check(changes):
    with tempfile.TemporaryDirectory() as root:
        for name, text in (SOUND | changes).items():
            path = pathlib.Path(root, "src", "weft", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return subprocess.run([sys.executable, SCRIPT, root], stdout=subprocess.PIPE, text=True)


class CheckLayers(unittest.TestCase):
    def expect(self, fault, changes):
        result = check(changes)
        self.assertEqual(result.returncode, 1)
        self.assertIn(f"\n  {fault}", result.stdout)

    def test_passes_a_sound_tree(self):
        result = check({})
        self.assertEqual(result.returncode, 0, result.stdout)

    def test_follows_includes_to_config(self):
        self.expect(
            "train/loop.cpp -> models/options.h -> models/keys.h -> config/config.h",
            {"models/options.h": '#include "keys.h"'},
        )

    def test_finds_a_forward_declaration(self):
        self.expect("train/loop.h:3: Config", {"train/loop.h": "/*\n*/\nclass Config;"})

    def test_follows_includes_to_a_back_end(self):
        self.expect(
            "train/loop.cpp -> backend/backend.h -> backend/cpu/kernel.h",
            {"backend/backend.h": "#include <weft/backend/cpu/kernel.h>"},
        )

    def test_keeps_the_order_of_cmake(self):
        self.expect(
            "models/options.h -> backend/backend.h",
            {"models/options.h": '#include "weft/backend/backend.h"'},
        )
        self.expect("gone has no line", {"gone/file.h": ""})

    def test_finds_signals_and_exits_outside_cli(self):
        for name in ("signal", "sigaction", "_Exit"):
            text = SOUND["base/child.cpp"] + f"void stop() {{ ::{name}(a, b); }}"
            self.expect(f"base/child.cpp:6: {name}", {"base/child.cpp": text})

    def test_finds_a_heading_that_is_read(self):
        self.expect("cli/main.cpp:2: .heading", {"cli/main.cpp": SOUND["config/describe.cpp"]})
        self.expect("config/key_table.h has no field", {"config/key_table.h": "int title;"})
