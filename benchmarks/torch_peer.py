"""Trains Transformers' Llama on one shape, and prints each step's time as Weft does."""

import argparse
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from shapes import SHAPES, Shape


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()

    shape = SHAPES[arguments.shape]
    model = make_model(shape).train()
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=3e-5, betas=(0.9, 0.95), weight_decay=0.1, fused=True
    )
    tokens = torch.randint(shape.vocab, (shape.batch, shape.length))

    # Returning only the loss lets the compiler drop the logits.
    def loss_of(batch: torch.Tensor) -> torch.Tensor:
        return model(input_ids=batch, labels=batch).loss

    forward = torch.compile(loss_of) if arguments.compile else loss_of
    for step in range(arguments.steps):
        start = time.perf_counter()
        loss = forward(tokens)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds = time.perf_counter() - start
        print(
            f"completed step: {step}, seconds: {seconds:.3f}, loss: {loss.item():.3f}", flush=True
        )


if __name__ == "__main__":
    main()
