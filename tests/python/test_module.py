"""The Python module, against the command that lies beside it. It downloads nothing."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path
from unittest import mock

import weft

TUNING = Path(__file__).resolve().parents[1] / "fixtures" / "formats" / "tuning"
BASE, SFT = TUNING / "base", TUNING / "sft.jsonl"
ROWS = [json.loads(line) for line in SFT.read_text().splitlines()]
KEYS = {
    "load_parameters_path": BASE,
    "use_sft": True,
    "steps": 6,
    "num_epoch": 9,
    "per_device_batch_size": 1,
    "max_target_length": 96,
    "learning_rate": 1e-2,
    "dtype": "float32",
    "enable_data_shuffling": False,  # The order would depend on the file's bytes.
}
WORDS = [f"{key}={value}" for key, value in KEYS.items()]
SMALL = {
    "compile_topology": "v5e-4",
    "compile_topology_num_slices": 1,
    "base_num_decoder_layers": 1,
    "per_device_batch_size": 1,
    "remat_policy": "full",
}


def command(*words, **options):
    done = subprocess.run(
        [sys.executable, "-m", "weft", *map(str, words)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def losses(records):
    return {one["step"]: one["learning/loss"] for one in records if "learning/loss" in one}


def logged_losses(path):
    return losses(map(json.loads, Path(path).read_text().splitlines()))


class Case(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        # A shell's background job starts with SIGINT ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.addClassCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)
        settings = {"WEFT_CACHE_DIR": folder.name + "/cache", "HF_HUB_OFFLINE": "1"}
        environment = mock.patch.dict(os.environ, settings, OMP_NUM_THREADS="1")
        environment.start()
        cls.addClassCleanup(environment.stop)


class Training(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        command("train", *WORDS, f"grain_train_files={SFT}", "metrics_file=expected.jsonl")
        cls.expected = logged_losses("expected.jsonl")
        assert len(cls.expected) == KEYS["steps"]

    def train(self, name, act=lambda record: None, data=ROWS):
        def on_metrics(record):
            self.records.append(record)
            act(record)

        self.records = []
        return weft.train(data=data, run_name=name, on_metrics=on_metrics, **KEYS)

    def assert_resumes_at(self, name, step):
        self.train(name)
        self.assertEqual(losses(self.records), dict(list(self.expected.items())[step:]))

    def test_files_and_rows_train_as_the_command_does(self):
        for name, data in ("file", SFT), ("list", ROWS), ("generator", iter(ROWS)):
            folder = self.train(name, data=data)
            self.assertEqual(losses(self.records), self.expected)
            self.assertTrue(Path(folder, "checkpoints").samefile(f"{name}/checkpoints"))

    def test_an_interrupt_saves_and_the_next_call_resumes(self):
        def interrupt(record):
            if record["step"] == 2:
                signal.raise_signal(signal.SIGINT)

        with self.assertRaises(KeyboardInterrupt):
            self.train("interrupted", interrupt)
        self.assert_resumes_at("interrupted", 3)

    def test_sigterm_saves_and_exits(self):
        with self.assertRaises(SystemExit) as raised:
            self.train("ended", lambda record: signal.raise_signal(signal.SIGTERM))
        self.assertEqual(raised.exception.code, 128 + signal.SIGTERM)
        self.assertEqual(signal.getsignal(signal.SIGTERM), signal.SIG_DFL)
        self.assert_resumes_at("ended", 1)

    def test_an_interrupt_before_the_first_step_is_not_forgotten(self):
        first_line = mock.Mock(encoding="utf-8", **{"isatty.return_value": False})
        first_line.write.side_effect = [KeyboardInterrupt, *[0] * 1000]
        endless = {**KEYS, "steps": 10**6, "num_epoch": 10**6}
        with self.assertRaises(KeyboardInterrupt), contextlib.redirect_stderr(first_line):
            weft.train(data=ROWS, **endless)

    def test_a_callbacks_exception_saves_and_is_raised(self):
        with self.assertRaises(ZeroDivisionError):
            self.train("raised", lambda record: 1 / (record["step"] - 1))
        self.assert_resumes_at("raised", 2)

    def test_a_callback_cannot_call_weft(self):
        with self.assertRaisesRegex(weft.Error, "one call at a time"):
            self.train("nested", lambda record: weft.Model(BASE))

    def test_threads_take_turns(self):
        seen = {"a": [], "b": []}
        threads = [
            threading.Thread(
                target=weft.train, kwargs=dict(KEYS, data=SFT, run_name=name, on_metrics=to.append)
            )
            for name, to in seen.items()
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual([losses(records) for records in seen.values()], [self.expected] * 2)

    def test_the_log_goes_to_pythons_streams_without_secrets(self):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            weft.train(data=SFT, run_name="hf_0123456789", hf_access_token="hf_0123456789", **KEYS)
        self.assertIn("completed step: 5", out.getvalue())
        self.assertIn("checkpoint", err.getvalue())
        self.assertNotIn("hf_0123456789", err.getvalue())

    def test_bad_input_raises(self):
        with self.assertRaisesRegex(weft.Error, "learning_rat.*learning_rate"):
            weft.train(data=ROWS, learning_rat=1)
        with self.assertRaisesRegex(weft.Error, "lora.lora_rank must be"):
            weft.train(data=ROWS, lora={"lora_rank": -1}, steps=None)
        for kind, message, data in (
            (TypeError, "row 1 .* is a str", ["a.jsonl"]),
            (TypeError, "row 2 .* set", [{"text": "a"}, {"text": {"b"}}]),
            (TypeError, "one split", {"train": ROWS}),
            (ValueError, "no rows", []),
        ):
            with self.assertRaisesRegex(kind, message):
                weft.train(data=data)
        with self.assertRaisesRegex(TypeError, "twice"):
            weft.train(data=ROWS, grain_train_files=SFT)


class Finetuning(Case):
    KEYS = {"steps": 4, "per_device_batch_size": 1, "eval_data": ROWS[-4:]}

    def test_it_returns_the_summary_and_resumes_after_an_interrupt(self):
        def interrupt(record):
            if record["step"] == 1 and "learning/loss" in record:
                raise KeyboardInterrupt

        whole, resumed = [], []
        summary = weft.finetune(BASE, ROWS, Path("whole"), on_metrics=whole.append, **self.KEYS)
        self.assertEqual(summary, json.loads(Path("whole/finetune.json").read_text()))
        self.assertTrue(any("eval/avg_loss" in record for record in whole))
        with self.assertRaises(KeyboardInterrupt):
            weft.finetune(BASE, ROWS, "cut", on_metrics=interrupt, **self.KEYS)
        weft.finetune(BASE, ROWS, "cut", on_metrics=resumed.append, **self.KEYS)
        self.assertEqual(losses(resumed), {step: losses(whole)[step] for step in (2, 3)})
        answers = [weft.Model(run).chat("river", max_tokens=8) for run in ("whole", "cut")]
        self.assertEqual(*answers)


class Generating(Case):
    PROMPTS = ["river na", "Song. the", "über"]

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.model = weft.Model(BASE, max_target_length=64)

    def test_generate_gives_what_decode_does(self):
        answers = self.model.generate(self.PROMPTS)
        for prompt, answer in zip(self.PROMPTS, answers, strict=True):
            self.assertTrue(answer)
            self.assertEqual(self.model.generate(prompt), answer)
        printed = command("decode", BASE, "max_target_length=64", f"prompt={self.PROMPTS[0]}")
        self.assertIn(answers[0], printed)

    def test_chat_gives_what_the_command_does(self):
        question = self.PROMPTS[0]
        messages = [{"role": "user", "content": question}]
        answer = self.model.chat(question)
        self.assertEqual(
            command("chat", BASE, "max_target_length=64", input=question), answer + "\n"
        )
        self.assertEqual(self.model.chat(messages), answer)
        self.assertEqual(self.model.chat([messages, question]), [answer] * 2)

    def test_sampling(self):
        def sample(**options):
            return self.model.generate("river", max_tokens=12, **options)

        greedy = sample()
        self.assertEqual(sample(temperature=2, top_k=1), greedy)
        self.assertEqual(sample(temperature=1, seed=3), sample(temperature=1, seed=3))
        self.assertNotEqual(sample(top_p=0.9), sample(top_p=0.9))
        self.assertEqual(sample(stop=greedy[-1]), greedy[: greedy.index(greedy[-1])])

    def test_bad_input_raises(self):
        with self.assertRaisesRegex(weft.Error, "no run, folder or file"):
            weft.Model("absent")
        with self.assertRaisesRegex(weft.Error, "prompt 2"):
            self.model.generate(["a", "long " * 99])
        with self.assertRaisesRegex(weft.Error, "message 1"):
            self.model.chat([{"text": "a"}])
        with self.assertRaisesRegex(TypeError, "max_new_tokens is not one of max_tokens"):
            self.model.generate("a", max_new_tokens=1)
        with self.assertRaisesRegex(ValueError, "top_p"):
            self.model.generate("a", top_p=2)
        with weft.Model(BASE, max_target_length=16) as model:
            pass
        with self.assertRaisesRegex(ValueError, "closed"):
            model.generate("a")


class Planning(Case):
    def test_results_are_the_commands_json(self):
        keys = {**SMALL, "run_name": "estimate"}
        words = [f"{key}={value}" for key, value in keys.items()]
        self.assertEqual(weft.simulate(**keys), json.loads(command("simulate", "--json", *words)))
        self.assertEqual(
            weft.plan(tokens=1e9, count=1, **keys),
            json.loads(command("plan", "--json", "--tokens=1e9", "--count=1", *words)),
        )
