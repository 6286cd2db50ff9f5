"""The page of `weft serve` in Chromium, with tiny models that were taught their answers."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from browser import CHROMIUM, PATIENCE_SECONDS, Browser, leave_network
from proxy import PREFIX, Proxy

ROOT = Path(__file__).resolve().parents[2]
WEFT = ROOT / "build/weft"
TOKENIZER = ROOT / "tests/fixtures/formats/tuning/base"
ENVIRONMENT = {"PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
CONTEXT = 128
MARKUP = "<img src=//a.test/x onerror=hit=1><script>hit=1</script>&lt;"
NAME = f"{MARKUP}</select>{'w' * 60}"
TEMPLATE = (
    "{% for m in messages %}{% if m.content[:4] == 'Fail' %}{{ raise_exception(m.content) }}"
    "{% endif %}{{ m.role[0] }}:{% if m.reasoning_content %}<m>{{ m.reasoning_content }}</m>"
    "{% endif %}{{ m.content }}<|header_end|>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


BASE_CHAT = [user("Hi"), assistant("Yo\n 織", reasoning_content="<b>hm"), user("Go")]
TUNED_CHAT = [user("Hi"), assistant("Hey"), user("Go")]
BASE_LESSONS = [[*BASE_CHAT, assistant("No.")], [user("Bad"), assistant(MARKUP)]]
TUNED_LESSONS = [[*TUNED_CHAT, assistant("Yes.")]]
MODEL_KEYS = (
    "base_emb_dim=32 base_num_decoder_layers=2 base_num_query_heads=4 base_num_kv_heads=2 "
    "head_dim=8 base_mlp_dim=48 vocab_size=300"
)


def teach(folder, name, lessons, *keys):
    rows = folder / f"{name}.jsonl"
    rows.write_text("".join(json.dumps({"messages": one}) + "\n" for one in lessons))
    usual = (
        "dtype=float32 use_sft=true num_epoch=1000 steps=200 per_device_batch_size=2 "
        f"learning_rate=1e-2 packing=false max_target_length=80 run_name={name}"
    )
    places = [f"base_output_directory={folder}", f"grain_train_files={rows}"]
    command = [WEFT, "train", *usual.split(), *places, *keys]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / name


class Page(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        if not shutil.which(CHROMIUM):
            raise unittest.SkipTest(f"needs {CHROMIUM}, which scripts/test installs")
        try:
            leave_network()
        except OSError as error:
            raise unittest.SkipTest("needs the right to make a network namespace") from error
        cls.folder = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.folder, ignore_errors=True)
        (cls.folder / "chat.jinja").write_text(TEMPLATE)
        text = [f"tokenizer_path={TOKENIZER}", f"chat_template_path={cls.folder}/chat.jinja"]
        cls.base = teach(cls.folder, "base", BASE_LESSONS, *MODEL_KEYS.split(), *text)
        adapting = [f"load_parameters_path={cls.base}", "lora.enable_lora=true", "steps=100"]
        cls.alone = cls.serve(cls.base, "--name", NAME)
        cls.pair = cls.serve(teach(cls.folder, "tuned", TUNED_LESSONS, *adapting))
        cls.proxy = Proxy()
        cls.addClassCleanup(cls.proxy.server_close)
        cls.browser = Browser(cls.folder / "profile")
        cls.addClassCleanup(cls.browser.close)

    @classmethod
    def serve(cls, model, *more):
        """Gives the port of the page that the log names."""
        usual = ["--port=0", f"max_target_length={CONTEXT}", "decode_sampling_strategy=greedy"]
        command = [WEFT, "serve", model, *usual, *more]
        server = subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True)
        cls.addClassCleanup(server.communicate)
        cls.addClassCleanup(server.terminate)
        log = ""
        for line in server.stderr:
            log += line
            if found := re.search(r"browser at http://127.0.0.1:(\d+)/$", line):
                return int(found[1])
        raise AssertionError(log)

    def visit(self, port, path=PREFIX + "/", ready="#message"):
        """Through the proxy, unless the path is the root."""
        self.proxy.point_at(port)
        self.home = f"http://127.0.0.1:{port}" if path == "/" else self.proxy.origin + PREFIX
        self.browser.emulate(1100, 700)
        self.browser.events.clear()
        self.browser.open(self.home + path.removeprefix(PREFIX))
        self.browser.wait(f"document.activeElement === $({ready!r})")

    def tearDown(self):
        for sent in self.browser.reported("Network.requestWillBeSent"):
            self.assertTrue(sent["request"]["url"].startswith((self.home, "data:")), sent)
        self.assertEqual(self.browser.reported("Runtime.exceptionThrown"), [])
        logged = [one["entry"] for one in self.browser.reported("Log.entryAdded")]
        self.assertEqual([entry for entry in logged if entry["source"] == "security"], [])

    def send(self, text):
        self.browser.type(text)
        self.browser.press("Enter")

    def answers(self, part=".content"):
        self.browser.wait("$('#stop').hidden")
        return self.browser.texts(f".turn:last-child {part}")

    def ask(self, text, part=".content"):
        self.send(text)
        return self.answers(part)

    def fill(self, selector, text):
        if not self.browser.texts("#settings"):
            self.browser.click("#show-settings")
        self.browser.value(f"$({selector!r}).select()")
        self.browser.type(text)
        self.browser.click("#message")

    def test_chats_and_shows_reasoning_apart(self):
        self.visit(self.alone, "/")
        self.assertIn("no base to compare with", self.browser.texts("#no-base")[0])
        self.assertEqual(self.browser.texts("#rival"), [])
        self.assertEqual(self.ask("Hi"), ["Yo\n 織"])
        self.assertEqual(self.answers(".reasoning"), ["<b>hm"])
        self.assertEqual(self.ask("Go"), ["No."])
        self.assertEqual(self.answers(".reasoning"), [])
        [facts] = self.answers(".facts")
        self.assertRegex(facts, r"^Ended by the model · 4 tokens in [\d.]+ s · [\d.]+ tokens/s$")
        self.assertIn("No.", self.browser.texts("[role=status]")[0])

    def test_compares_an_adapter_with_its_base(self):
        self.visit(self.pair, PREFIX)  # With no final slash.
        self.assertEqual(self.browser.texts("#no-base"), [])
        self.assertEqual(self.ask("Hi"), ["Hey", "Yo\n 織"])
        self.assertEqual(self.ask("Go"), ["Yes.", "No."])
        self.assertEqual(self.answers(".name"), ["tuned", "base"])
        self.assertEqual(self.browser.texts(".answer:first-child .tag"), [])
        self.assertEqual(self.answers(".tag"), ["base"])
        left, right = self.browser.boxes(".turn:last-child .answer")
        self.assertEqual(left["top"], right["top"])
        base, tuned = sorted(self.proxy.requests[2:], key=lambda request: request["model"])
        self.assertEqual((base["messages"], tuned["messages"]), (BASE_CHAT, TUNED_CHAT))
        self.assertEqual(base["seed"], tuned["seed"])
        self.assertIn(f"seed {base['seed']}", self.answers(".facts")[0])

    def test_markup_stays_text(self):
        self.visit(self.alone, "/")
        self.assertEqual(self.ask("Bad"), [MARKUP])
        self.assertIn(MARKUP, self.ask("Fail " + MARKUP, ".error")[0])
        self.assertEqual(self.answers(".question"), ["Fail " + MARKUP])
        self.assertEqual(self.browser.texts(".name"), [NAME, NAME])
        self.assertEqual(self.browser.value("$('#model').selectedOptions[0].text"), NAME)
        self.assertEqual(self.browser.value("$$('body :is(img, script, b)').length"), 0)
        self.assertIsNone(self.browser.value("window.hit"))

    def test_the_policy_forbids_markup_other_origins_and_frames(self):
        self.visit(self.alone, "/")
        with self.assertRaisesRegex(AssertionError, "TrustedHTML"):
            self.browser.value("document.body.innerHTML = '<b>'")
        other = f"fetch('{self.proxy.origin}', {{mode: 'no-cors'}}).catch(String)"
        self.assertEqual(self.browser.value(other), "TypeError: Failed to fetch")
        self.browser.open(self.proxy.origin + "/framing")
        self.assertIsNone(self.browser.value("$('iframe').contentDocument"))
        self.assertIn("frame-ancestors", str(self.browser.reported("Log.entryAdded")))
        self.browser.events.clear()

    def test_sends_only_the_settings_that_were_changed(self):
        self.visit(self.alone)
        self.ask("Hi")
        usual = {"model": NAME, "stream": True, "stream_options": {"include_usage": True}}
        self.assertEqual(self.proxy.requests, [usual | {"messages": [user("Hi")]}])

        self.fill("#system", "Be brief.")
        self.fill("[name=temperature]", "3")
        self.browser.click("#show-settings")
        self.browser.click("#retry")
        self.assertEqual(self.browser.value("document.activeElement.name"), "temperature")
        self.assertEqual(len(self.proxy.requests), 1)

        changed = {"temperature": 0, "top_p": 0.5, "repetition_penalty": 1.1, "max_tokens": 1}
        for name, value in (changed | {"seed": 0}).items():
            self.fill(f"[name={name}]", str(value))
        self.browser.click("#retry")
        self.assertIn("Cut off at max tokens · 1 token in", self.answers(".facts")[0])
        messages = [{"role": "system", "content": "Be brief."}, user("Hi")]
        self.assertEqual(
            self.proxy.requests[1], usual | changed | {"seed": 0, "messages": messages}
        )
        self.assertEqual(self.browser.texts(".question"), ["Hi"])

    def test_streams_stops_and_starts_anew(self):
        self.visit(self.pair)
        self.proxy.fault = "stall"
        for stop, facts in (
            (lambda: self.browser.press("Escape"), 2 * ["Stopped by you"]),
            (lambda: self.browser.click("#stop"), 2 * ["Stopped by you"]),
            (lambda: self.browser.click("#restart"), []),
        ):
            self.browser.click("#restart")
            self.send("Hi")
            self.browser.wait("$$('.content').map(one => one.innerText).join() === 'Hey,Yo\\n 織'")
            self.assertEqual(self.browser.texts("#composer button"), ["Stop"])
            stop()
            self.assertEqual([line.split(" · ")[0] for line in self.answers(".facts")], facts)
            self.assertEqual(self.browser.value("document.activeElement.id"), "message")
            for _ in range(2):
                self.assertTrue(self.proxy.hang_ups.acquire(timeout=PATIENCE_SECONDS))
        self.assertEqual([one["messages"] for one in self.proxy.requests], 6 * [[user("Hi")]])

    def test_shows_errors_and_leaves_their_turns_out(self):
        self.visit(self.alone)
        self.assertRegex(self.ask("x" * CONTEXT, ".error")[0], f"^Error 400: .* {CONTEXT}")
        for self.proxy.fault, message in (
            ("gateway", "Error 502: Bad Gateway"),
            ("cut", "The connection was lost before the answer ended."),
            ("fail", "<i>out of memory</i>"),
        ):
            self.assertEqual(self.ask("Hi", ".error"), [message])
        self.proxy.fault = None
        self.browser.call("Network.setBlockedURLs", urls=["*"])
        self.assertEqual(self.ask("Hi", ".error"), ["The server cannot be reached."])
        self.browser.call("Network.setBlockedURLs", urls=[])
        self.browser.click("#retry")
        self.assertEqual(self.answers(), ["Yo\n 織"])
        self.assertEqual(self.proxy.requests[-1]["messages"], [user("Hi")])

    def test_asks_for_the_key_and_keeps_it_nowhere(self):
        self.visit(self.serve(self.base, "--api-key", "opén-sesame"), "/", ready="#key")
        self.assertEqual(self.browser.texts("#obstacle"), ["This server needs its API key."])
        self.send("sesame")
        self.browser.wait("$('#obstacle').innerText === 'The server refused that API key.'")
        self.send("opén-sesame")
        self.browser.wait("document.activeElement === $('#message')")
        self.assertEqual(self.ask("Hi"), ["Yo\n 織"])
        kept = "[localStorage.length, sessionStorage.length, document.cookie, $('#key').value]"
        self.assertEqual(self.browser.value(kept), [0, 0, "", ""])
        for sent in self.browser.reported("Network.requestWillBeSent"):
            self.assertNotIn("sesame", sent["request"]["url"])
        self.browser.open(self.home)
        self.browser.wait("document.activeElement === $('#key')")

    def test_a_model_without_a_template_continues_text(self):
        model = shutil.copytree(TOKENIZER, self.folder / "plain")
        (model / "chat_template.jinja").unlink()
        keys = [f"load_parameters_path={model}", f"chat_template_path={self.folder}/chat.jinja"]
        chatty = teach(self.folder, "chatty", TUNED_LESSONS, *keys, "lora.lora_rank=2", "steps=2")
        self.visit(self.serve(chatty))
        self.assertEqual(self.ask("ab", ".prompt"), ["", "ab"])
        self.assertEqual(self.answers(".tag"), ["base", "no chat template"])

        self.browser.value("$('#model').focus()")
        self.browser.press("ArrowDown")
        self.browser.click("#restart")
        self.assertIn("no chat template", self.browser.texts("#welcome")[0])
        self.ask("ab")
        text = "c" * (CONTEXT - 4)
        [output] = self.ask(text, ".output")
        self.assertRegex(output, f"(?s)^{text}.")
        self.assertIn(f"the context of {CONTEXT} tokens is full", self.answers(".facts")[0])
        self.assertEqual(self.proxy.requests[-1]["prompt"], text)

    def test_works_by_keyboard(self):
        self.visit(self.pair)
        for name in ("scroller", "restart", "show-settings", "rival"):
            self.browser.press("Tab", shift=True)
            self.assertEqual(self.browser.value("document.activeElement.id"), name)
        for key in ("ArrowDown", "Tab", "Tab", "Enter"):  # Compare with nothing, in a new chat.
            self.browser.press(key)
        self.browser.type("a")
        self.browser.press("Enter", shift=True)
        self.assertEqual(self.ask("b", ".name"), ["tuned"])
        self.assertEqual(self.proxy.requests[0]["messages"], [user("a\nb")])

    def test_fits_a_phone_in_light_and_dark(self):
        brightness = "getComputedStyle(document.body).{}.match(/\\d+/g).reduce((a, b) => +a + +b)"
        for port, scheme in ((self.alone, "light"), (self.pair, "dark")):
            self.visit(port)
            self.browser.emulate(320, 560, scheme)
            self.ask("Bad")
            self.ask("w" * 90)
            self.browser.click("#show-settings")
            for box in self.browser.boxes("body :not(option)"):
                self.assertTrue(box["left"] >= 0 and box["right"] <= 320, box)
            self.assertLessEqual(self.browser.boxes("#send")[0]["bottom"], 560)
            ink, back = (
                self.browser.value(brightness.format(part)) for part in ("color", "backgroundColor")
            )
            self.assertEqual(ink > back, scheme == "dark")
        upper, lower = self.browser.boxes(".turn:last-child .answer")
        self.assertLess(upper["bottom"], lower["top"])
