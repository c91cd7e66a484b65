"""Linear algebra that keeps its precision on every platform."""

from functools import partial

import jax.numpy as jnp
from jax import lax

# By default, accelerators round the operands of a float32 product to 8 or 11 bits. Training a
# network tolerates that; orthogonal bases and covariances do not.
dot = partial(jnp.matmul, precision=lax.Precision.HIGHEST)
