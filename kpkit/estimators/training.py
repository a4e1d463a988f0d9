"""`Model.fit` as the estimators call it: optimizers, validation, early stopping and one progress bar."""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from kpkit.backend import clear_kernel_cache, keras, seed_scope, tf
from kpkit.estimators.samples import LabeledSamples
from kpkit.estimators.stored_network import StoredNetwork
from kpkit.fused.batching import append_concepts, to_table_batch
from kpkit.fused.inference import BatchPredictor
from kpkit.fused.optimizers import FusedAdadelta, FusedAdagrad, FusedAdam
from kpkit.inference.export import assign_weights, export_graph, get_named_weights, load_or_export_graph
from kpkit.preprocessing.base import EncodedTexts, create_dataset


def can_fuse() -> bool:
    """Return whether the fused layers apply: TensorFlow, no GPU, and the float32 policy."""
    is_float32 = keras.config.dtype_policy().name == "float32"
    return keras.backend.backend() == "tensorflow" and is_float32 and not tf.config.get_visible_devices("GPU")


def create_optimizer(name: str, learning_rate: float, decay_steps: int = 0, **options: Any) -> Any:
    """Create `"adam"`, `"adagrad"` or `"adadelta"`.

    With `decay_steps`, the rate rises over a tenth of the steps, and then falls to 0 along a cosine.
    """
    rate: Any = learning_rate
    if decay_steps:
        warmup_steps = decay_steps // 10
        rate = keras.optimizers.schedules.CosineDecay(
            rate / 10, decay_steps - warmup_steps, warmup_target=rate, warmup_steps=warmup_steps + 1
        )
    # Equation 6 of KPCNN sums from zero, which makes the first steps so large that the tanh layers can
    # saturate permanently. Keras' own initial value, 0.1, learns far too slowly.
    fused_class, defaults = {
        "adam": (FusedAdam, {}),
        "adagrad": (FusedAdagrad, {"initial_accumulator_value": 1e-4}),
        "adadelta": (FusedAdadelta, {"rho": 0.95, "epsilon": 1e-6}),  # Kim's values
    }[name]
    return (fused_class if can_fuse() else fused_class.__bases__[0])(rate, **defaults, **options)


def create_network_dataset(
    network: keras.Model, encoded: EncodedTexts, targets: list[np.ndarray], batch_size: int, seed: int | None
) -> Any:
    """Return batches of exactly the inputs of `network`, shuffled unless `seed` is `None`."""
    rng = None if seed is None else np.random.default_rng(seed)
    if "table" in network.input:
        return create_dataset(
            append_concepts(encoded).select_features(network.input), to_table_batch, targets, batch_size, rng
        )
    round_lengths = keras.backend.backend() != "tensorflow"  # JAX compiles each shape
    return create_dataset(
        encoded.select_features(network.input),
        lambda rows: rows.to_batch(round_lengths),
        targets,
        batch_size,
        rng,
    )


@contextmanager
def _suppress_retracing_warning() -> Iterator[None]:
    """TensorFlow counts the single trace of each of several networks as retracing."""

    def is_other_message(record: logging.LogRecord) -> bool:
        return "retracing" not in record.getMessage()

    tf.get_logger().addFilter(is_other_message)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(is_other_message)


@_suppress_retracing_warning()
def predict_with_keras(network: keras.Model, encoded: EncodedTexts) -> np.ndarray:
    """Return the outputs of a network that has no ONNX graph."""
    dataset = create_network_dataset(network, encoded, [], 64, None)
    return np.asarray(network.predict(dataset, verbose=0), np.float32)


class ProgressBarCallback(keras.callbacks.Callback):
    """One progress bar for all epochs, with the last epoch's metrics."""

    def on_train_begin(self, logs: Any = None) -> None:
        self.bar = tqdm(total=self.params["epochs"] * self.params["steps"], desc="training", unit=" batches")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.bar.update()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.bar.set_postfix({"epoch": epoch + 1, **logs})

    def on_train_end(self, logs: Any = None) -> None:
        self.bar.total = self.bar.n  # an early stop completes the bar
        self.bar.close()


