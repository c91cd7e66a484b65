"""A scikit-learn classifier that keeps learning."""

import numbers
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import column_or_1d, validate_data

from protojax import storage
from protojax.data import arrays, images, labels
from protojax.data.dataset import Label
from protojax.errors import UserError
from protojax.models.backbone import Backbone
from protojax.online import inputs
from protojax.online import settings as parameters
from protojax.online.live import Live
from protojax.reporting.workdir import model_path


class OnlineClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Learns from each sample once, and takes new classes at any time.

    Inputs are vectors or images: arrays of NumPy, JAX, PyTorch or TensorFlow, data frames, or lists
    of image files, Pillow images or arrays. Labels are strings or integers.

    Args:
        method: Any `method.name`.
        model: Any `model.name`, such as "dinov2". By default WISP has none, and other methods get
            "resnet" for colour images and "mlp" otherwise.
        image_size: Images are cropped to a square and resized to this side.
        settings: Config fields by name, as in `{"memory_size": 500, "method.learning_rate": 0.1}`.
        random_state: The seed.

    Attributes:
        classes_: The labels so far, sorted. They name the columns of `predict_proba`.
    """

    def __init__(
        self,
        method: str = "wisp",
        model: str | None = None,
        image_size: int | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.method = method
        self.model = model
        self.image_size = image_size
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Starts afresh, and learns the rows in their order, as one whole task."""
        return self._start(X, y, None).end_task()

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learns more rows, in their order. `classes` need not be declared."""
        if not self.__sklearn_is_fitted__():
            return self._start(X, y, classes)
        rows = np.concatenate(list(self._blocks(X)))
        self._live.learn(rows, self._labels(y, len(rows)), _declared(classes))
        return self

    def end_task(self) -> Self:
        """Tells a method that needs to know, such as ppe, that a task has ended."""
        self._live.end_task()
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self._scores(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        return softmax(self._scores(X), axis=1)

    def transform(self, X: Any) -> np.ndarray:
        """The features that classes are compared by."""
        return self._apply("embed", X)

    def novelty_score(self, X: Any) -> np.ndarray:
        """One number a row: the higher, the less it is like any of the classes."""
        return self._apply("novelty", X)

    def remove_class(self, label: Label) -> Self:
        """Erases a class's prototype and exemplars. It can be learned again later."""
        self._live.remove(label)
        return self

    def rename_class(self, old: Label, new: Label) -> Self:
        self._live.rename(old, new)
        return self

    def save(self, path: str | Path) -> None:
        """Writes one file. An existing one is replaced only when the new one is whole."""
        storage.save(path, self._live.stored())

    @classmethod
    def load(
        cls, path: str | Path, seed: int | None = None, checkpoint: str | Path | None = None
    ) -> Self:
        """Opens a saved model, or the folder of a command-line run.

        Args:
            path: The file or the folder.
            seed: Which of a run's seeds; by default the first.
            checkpoint: A folder with the backbone's weights, if they are no longer where they were.
        """
        model = storage.load(model_path(Path(path), seed) if Path(path).is_dir() else path)
        if checkpoint:
            model = model._replace(config=parameters.with_checkpoint(model.config, str(checkpoint)))
        self = cls(**parameters.to_parameters(model.config))
        if not model.image_shape:
            self.n_features_in_ = model.spec.input_shape[0]
        if model.column_names:
            self.feature_names_in_ = np.array(model.column_names, object)
        self._fitted = Live(model)
        return self

    @property
    def classes_(self) -> np.ndarray:
        return self._live.classes

    @property
    def image_shape_(self) -> images.Shape | None:
        """The (height, width, channels) that images are given. None for a model of vectors."""
        return self._live.model.image_shape

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _live(self) -> Live:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This OnlineClassifier is not fitted yet. Call partial_fit first.")
        return self._fitted

    def _start(self, X: Any, y: Any, classes: Any) -> Self:
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        config = parameters.to_config(
            self.method, self.model, self.image_size, self.settings or {}, seed
        )
        backbone, pictures = config.backbone(), inputs.as_images(X := inputs.plain(X))
        if pictures is None and (backbone or self.image_size):
            raise UserError("A backbone or an image_size needs images, and these are vectors.")
        shape = (
            None if pictures is None else inputs.image_shape(pictures, self.image_size, backbone)
        )

        # scikit-learn notes the columns on the estimator, which must stay as it is if this fails.
        notes = OnlineClassifier()
        rows = np.concatenate(list(notes._convert(X, shape, backbone, reset=True)))
        y, declared = self._labels(y, len(rows)), _declared(classes)
        names = getattr(notes, "feature_names_in_", None)
        live = Live.new(
            config.completed(rows.shape[1:], backbone),
            rows,
            len({*y.tolist(), *declared}),
            image_shape=shape,
            column_names=None if names is None else tuple(names),
        )
        live.learn(rows, y, declared)
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(notes, name):
                setattr(self, name, getattr(notes, name))
        self._fitted = live
        return self

    def _scores(self, X: Any) -> np.ndarray:
        return self._apply("predict", X)[:, self._live.columns]

    def _apply(self, function: str, X: Any) -> np.ndarray:
        return np.concatenate([self._live.apply(function, block) for block in self._blocks(X)])

    def _blocks(self, X: Any) -> Iterator[np.ndarray]:
        model = self._live.model
        return self._convert(
            inputs.plain(X), model.image_shape, model.config.backbone(), reset=False
        )

    def _convert(
        self, X: Any, image_shape: images.Shape | None, backbone: Backbone | None, *, reset: bool
    ) -> Iterator[np.ndarray]:
        pictures = inputs.as_images(X)
        if (pictures is None) != (image_shape is None):
            kinds = ("images", "vectors") if image_shape else ("vectors", "images")
            raise UserError("This model takes {}, and these are {}.".format(*kinds))
        if pictures is not None and image_shape:
            return inputs.image_blocks(pictures, image_shape, backbone)
        vectors = validate_data(self, X, reset=reset, ensure_all_finite=False)
        return arrays.blocks(vectors, np.arange(len(vectors)), vectors.shape[1:])

    def _labels(self, y: Any, rows: int) -> np.ndarray:
        if y is None:
            raise UserError("OnlineClassifier requires y to be passed, but the target y is None.")
        if getattr(y := inputs.plain(y), "shape", ())[1:] == (1,):
            y = column_or_1d(y, warn=True)
        return labels.checked(y, rows)


def _declared(classes: Any) -> list[Label]:
    return [] if classes is None else labels.checked(list(classes), len(classes)).tolist()
