"""Runs in MaxText's environment. Each line of input is a request, as JSON, for the loss of some
token ids under some arguments. The answer is a line of JSON on the descriptor in the argument."""

import json
import os
import sys
import traceback

import jax
import jax.numpy as jnp
from flax import nnx
from maxtext.configs import pyconfig
from maxtext.trainers.pre_train.train import loss_fn
from maxtext.utils import maxtext_utils, model_creation_utils, train_utils

EXACT = ["dtype=float32", "matmul_precision=highest", "attention=dot_product", "megablox=false"]
QUIET = ["skip_jax_distributed_system=true", "log_config=false", "run_name=peer", "jax_cache_dir="]


def for_training(config):
    """The model, as pre-training loads it."""
    return train_utils.setup_train_loop(config, None)[-1].model


def for_serving(config):
    """The model, as decoding and post-training load it."""
    return model_creation_utils.from_pretrained(config)[0]


def loss_of(arguments, ids, loader):
    length = len(ids) - 1
    sizes = [f"max_target_length={length}", "max_prefill_predict_length=4"]
    sizes += ["per_device_batch_size=1", "dataset_type=synthetic", "enable_dropout=false"]
    config = pyconfig.initialize(["", *arguments, *EXACT, *QUIET, *sizes])
    model = {"training": for_training, "serving": for_serving}[loader](config)
    batch = {"inputs": jnp.array([ids[:-1]]), "targets": jnp.array([ids[1:]])}
    for side in ("inputs", "targets"):
        batch[f"{side}_position"] = jnp.arange(length)[None]
        batch[f"{side}_segmentation"] = jnp.ones((1, length), jnp.int32)

    @nnx.jit
    def summed(model):
        return loss_fn(model, config, batch, None, None, is_train=False)[1]["xent_sum"]

    with jax.set_mesh(maxtext_utils.get_mesh_from_config(config)):
        return float(summed(model)) / length


with os.fdopen(int(sys.argv[1]), "w") as answers:
    for line in sys.stdin:
        try:
            answer = {"loss": loss_of(**json.loads(line))}
        except (Exception, SystemExit):
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), file=answers, flush=True)
