"""Keras and TensorFlow, imported without start-up logs. Every other module imports the two from here."""

import os
import random
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_KERAS_LOCK = threading.RLock()


@contextmanager
def _capture_native_stderr() -> Iterator[None]:
    """Capture file descriptor 2, and replay its content only if the block raises.

    TensorFlow logs its start-up lines before it reads its own log level, so no option suppresses them.
    """
    with tempfile.TemporaryFile() as captured:
        original = os.dup(2)
        os.dup2(captured.fileno(), 2)
        try:
            yield
        except BaseException:
            captured.seek(0)
            os.write(original, captured.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)


for _descriptor in range(3):  # a process without a console has no standard streams
    try:
        os.fstat(_descriptor)
    except OSError:
        os.open(os.devnull, os.O_RDWR)  # takes the lowest free descriptor

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

with _capture_native_stderr():
    import keras
    import tensorflow as tf
    from tensorflow.python.eager.context import context  # private: pyproject.toml caps the version

    tf.config.list_physical_devices()  # the search for a GPU logs too


@contextmanager
def seed_scope(seed: int, dtype_policy: str | None = None) -> Iterator[None]:
    """Seed the Keras layers created in this block, and restore the caller's random state afterwards.

    One thread at a time is inside the block, since Keras' seeding and tracing use global state.

    Args:
        seed: Seed of every initializer and dropout layer.
        dtype_policy: Policy of the new layers. `None` keeps the global policy.
    """
    with _KERAS_LOCK:
        random_state, global_policy = random.getstate(), keras.config.dtype_policy()
        random.seed(seed)
        keras.config.set_dtype_policy(dtype_policy or global_policy)
        try:
            yield
        finally:
            random.setstate(random_state)
            keras.config.set_dtype_policy(global_policy)


def describe_device() -> str:
    """Return Keras' backend and the kind of its default device, such as `"tensorflow CPU"`."""
    is_cpu = "cpu" in str(keras.ops.zeros(1).device).lower()
    return f"{keras.backend.backend()} {'CPU' if is_cpu else 'GPU'}"


def clear_kernel_cache() -> None:
    """Free the compiled graphs of discarded networks, of which TensorFlow keeps a megabyte for each fit.

    Keras' `clear_session` makes the same call, but also resets the user's global configuration.
    """
    context().clear_kernel_cache()


__all__ = ["clear_kernel_cache", "describe_device", "keras", "seed_scope", "tf"]
