"""Runs every command in the `sh` blocks of the README and docs/.

Each page gets a folder of stand-ins, and its commands run there in order, so one may use what an
earlier one made. A command that matches none of `RULES` runs as it is written.
"""

import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

import pytest
from rules import RULES, Rule
from stand_ins import EARLIER_COMMANDS, ROOT, write_inputs

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TIMEOUT_SECONDS = 600
CLOSED_PORT = "127.0.0.1:1"
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))


def commands_in(page):
    for block in re.findall(r"^ *```sh\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL):
        for line in re.sub(r"\s*\\\n\s*", " ", block).splitlines():
            if command := re.sub(r"(^|\s)#.*", "", line).strip():
                yield command


def rule_for(command):
    return next((rule for rule in RULES if re.search(rule.pattern, command)), Rule(""))


COMMANDS = [(page.name, command) for page in PAGES for command in commands_in(page)]


def isolated_environment(home):
    """Shares only the user's plugins and Hub cache, and leads every cloud's client nowhere."""
    (home / "weft").mkdir()
    plugins = Path(os.environ.get("WEFT_CACHE_DIR", USER_CACHE / "weft"), "plugins")
    (home / "weft/plugins").symlink_to(plugins.resolve())
    foreign = ("M_", "WEFT_", "AWS_", "GOOGLE_", "CLOUDSDK_")
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | {
        "PATH": f"{ROOT / 'build'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(home),
        "WEFT_CACHE_DIR": str(home / "weft"),
        "HF_HOME": os.environ.get("HF_HOME", str(USER_CACHE / "huggingface")),
        "STORAGE_EMULATOR_HOST": f"http://{CLOSED_PORT}",
        "BIGQUERY_EMULATOR_HOST": f"http://{CLOSED_PORT}",
        "GCE_METADATA_HOST": CLOSED_PORT,
        "AWS_ENDPOINT_URL": f"http://{CLOSED_PORT}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "TPU_SKIP_MDS_QUERY": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }


class Shell:
    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = environment

    @contextlib.contextmanager
    def start(self, script, prefix=()):
        """Whatever it started is killed at the timeout, or when the block ends."""
        with subprocess.Popen(
            [*prefix, "bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as process:

            def kill():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

            timer = threading.Timer(TIMEOUT_SECONDS, kill)
            timer.start()
            try:
                yield process
            finally:
                timer.cancel()
                kill()

    def run(self, script, prefix=()):
        with self.start(script, prefix) as process:
            output = process.communicate("Hello\n")[0]  # For `weft chat`.
        assert process.returncode == 0, f"{script}\n{output}"
        return output

    def serve(self, command):
        command = re.sub(r" --port[ =]\d+", "", command) + " --port 0"
        with self.start(f"exec {command}") as process:
            output = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", output)):
                line = process.stdout.readline()
                assert line, f"{command}\n{output}"
                output += line
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{address[0]}/health", timeout=60) as reply:
                assert reply.status == 200
            process.terminate()
            output += process.communicate()[0]
        assert process.returncode == 0, f"{command}\n{output}"
        return output

    def has_plugin(self, name):
        return re.search(rf"^{name} +/", self.run("weft plugins list"), re.MULTILINE)


@functools.cache
def without_network():
    command = ["unshare", "--net"]
    is_allowed = subprocess.run([*command, "true"], capture_output=True).returncode == 0
    return command if is_allowed else []


@functools.cache
def hub_fault(model):
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    try:
        urllib.request.urlopen(f"{hub}/{model}/resolve/main/config.json", timeout=30).close()
    except OSError as error:
        return error
    return None


def hub_models(command):
    # chat.yml names its model, and runs/shuttle holds only adapters for it.
    if re.search(r"chat\.yml|shuttle", command):
        command = (ROOT / "configs/examples/chat.yml").read_text()
    return re.findall(
        r"(?:hf://|(?=HuggingFaceTB/)|tokenizer_path=(?=[\w-]+/))([\w-]+/[\w.-]+)", command
    )


@pytest.fixture(scope="module")
def shell_for():
    """Keeps one page's folder at a time, since some hold whole models."""
    with tempfile.TemporaryDirectory() as name:
        home, stand_ins, folder = (Path(name, part) for part in ("home", "stand-ins", "page"))
        home.mkdir()
        environment = isolated_environment(home)
        write_inputs(stand_ins)
        Shell(stand_ins, environment).run(EARLIER_COMMANDS)

        @functools.lru_cache(maxsize=1)
        def fresh_shell(page):
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(stand_ins, folder, symlinks=True)
            return Shell(folder, environment)

        yield fresh_shell


@pytest.mark.parametrize(("page", "command"), COMMANDS, ids=[": ".join(pair) for pair in COMMANDS])
def test_command(shell_for, page, command):
    rule = rule_for(command)
    if rule.skip:
        pytest.skip(rule.skip)
    assert rule.swap[0] in command
    command = f"{command.replace(*rule.swap)} {rule.add}"
    shell = shell_for(page)
    if rule.plugin and not shell.has_plugin(rule.plugin):
        pytest.skip(f"it needs `weft plugins install {rule.plugin}`")
    for model in hub_models(command):
        if fault := hub_fault(model):
            pytest.skip(f"{model} cannot be downloaded: {fault}")

    # Runs that start within one second would get one default name.
    shell.run(f"rm -rf runs/default_* {rule.makes}")
    if "weft serve" in command:
        output = shell.serve(command)
    else:
        # Beside TPU_SKIP_MDS_QUERY, this keeps libtpu from the cloud's metadata server.
        output = shell.run(command, without_network() if rule.plugin == "tpu" else ())
    print(output)
    assert rule.prints in output


def test_every_rule_has_a_command():
    used = {rule_for(command) for _, command in COMMANDS}
    assert [rule.pattern for rule in RULES if rule not in used] == []
