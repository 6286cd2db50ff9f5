"""Trains Transformers' Llama on one shape, and prints each step's time as Weft does."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

from shapes import SHAPES, Shape

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", "0"))
LossOf = Callable[[torch.Tensor], torch.Tensor]


def make_model(shape: Shape) -> LlamaForCausalLM:
    config = LlamaConfig(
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
        attn_implementation="sdpa",
    )
    return LlamaForCausalLM(config)


def shard(model: LlamaForCausalLM, compiles: bool) -> None:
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


def train(model: LlamaForCausalLM, loss_of: LossOf, shape: Shape, steps: int) -> None:
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=3e-5, betas=(0.9, 0.95), weight_decay=0.1, fused=True
    )
    tokens = torch.randint(shape.vocab, (shape.batch, shape.length))
    for step in range(steps):
        start = time.perf_counter()
        loss_of(tokens).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        if RANK == 0:
            print(f"completed step: {step}, seconds: {time.perf_counter() - start:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--fsdp", action="store_true", help="shard over mpirun's ranks")
    arguments = parser.parse_args()

    shape = SHAPES[arguments.shape]
    model = make_model(shape).train()

    # Returning only the loss lets the compiler drop the logits.
    def loss_of(batch: torch.Tensor) -> torch.Tensor:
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
