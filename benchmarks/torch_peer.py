"""Trains Transformers' Llama or Mixtral on a CPU, and prints each step's time as Weft does."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from shapes import ALL_SHAPES, Shape

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", "0"))
LossOf = Callable[[torch.Tensor], torch.Tensor]


def make_model(shape: Shape, experts_kernel: str) -> PreTrainedModel:
    config = AutoConfig.for_model(
        "mixtral" if shape.experts else "llama",
        hidden_size=shape.embed,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=shape.head_dim,
        intermediate_size=shape.mlp,
        vocab_size=shape.vocab,
        max_position_embeddings=shape.length,
        rms_norm_eps=1e-5,
        tie_word_embeddings=False,
        use_cache=False,
    )
    kernels = {"attn_implementation": "sdpa"}
    if shape.experts:
        config.num_local_experts = shape.experts
        config.num_experts_per_tok = shape.experts_per_token
        kernels["experts_implementation"] = experts_kernel
    return AutoModelForCausalLM.from_config(config, **kernels)


def shard(model: PreTrainedModel, compiles: bool) -> None:
    """Applies FSDP2 layer by layer, over the ranks that mpirun started on this machine."""
    ranks = int(os.environ["OMPI_COMM_WORLD_SIZE"])
    meeting_place = f"file://{tempfile.gettempdir()}/weft-peer-{os.getppid()}"
    torch.distributed.init_process_group("gloo", meeting_place, rank=RANK, world_size=ranks)
    mesh = init_device_mesh("cpu", (ranks,))
    # FSDP2's hooks break a graph, so the layers and the loss are compiled one by one. Keeping the
    # gathered weights until the backward pass spends memory to save time.
    for layer in model.model.layers:
        if compiles:
            layer.compile()
        fully_shard(layer, mesh=mesh, reshard_after_forward=False)
    if compiles:
        model.loss_function = torch.compile(model.loss_function)
    fully_shard(model, mesh=mesh, reshard_after_forward=False)


def train(model: PreTrainedModel, loss_of: LossOf, shape: Shape, steps: int) -> None:
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=3e-5, betas=(0.9, 0.95), weight_decay=0.1, fused=True
    )
    tokens = torch.randint(shape.vocab, (shape.batch, shape.length))
    for step in range(steps):
        start = time.perf_counter()
        loss = loss_of(tokens)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds = time.perf_counter() - start
        if RANK == 0:
            figures = f"seconds: {seconds:.3f}, loss: {loss.item():.3f}"
            print(f"completed step: {step}, {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=ALL_SHAPES)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--fsdp", action="store_true", help="shard over mpirun's ranks")
    parser.add_argument("--bfloat16", action="store_true", help="with float32 master weights")
    parser.add_argument("--experts", choices=["grouped_mm", "eager"], default="grouped_mm")
    arguments = parser.parse_args()

    shape = ALL_SHAPES[arguments.shape]
    model = make_model(shape, arguments.experts).train()

    # Returning only the loss lets the compiler drop the logits.
    def loss_of(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=arguments.bfloat16):
            return model(input_ids=batch, labels=batch).loss

    if arguments.fsdp:
        shard(model, arguments.compile)
        train(model, loss_of, shape, arguments.steps)
        torch.distributed.destroy_process_group()
    else:
        forward = torch.compile(loss_of) if arguments.compile else loss_of
        train(model, forward, shape, arguments.steps)


if __name__ == "__main__":
    main()
