"""Prints the tokens a second of MaxText's own Grain pipeline, after its first batch."""

import sys
import time
from pathlib import Path

import jax
import maxtext
from absl import flags
from maxtext.configs import pyconfig
from maxtext.input_pipeline.grain_data_processing import make_grain_train_iterator
from maxtext.utils import maxtext_utils

SECONDS = 10


def main() -> None:
    flags.FLAGS.mark_as_parsed()
    base = Path(maxtext.__file__).parent / "configs/base.yml"
    quiet = ["hardware=cpu", "skip_jax_distributed_system=true", "log_config=false"]
    config = pyconfig.initialize(["", str(base), *quiet, *sys.argv[1:]])
    mesh = jax.sharding.Mesh(maxtext_utils.create_device_mesh(config), config.mesh_axes)
    loader = make_grain_train_iterator(config, mesh, [0])
    batches = loader.local_iterator
    next(batches)
    start, tokens = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        tokens += int((next(batches)["inputs_segmentation"] != 0).sum())
    print(tokens / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
