"""Training and fine-tuning."""

import json
import os
from collections.abc import Callable
from typing import Any

from . import _native
from ._call import OnMetrics, run
from ._data import Data, data_path
from ._keys import Path, arguments, path_text


def add_data(keys: dict[str, object], key: str, data: Data | None) -> None:
    if data is not None:
        if keys.get(key) is not None:
            raise TypeError(f"the data is given twice, once by {key}; remove one")
        keys[key] = data_path(data)


def run_training(work: Callable[[_native.Call], str], on_metrics: OnMetrics | None) -> str:
    try:
        return run(work, on_metrics)
    finally:
        _native.release_free_memory()


def finetune(
    model: Path,
    data: Data,
    output: Path | None = None,
    *,
    eval_data: Data | None = None,
    on_metrics: OnMetrics | None = None,
    verbose: bool = False,
    **keys: object,
) -> dict[str, Any]:
    """Tunes a model on the data, as `weft finetune` does, and returns the run's summary.

    `model` is a run, a folder or a Hub name. `data` is a path, a list of dicts, a datasets.Dataset
    or a table. `on_metrics` gets the record of each step and evaluation. An interrupt saves the
    run, and the same call then resumes it.
    """
    add_data(keys, "grain_eval_files", eval_data)
    given = arguments(keys), os.fspath(model), data_path(data), path_text(output), verbose
    summary: dict[str, Any] = json.loads(
        run_training(lambda call: _native.finetune(call, *given), on_metrics)
    )
    return summary


def train(
    config: Path | None = None,
    *,
    data: Data | None = None,
    eval_data: Data | None = None,
    on_metrics: OnMetrics | None = None,
    **keys: object,
) -> str:
    """Trains a model or resumes its run, as `weft train` does, and returns the run's folder.

    `config` is a YAML file of keys. The other arguments are as for finetune().
    """
    add_data(keys, "grain_train_files", data)
    add_data(keys, "grain_eval_files", eval_data)
    words = arguments(keys, config)
    return run_training(lambda call: _native.train(call, words), on_metrics)
