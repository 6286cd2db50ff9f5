"""Trains a Llama written in JAX on one shape, in bfloat16 with float32 master weights."""

import argparse
import functools
import time
from typing import Any

import jax
import jax.numpy as jnp

from shapes import ALL_SHAPES, Shape

Tree = Any
BETA1, BETA2, LEARNING_RATE, WEIGHT_DECAY = 0.9, 0.95, 3e-5, 0.1


def initial_weights(shape: Shape) -> Tree:
    keys = iter(jax.random.split(jax.random.key(0), 4 * shape.layers + 2))

    def matrix(rows: int, columns: int) -> jax.Array:
        return jax.random.normal(next(keys), (rows, columns)) * rows**-0.5

    def layer() -> Tree:
        return {
            "attention_norm": jnp.ones(shape.embed),
            "qkv": matrix(shape.embed, (shape.heads + 2 * shape.kv_heads) * shape.head_dim),
            "out": matrix(shape.heads * shape.head_dim, shape.embed),
            "mlp_norm": jnp.ones(shape.embed),
            "gate_and_up": matrix(shape.embed, 2 * shape.mlp),
            "down": matrix(shape.mlp, shape.embed),
        }

    return {
        "embedding": matrix(shape.vocab, shape.embed),
        "layers": [layer() for _ in range(shape.layers)],
        "norm": jnp.ones(shape.embed),
        "logits": matrix(shape.embed, shape.vocab),
    }


def normalize(x: jax.Array, scale: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + 1e-5)).astype(
        x.dtype
    ) * scale


def rotate(x: jax.Array) -> jax.Array:
    pairs = x.shape[-1] // 2
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(pairs) / pairs)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    first, second = jnp.split(x, 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def loss_of(weights: Tree, tokens: jax.Array, shape: Shape) -> jax.Array:
    weights = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), weights)
    kernel = "cudnn" if jax.default_backend() == "gpu" else "xla"
    x = weights["embedding"][tokens[:, :-1]]
    # Unrolled, which is faster on a GPU than a scan.
    for layer in weights["layers"]:
        heads = normalize(x, layer["attention_norm"]) @ layer["qkv"]
        query, key, value = jnp.split(
            heads.reshape(*x.shape[:2], -1, shape.head_dim),
            [shape.heads, shape.heads + shape.kv_heads],
            axis=2,
        )
        context = jax.nn.dot_product_attention(
            rotate(query), rotate(key), value, is_causal=True, implementation=kernel
        )
        x += context.reshape(*x.shape[:2], -1) @ layer["out"]
        gate, up = jnp.split(normalize(x, layer["mlp_norm"]) @ layer["gate_and_up"], 2, -1)
        x += (jax.nn.silu(gate) * up) @ layer["down"]
    logits = (normalize(x, weights["norm"]) @ weights["logits"]).astype(jnp.float32)
    chosen = jnp.sum(logits * jax.nn.one_hot(tokens[:, 1:], shape.vocab), -1)
    return jnp.mean(jax.nn.logsumexp(logits, -1) - chosen)


def train_step(state: Tree, tokens: jax.Array, count: int, shape: Shape) -> tuple[Tree, jax.Array]:
    weights, mu, nu = state
    loss, gradients = jax.value_and_grad(loss_of)(weights, tokens, shape)
    norm = jnp.sqrt(sum(jnp.sum(gradient**2) for gradient in jax.tree.leaves(gradients)))
    gradients = jax.tree.map(lambda gradient: gradient / jnp.maximum(norm, 1), gradients)
    mu = jax.tree.map(lambda old, new: BETA1 * old + (1 - BETA1) * new, mu, gradients)
    nu = jax.tree.map(lambda old, new: BETA2 * old + (1 - BETA2) * new**2, nu, gradients)

    def updated(weight: jax.Array, mean: jax.Array, variance: jax.Array) -> jax.Array:
        direction = mean / (1 - BETA1**count) / (jnp.sqrt(variance / (1 - BETA2**count)) + 1e-8)
        return weight - LEARNING_RATE * (direction + WEIGHT_DECAY * weight)

    return (jax.tree.map(updated, weights, mu, nu), mu, nu), loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=ALL_SHAPES)
    parser.add_argument("--steps", type=int, required=True)
    arguments = parser.parse_args()

    shape = ALL_SHAPES[arguments.shape]
    weights = initial_weights(shape)
    state = (weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights))
    tokens = jax.random.randint(jax.random.key(1), (shape.batch, shape.length + 1), 0, shape.vocab)
    step_once = jax.jit(functools.partial(train_step, shape=shape), donate_argnums=0)

    # As in Weft, a step is queued before the one before it is waited for.
    last_end = time.perf_counter()
    state, running = step_once(state, tokens, 1)
    for step in range(arguments.steps):
        state, queued = step_once(state, tokens, step + 2)
        loss, end = float(running), time.perf_counter()
        print(f"completed step: {step}, seconds: {end - last_end:.3f}, loss: {loss:.3f}")
        running, last_end = queued, end


if __name__ == "__main__":
    main()
