import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from protojax.models import convolution, winograd


def xla(x, kernel, stride):
    padding = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((2, 8, 8, 3), 3, 1),
        ((2, 5, 7, 4), 3, 1),
        ((3, 16, 17, 3), 3, 1),  # Large maps go one image at a time.
        ((2, 32, 31, 2), 3, 2),
        ((2, 1, 1, 4), 3, 1),
        ((2, 8, 6, 5), 3, 2),
        ((2, 7, 4, 5), 3, 2),
        ((2, 1, 1, 5), 3, 2),
        ((2, 7, 6, 5), 1, 2),
        ((3, 8, 11, 64), 3, 1),
        ((3, 16, 21, 20), 3, 1),
    ],
)
def test_matches_xla_in_value_and_gradient(float64, shape, size, stride):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=shape), rng.normal(size=(size, size, shape[-1], shape[-1] + 2))
    assert winograd.pays(x) == (shape[-1] >= 20)
    ours, our_gradients = jax.vjp(lambda *a: convolution.convolve(*a, stride), x, kernel)
    theirs, their_gradients = jax.vjp(lambda *a: xla(*a, stride), x, kernel)
    assert_allclose(ours, theirs, atol=1e-9)
    g = rng.normal(size=theirs.shape)
    for got, expected in zip(our_gradients(g), their_gradients(g), strict=True):
        assert_allclose(got, expected, atol=1e-9)
    flat = kernel.reshape(-1, kernel.shape[-1])
    assert_allclose(convolution.patches(x, size, stride) @ flat, theirs, atol=1e-9)


def test_other_strides_are_refused():
    with pytest.raises(ValueError, match="stride"):
        convolution.convolve(np.zeros((1, 6, 6, 1)), np.zeros((3, 3, 1, 1)), 3)