def export_network(model: Any, network: keras.Model, example: EncodedTexts) -> bytes | None:
    """Return the ONNX graph. There is none outside TensorFlow, or if a user's layers do not export."""
    if keras.backend.backend() != "tensorflow":
        return None
    if not any(isinstance(value, StoredNetwork) for value in model.network_config_.values()):
        architecture, is_fused = [type(model), model.task_.output_count, model.network_config_], can_fuse()
        return load_or_export_graph(architecture, lambda: network if is_fused else model._build_network(True))
    try:
        graph = export_graph(network)
        actual = BatchPredictor(graph, get_named_weights(network))(example)
    except Exception:  # tf2onnx and ONNX Runtime raise many types
        return None
    return graph if np.allclose(actual, predict_with_keras(network, example), atol=1e-4) else None


def _compile_network(model: Any, network: keras.Model, step_count: int) -> None:
    name, learning_rate, has_decay = model._get_optimizer_config()
    optimizer = create_optimizer(name, learning_rate, step_count * has_decay)
    if transformer := model.network_config_.get("transformer"):
        rate = model.encoder_learning_rate or (1e-4 if transformer["shapes"]["word_table"][1] < 768 else 2e-5)
        by_path = {"(.*/)?transformer/.*": create_optimizer("adam", rate, step_count, global_clipnorm=1.0)}
        optimizer = keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(optimizer, by_path))
    loss = getattr(keras.losses, model.task_.loss)(
        **({} if model.task_.name == "regression" else {"from_logits": True})
    )
    network.compile(optimizer, loss, jit_compile=keras.backend.backend() == "jax")


def train_estimator(
    model: Any, training: LabeledSamples, validation: LabeledSamples, callbacks: list[Any]
) -> tuple[EncodedTexts, np.ndarray]:
    """Fit the preprocessor and network of a `NetworkEstimator`, and set its weights, graph and history.

    Returns:
        The encoded training and validation samples, and the network's logits for the latter.
    """
    if not model.is_warm_:
        model._adapt(training.inputs)
    encoded = model.preprocessor_.encode(training.inputs + validation.inputs, True, model.verbose)
    task, epochs = model.task_, model.epochs or model._get_epoch_count(len(training))
    chunks = [encoded[start : start + 5000] for start in range(len(training), len(encoded.lengths), 5000)]

    def predict_validation() -> np.ndarray:
        model.weights_ = get_named_weights(network)
        predict = (
            BatchPredictor(model.graph_, model.weights_)
            if model.graph_
            else partial(predict_with_keras, network)
        )
        return np.concatenate([np.empty((0, task.output_count)), *map(predict, chunks)])

    def log_validation_metrics(epoch: int, logs: dict[str, float]) -> None:
        logits, weights = predict_validation(), validation.weights if validation.weights.any() else None
        logs["val_loss"] = float(np.average(task.compute_losses(logits, validation.targets), weights=weights))
        labels, predictions = (
            task.decode_targets(validation.targets),
            task.decode_scores(task.activate(logits)),
        )
        logs[f"val_{task.metric}"] = task.compute_metrics(labels, predictions, weights)[task.metric]

    own_callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=log_validation_metrics)] if chunks else []
    if chunks and model.patience:
        monitor, mode = ("val_loss", "min") if model._MONITOR_LOSS else (f"val_{task.metric}", "max")
        options = {"mode": mode, "patience": model.patience, "restore_best_weights": True}
        own_callbacks.append(keras.callbacks.EarlyStopping(monitor, **options))
    if model.verbose and sys.stderr:
        own_callbacks.append(ProgressBarCallback())

    with seed_scope(model.seed_):
        network = assign_weights(model._build_network(can_fuse()), model.weights_)
        trainable_part, features = model._select_trainable_part(network, encoded[: len(training)])
        model.graph_ = export_network(model, network, encoded[:4])
        _compile_network(model, trainable_part, epochs * math.ceil(len(training) / model.batch_size))
        targets = [training.targets, training.weights]
        dataset = create_network_dataset(trainable_part, features, targets, model.batch_size, model.seed_)
        clear_kernel_cache()
        with _suppress_retracing_warning():
            history = trainable_part.fit(
                dataset, epochs=epochs, callbacks=own_callbacks + callbacks, shuffle=False, verbose=0
            ).history
        if not np.isfinite(history["loss"]).all():
            raise ValueError("training diverged (the loss is not finite); lower the learning_rate")
        model.history_dict_ = {name: list(map(float, values)) for name, values in history.items()}
        return encoded, predict_validation()
