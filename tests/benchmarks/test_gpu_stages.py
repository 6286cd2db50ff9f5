"""The runner of benchmarks/gpu, on made-up jobs. It needs only Python's standard library."""

import contextlib
import io
import json
import os
import subprocess
import tempfile
import threading
import unittest
import zipfile
from functools import partial
from pathlib import Path
from unittest import mock

from gpu_stages import check, peers, runner
from gpu_stages.attempt import Attempt, Failure, Output
from gpu_stages.machine import Machine
from gpu_stages.runner import Job, Stage

AMPLE = 60


def shell(name, script, seconds=AMPLE, is_required=True):
    return Job(name, lambda attempt: attempt.run(["sh", "-c", script]), seconds, is_required)


class InFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.stop = threading.Event()
        self.machine = Machine(False, self.folder)

    def attempt(self, earlier=None):
        return Attempt(self.folder, float("inf"), self.stop, {}, earlier or {})


class Check(InFolder):
    def test_each_pattern_finds_a_built_test(self):
        jobs = check.stage(Machine(True, self.folder)).jobs
        patterns = [job.work.args[1] for job in jobs if job.name.startswith(("tests/", "parity/"))]
        self.assertGreaterEqual(len(patterns), 8)
        for pattern in ":".join(patterns).split(":"):
            command = [check.BUILD / "weft_tests", f"--gtest_filter={pattern.lstrip('-')}"]
            listed = subprocess.check_output([*command, "--gtest_list_tests"], text=True)
            self.assertIn("\n  ", listed, pattern)


class Runner(InFolder):
    def run_jobs(self, *jobs, seconds=AMPLE, **options):
        stage = Stage("made-up", list(jobs), **options)
        with contextlib.redirect_stdout(io.StringIO()):
            passed = runner.run_stage(stage, self.folder, seconds, 1, self.stop)
        self.assertEqual(passed, self.summary()["passed"])
        return passed, [job["status"] for job in self.summary()["jobs"].values()]

    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    def test_goes_on_past_every_kind_of_failure(self):
        passed, statuses = self.run_jobs(
            shell("exits", "echo 'error: no card' >&2; exit 3"),
            shell("crashes", "kill -KILL $$"),
            shell("hangs", "exec >&- 2>&-; sleep 600", seconds=0.1),
            Job("absent", lambda attempt: attempt.run([self.folder / "absent"]), AMPLE),
            Job("buggy", lambda attempt: attempt.facts["absent"], AMPLE),
            shell("sound", "printf 'no newline'"),
        )
        self.assertFalse(passed)
        self.assertEqual(statuses, ["failed", "failed", "timed out", "failed", "failed", "passed"])
        reason = self.summary()["jobs"]["exits"]["reason"]
        self.assertEqual(reason, "sh exited with 3: error: no card")
        self.assertRegex((self.folder / "log.txt").read_text(), r"(?s)KeyError.*\d  no newline")

    def test_leaves_no_child_of_a_job_running(self):
        fifo = self.folder / "fifo"
        os.mkfifo(fifo)
        with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
            self.assertTrue(self.run_jobs(shell("parent", f"exec 3>{fifo}; sleep 600 &"))[0])
            os.set_blocking(pipe.fileno(), True)
            self.assertEqual(pipe.read(), b"")  # It returns once no process holds the other end.

    def test_the_deadline_ends_a_job_and_starts_no_more(self):
        outcome = self.run_jobs(shell("chatty", "yes", seconds=600), shell("late", ""), seconds=0.5)
        self.assertEqual(outcome, (False, ["timed out", "not run"]))
        self.assertLess((self.folder / "log.txt").stat().st_size, 2 * runner.JOB_LOG_CHARACTERS)

    def test_a_signal_leaves_the_summary_of_what_ran(self):
        def interrupted(attempt):
            attempt.facts["seen"] = self.summary()["jobs"]["first"]["status"]
            self.stop.set()
            attempt.run(["sleep", "600"])

        outcome = self.run_jobs(
            shell("first", ""), Job("second", interrupted, 600), shell("last", "")
        )
        self.assertEqual(outcome, (False, ["passed", "timed out", "not run"]))
        self.assertEqual(self.summary()["jobs"]["second"]["seen"], "passed")

    def test_a_missed_target_fails_the_stage_and_an_optional_job_does_not(self):
        jobs = shell("needed", ""), shell("optional", "false", is_required=False)
        for met, passes in ((True, True), (None, True), (False, False)):
            passed, _ = self.run_jobs(*jobs, comparisons=lambda _, met=met: [{"met": met}])
            self.assertEqual(passed, passes)

    def test_keeps_the_hlo_of_a_failed_job_and_names_what_does_not_fit(self):
        script = "echo x >m_after_optimizations.txt; head -c 2000 /dev/urandom >a.xplane.pb; false"
        with mock.patch.object(runner, "ARCHIVE_BYTES", 1000):
            self.run_jobs(shell("job", script))
        with zipfile.ZipFile(self.folder / "hlo.zip") as archive:
            self.assertEqual(archive.read("job/m_after_optimizations.txt"), b"x\n")
        self.assertEqual(self.summary()["jobs"]["job"]["files_left_out"], ["job/a.xplane.pb"])


