import numpy as np

from protojax.data import pipeline
from protojax.data.dataset import Split


def test_it_gathers_through_tf_data_without_the_autotuner_that_delays_closing():
    split = Split(np.arange(8, dtype="f").reshape(4, 2), np.arange(4, dtype=np.int32))
    batches = pipeline.prefetched(split, np.array([[3, 1], [2, -1]]))
    assert batches._iterator._dataset.options().autotune.enabled is False
    assert [batch.labels[batch.mask].tolist() for batch in batches] == [[3, 1], [2]]
