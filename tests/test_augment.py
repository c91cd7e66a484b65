import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from protojax import augment

KEYS = jax.random.split(jax.random.key(0), 1000)


def test_crops_stay_inside_with_the_stated_area_and_aspect():
    coordinates = jnp.stack(jnp.indices((20, 30), float), axis=-1)
    crops = jax.vmap(augment.resized_crop, (0, None))(KEYS, coordinates)
    height, width = (crops[:, 11, 11] - crops[:, 10, 10]).T
    assert 0.599 < (height * width).min() < 0.62
    assert 0.749 < (height / width).min() < (height / width).max() < 1.334
    assert_allclose(jax.vmap(augment.resized_crop, (0, None))(KEYS, 1 + 0 * coordinates), 1, 1e-5)


def test_one_view_in_five_is_gray():
    views = augment.view(KEYS[0], jnp.zeros((1000, 4, 4, 3)).at[..., 0].set(1))
    gray = views[:, 0, 0, 1] > 0
    assert abs(gray.mean() - 0.2) < 0.04
    assert_allclose(views[gray], 0.299, 1e-5)


def test_views_of_vectors_keep_their_mean():
    views = augment.view(KEYS[0], jnp.ones((100, 100)))
    assert_allclose([views.mean(), np.mean(views == 0)], [1, 0.1], atol=0.02)