class TestFilters(InFolder):
    def run_tests(self, pattern, mark):
        suite = {"testsuite": [{"classname": "Of/Suite", "name": "Case/0"}]}
        (self.folder / "tests.json").write_text(json.dumps({"testsuites": [suite]}))
        attempt = self.attempt()
        output = Output([(0, f"[ {mark:>8} ] Of/Suite.Case/0 (3 ms)")])
        with mock.patch.object(attempt, "try_run", return_value=output):
            check.run_tests(self.machine, pattern, attempt)

    def test_each_part_must_match_and_one_test_must_pass(self):
        self.run_tests("*/Suite.*:-Other.*", "OK")
        with self.assertRaisesRegex(Failure, r"no test matches Other\.\*"):
            self.run_tests("*/Suite.*:Other.*", "OK")
        with self.assertRaisesRegex(Failure, "skipped"):
            self.run_tests("*/Suite.*", "SKIPPED")


class Peers(InFolder):
    def read(self, *forms, parameters=7, first_loss=10.5, slope=-0.1, failure=None):
        lines = [f"training {parameters} parameters"]
        for name, seconds, steps in forms:
            lines.append(f"form: {name}")
            lines += [
                f"completed step: {step}, seconds: {seconds}, loss: {first_loss + slope * step}"
                for step in range(steps)
            ]
        self.reading = self.attempt({"1b/weft": {"parameters": 7}})
        output = Output([(0, line) for line in lines], failure)
        peers.read_peer(self.machine, "1b", self.reading, output)

    def test_the_fastest_whole_series_counts_even_after_a_crash(self):
        with self.assertRaisesRegex(Failure, "crash"):
            self.read(("a", 0.5, 20), ("b", 0.25, 20), ("c", 0.1, 9), failure=Failure("crash"))
        self.assertEqual(self.reading.facts["form"], "b")
        self.assertEqual(self.reading.facts["tokens_per_second"], 8 * 2048 * 4)

    def test_one_that_does_other_work_has_no_figure(self):
        for fault in ({"parameters": 8}, {"first_loss": 3}, {"slope": 0}, {"slope": float("nan")}):
            self.assertRaises(Failure, partial(self.read, ("a", 0.5, 20), **fault))
            self.assertEqual(self.reading.facts, {})

    def test_weft_is_held_to_the_best_form_of_the_faster_peer(self):
        seconds = {"1b/weft": 2, "1b/torch": 3, "1b/jax": 2.4, "1b/jax-triton": 2.1}
        seconds |= {"moe/weft": 1, "moe/jax": 9}
        results = {name: {"step_seconds": one} for name, one in seconds.items()}
        results["1b/weft"]["mfu"] = 0.56
        results["moe/torch"] = {"status": "failed"}
        ratio, mfu, lone, _ = peers.compare(False, results)
        self.assertEqual((ratio["ratio"], ratio["faster_peer"]), (1.05, "jax-triton"))
        self.assertEqual([row["met"] for row in (ratio, mfu, lone)], [False, True, False])
        self.assertIsNone(lone["ratio"])
