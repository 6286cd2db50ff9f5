"""Passes a run's metrics to the client of Weights & Biases. src/weft/metrics/wandb.cpp starts it.

Standard input is a socket that carries lines of JSON both ways. This side replies once it has
logged in, once the run has begun and once the run has finished; or with an error, as it ends.
"""

import sys

# `python -c` would import from the working folder, where W&B may keep a folder named wandb.
if "" in sys.path:
    sys.path.remove("")

import contextlib
import json
import math
import os
import signal
from collections.abc import Iterator
from typing import Any


def reply(channel: int, **fields: object) -> None:
    os.write(channel, json.dumps(fields).encode() + b"\n")


def serve(channel: int, messages: Iterator[dict[str, Any]]) -> None:
    import wandb

    mode = wandb.setup().settings.mode
    is_online = mode not in ("offline", "dryrun", "disabled")
    if is_online and not wandb.login(verify=True):
        raise RuntimeError("it is not logged in")
    reply(channel)

    start = next(messages, None)
    if start is None:
        return
    run = wandb.init(**start, resume="allow", allow_val_change=True)
    if mode == "disabled":
        reply(channel)
    else:
        url = run.url if is_online else ""
        reply(channel, id=run.id, url=url, folder=os.path.dirname(run.dir))

    exit_code = 1  # Unless Weft lives to say otherwise.
    for record in messages:
        if "exit_code" in record:
            exit_code = record["exit_code"]
            break
        step = record.pop("step")
        del record["run_name"]
        run.log({k: math.nan if v is None else v for k, v in record.items()}, step=step)
    run.finish(exit_code=exit_code)
    reply(channel)


def main() -> None:
    # A scheduler signals every process of a job. Weft then saves, and tells this one to finish.
    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    # The client's own processes must not hold the socket open.
    channel = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    usual = {"WANDB_SILENT": "true", "WANDB_CONSOLE": "off", "WANDB_X_STATS_PID": str(os.getppid())}
    os.environ.update(usual | dict(os.environ))

    with open(channel, encoding="utf-8", closefd=False) as lines:
        try:
            serve(channel, (json.loads(line) for line in lines if line.endswith("\n")))
        except Exception as error:
            is_missing = isinstance(error, ModuleNotFoundError) and error.name == "wandb"
            with contextlib.suppress(BrokenPipeError):
                reply(channel, error=f"{type(error).__name__}: {error}", is_missing=is_missing)


if __name__ == "__main__":
    main()
