"""Writes tests/fixtures/formats/quantized_products.json: a product and its two gradients by each
rule of quantized training, from Qwix 0.1.10 and Flax 0.12.8, which MaxText calls."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen
from qwix._src.core import dot_general_qt, numerics

AXES = (((1,), (0,)), ((), ()))
E4M3, E5M2 = jnp.float8_e4m3fn, jnp.float8_e5m2
BY_VECTOR = {
    "int8": (jnp.int8, jnp.int8),
    "int4": (jnp.int4, jnp.int4),
    "fp8_e4m3": (E4M3, E4M3),
    "fp8_e5m2": (E5M2, E5M2),
    "fp8_full": (E4M3, E5M2),
}
DELAYED = {"fp8": linen.Fp8DirectDotGeneralOp, "nanoo_fp8": linen.NANOOFp8DotGeneralOp}


def flat(array):
    return [float(f"{value:.9g}") for value in np.asarray(array, np.float32).ravel()]


def with_int4_widened(product):
    """XLA's CPU compiler has no product of int4."""

    def widened(lhs, rhs, *more, **options):
        a, b = (x.astype(jnp.int8) if x.dtype == jnp.int4 else x for x in (lhs, rhs))
        return product(a, b, *more, **options)

    return widened


def by_vector(operands, gradient, x, w, g):
    config = dot_general_qt.DotGeneralQtConfig(
        lhs_qtype=operands, rhs_qtype=operands, dlhs_grad_qtype=gradient, drhs_grad_qtype=gradient
    )
    y, pullback = jax.vjp(lambda a, b: dot_general_qt.dot_general_qt(a, b, AXES, config), x, w)
    return [y, *pullback(g)]


def with_symmetric_integers(convert):
    """As in AQT. Qwix itself lets a last bit decide between -127 and -128."""

    def symmetric(x, qtype, *more, **options):
        if jnp.issubdtype(qtype, jnp.integer):
            x = x.clip(-jnp.iinfo(qtype).max, jnp.iinfo(qtype).max)
        return convert(x, qtype, *more, **options)

    return symmetric


def delayed(kind, x, w, g):
    """The second step, after one whose tensors were 0.7 times as large, so that some clip."""
    product = kind()
    state = product.init(jax.random.key(0), x, w, AXES)
    for factor in (0.7, 1):
        y, pullback = jax.vjp(
            lambda s, a, b: product.apply(s, a, b, AXES), state, x * factor, w * factor
        )
        state, *gradients = pullback(g * factor)
    return [y, *gradients]


def main():
    random = np.random.default_rng(0)
    x, w, g = (
        jnp.asarray(random.normal(size=shape) * np.exp(2 * random.normal(size=shape)), jnp.float32)
        for shape in ((5, 7), (7, 3), (5, 3))
    )
    jax.lax.dot_general = with_int4_widened(jax.lax.dot_general)
    numerics.convert_to = with_symmetric_integers(numerics.convert_to)
    results = {name: by_vector(*formats, x, w, g) for name, formats in BY_VECTOR.items()}
    results |= {name: delayed(kind, x, w, g) for name, kind in DELAYED.items()}
    rules = {name: [flat(part) for part in parts] for name, parts in results.items()}
    path = Path(__file__).parents[1] / "fixtures/formats/quantized_products.json"
    path.write_text(json.dumps({"x": flat(x), "w": flat(w), "g": flat(g), "rules": rules}) + "\n")


if __name__ == "__main__":
    main()
