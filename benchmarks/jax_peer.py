"""Trains a Llama or Mixtral written in JAX, in bfloat16 with float32 master weights."""

import argparse
import functools
import importlib.util
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from shapes import ALL_SHAPES, Shape

Tree = Any
BETA1, BETA2, LEARNING_RATE, WEIGHT_DECAY = 0.9, 0.95, 3e-5, 0.1


def initial_weights(shape: Shape) -> Tree:
    keys = iter(jax.random.split(jax.random.key(0), 5 * shape.layers + 2))

    def matrix(*sizes: int) -> jax.Array:
        return jax.random.normal(next(keys), sizes) * sizes[-2] ** -0.5

    def layer() -> Tree:
        experts = [shape.experts] if shape.experts else []
        weights = {
            "attention_norm": jnp.ones(shape.embed),
            "qkv": matrix(shape.embed, (shape.heads + 2 * shape.kv_heads) * shape.head_dim),
            "out": matrix(shape.heads * shape.head_dim, shape.embed),
            "mlp_norm": jnp.ones(shape.embed),
            "gate_and_up": matrix(*experts, shape.embed, 2 * shape.mlp),
            "down": matrix(*experts, shape.mlp, shape.embed),
        }
        return weights | ({"router": matrix(shape.embed, shape.experts)} if experts else {})

    return {
        "embedding": jax.random.normal(next(keys), (shape.vocab, shape.embed)),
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


def swiglu(gate_and_up: jax.Array) -> jax.Array:
    gate, up = jnp.split(gate_and_up, 2, -1)
    return jax.nn.silu(gate) * up


def dense_experts(x: jax.Array, chosen: jax.Array, shares: jax.Array, layer: Tree) -> jax.Array:
    """Every expert takes every token: the fewest kernels, and the most work."""
    shares = jnp.sum(jax.nn.one_hot(chosen, len(layer["down"])) * shares[..., None], 1)
    hidden = swiglu(jnp.einsum("td,edf->tef", x, layer["gate_and_up"]))
    return jnp.einsum("tef,efd->td", hidden * shares[..., None].astype(x.dtype), layer["down"])


def sorted_experts(
    is_tiled: bool, x: jax.Array, chosen: jax.Array, shares: jax.Array, layer: Tree
) -> jax.Array:
    """Sorts the rows by expert, for ragged_dot or for one batched matmul over whole tiles."""
    count, experts = len(layer["down"]), chosen.ravel()
    tile = max(1, experts.size // count // 4) if is_tiled else 1
    rows = (-(-experts.size // tile) + count) * tile if is_tiled else experts.size
    sizes = jnp.sum(experts[:, None] == jnp.arange(count), 0)
    padding = -sizes % tile
    order = jnp.argsort(experts)
    in_order = jnp.arange(experts.size) + (jnp.cumsum(padding) - padding)[experts[order]]
    places = jnp.zeros_like(order).at[order].set(in_order, unique_indices=True)
    owners = jnp.zeros(rows, int).at[in_order].set(order // chosen.shape[1], unique_indices=True)

    def matmul(left: jax.Array, matrices: jax.Array) -> jax.Array:
        if not is_tiled:
            return jax.lax.ragged_dot(left, matrices, sizes)
        ends = jnp.cumsum(sizes + padding)[:-1]
        of_tile = jnp.sum(jnp.arange(0, rows, tile)[:, None] >= ends, 1)
        return (left.reshape(len(of_tile), tile, -1) @ matrices[of_tile]).reshape(rows, -1)

    results = matmul(swiglu(matmul(x[owners], layer["gate_and_up"])), layer["down"])
    picked = results.at[places.reshape(chosen.shape)].get(unique_indices=True)
    return jnp.sum(picked * shares[..., None], 1).astype(x.dtype)


# None drops a token. Which is fastest depends on the shape, so benchmarks/gpu tries them in turn.
EXPERT_FORMS: dict[str, Callable[..., jax.Array]] = {
    "dense": dense_experts,
    "tiles": functools.partial(sorted_experts, True),
    "ragged": functools.partial(sorted_experts, False),
}


def mlp(x: jax.Array, layer: Tree, shape: Shape, form: str) -> jax.Array:
    if not shape.experts:
        return swiglu(x @ layer["gate_and_up"]) @ layer["down"]
    tokens = x.reshape(-1, shape.embed)
    logits = jnp.dot(tokens, layer["router"], preferred_element_type=jnp.float32)
    scores, chosen = jax.lax.top_k(logits, shape.experts_per_token)
    return EXPERT_FORMS[form](tokens, chosen, jax.nn.softmax(scores), layer).reshape(x.shape)


def loss_of(weights: Tree, tokens: jax.Array, shape: Shape, form: str) -> jax.Array:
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
        x += mlp(normalize(x, layer["mlp_norm"]), layer, shape, form)
    logits = (normalize(x, weights["norm"]) @ weights["logits"]).astype(jnp.float32)
    chosen = jnp.sum(logits * jax.nn.one_hot(tokens[:, 1:], shape.vocab), -1)
    return jnp.mean(jax.nn.logsumexp(logits, -1) - chosen)


def train_step(
    state: Tree, tokens: jax.Array, count: int, shape: Shape, form: str
) -> tuple[Tree, jax.Array]:
    weights, mu, nu = state
    loss, gradients = jax.value_and_grad(loss_of)(weights, tokens, shape, form)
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
    parser.add_argument("--experts", choices=EXPERT_FORMS, default="tiles")
    arguments = parser.parse_args()

    # XLA's own ragged_dot multiplies every row by every expert. Not all wheels have this kernel.
    if importlib.util.find_spec("jax._src.lax.pallas_lowerings"):
        jax.config.update("jax_ragged_dot_use_gpu_pallas_triton_lowering", True)
    shape = ALL_SHAPES[arguments.shape]
    weights = initial_weights(shape)
    state = (weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights))
    tokens = jax.random.randint(jax.random.key(1), (shape.batch, shape.length + 1), 0, shape.vocab)
    compiled = jax.jit(train_step, donate_argnums=0, static_argnames=["shape", "form"])
    step_once = functools.partial(compiled, shape=shape, form=arguments.experts)
    print(f"training {sum(weight.size for weight in jax.tree.leaves(weights))} parameters")
    print(f"form: unrolled{f', {arguments.experts} experts' if shape.experts else ''}")

    # As in Weft, a step is queued before the one before it is waited for.
    last_end = time.perf_counter()
    state, running = step_once(state, tokens, 1)
    for step in range(arguments.steps):
        state, queued = step_once(state, tokens, step + 2)
        loss, end = float(running), time.perf_counter()
        print(f"completed step: {step}, seconds: {end - last_end:.6f}, loss: {loss:.5f}")
        running, last_end = queued, end


if __name__ == "__main__":
    main()
