"""Backbones that are pretrained on one dataset and reused on another (Doc2Im, section 5)."""

import filelock
import numpy as np
import pandas as pd

from kpkit.backend import keras, seed_scope, tf
from kpkit.networks import mnist_backbone
from kpkit.storage.paths import atomic_write, get_cache_directory
from kpkit.study.cache import Job
from kpkit.study.training import fit_on_dataset


def _load_images(job: Job) -> list[np.ndarray]:
    """Return training images, training labels, test images and test labels. Pixels are in [0, 1]."""
    from sklearn.datasets import load_digits

    if job.experiment.source == "digits":  # scikit-learn's 1,797 images of 8 × 8, which need no download
        images, labels = load_digits(return_X_y=True)
        images = (
            np.pad(images.reshape(-1, 8, 8).repeat(3, 1).repeat(3, 2), [(0, 0), (2, 2), (2, 2)])[..., None]
            / 16
        )
        return [images[:1500], labels[:1500], images[1500:], labels[1500:]]
    frames = pd.concat([job.data.train, job.data.validation]), job.data.test  # all 60,000, as in the tutorial
    return [
        array
        for frame in frames
        for array in (job.data.inputs(frame) / np.float32(255), frame.label.to_numpy())
    ]


def _train_backbone(backbone: keras.Model, job: Job) -> float:
    """Train `backbone` in place. Return its test accuracy on images, or NaN for a text source."""
    if (source := job.experiment.source) not in ("mnist", "mnist_tutorial", "digits"):
        fit_on_dataset(model := job.create_model(backbone=backbone), job.data)
        backbone.set_weights(model.network_.get_layer(backbone.name).get_weights())
        return np.nan
    if (shape := backbone.input_shape[1:]) != (28, 28, 1):
        raise ValueError(
            f"source={source!r} requires images of (28, 28, 1), got {shape}: set rows=28 and k=14"
        )
    images, labels, test_images, test_labels = _load_images(job)
    is_tutorial = source == "mnist_tutorial"  # 20,000 steps of SGD instead of one epoch of Adam
    with seed_scope(job.experiment.seed):
        network = keras.Sequential([backbone, keras.layers.Flatten(), keras.layers.Dense(10)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.compile(keras.optimizers.SGD(1e-3) if is_tutorial else "adam", loss, jit_compile=False)
    rows = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(len(labels), seed=job.experiment.seed)
    steps = 20_000 if is_tutorial else len(labels) // 100
    network.fit(rows.repeat().batch(100), steps_per_epoch=steps, shuffle=False, verbose=0)
    logits = np.concatenate([network(batch) for batch in np.array_split(test_images, 20)])  # without tracing
    return np.mean(logits.argmax(axis=1) == test_labels)


def load_backbone(job: Job) -> tuple[keras.Model, float]:
    """Return a backbone trained on an experiment's `source`, from the cache if any run has trained it before.

    Args:
        job: The `pretraining` of a job. Its model is a Doc2Im estimator with the paper's layout.

    Returns:
        The model's own Keras backbone or else `mnist_backbone`, and its test accuracy on an image source.
    """
    model = job.create_estimator()
    if (backbone := model.backbone) == "mnist_cnn" and model.layout == "band" and model.rows:
        with seed_scope(job.experiment.seed):
            backbone = mnist_backbone((model.rows, 2 * model.k, len(model.channels)), model.dropout)
    if isinstance(backbone, str):
        raise ValueError("source requires a Keras model as the backbone, or doc2im_paper with rows given")
    if job.experiment.source == "untrained":
        return backbone, np.nan
    path = get_cache_directory("backbones") / f"{job.key}.npz"
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with atomic_write(path) as temporary_path:
                np.savez(temporary_path, _train_backbone(backbone, job), *backbone.get_weights())
    with np.load(path) as arrays:
        accuracy, *weights = arrays.values()
    backbone.set_weights(weights)
    return backbone, float(accuracy)
