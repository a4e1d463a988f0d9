"""Runs each experiment at most once: in this process, in local worker processes or on a Dask cluster."""

import functools
import gc
import json
import math
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Future,
    ThreadPoolExecutor,
    wait,
)
from typing import Any

import cloudpickle
import filelock
import loky
import pandas as pd

from kpkit.preprocessing.embedding import TruncationWarning
from kpkit.storage.paths import DataUnavailable
from kpkit.study.cache import Job, compute_key, create_job, get_result_path, read_result, write_result
from kpkit.study.experiment import Experiment, format_object, get_setting_names
from kpkit.study.messages import MODE_VARIABLE, format_error, is_dry_run, say
from kpkit.study.resources import RESOURCE_KINDS, load_dataset
from kpkit.study.training import train_and_score

# TensorFlow would otherwise reserve all GPU memory for the first process, including the notebook's.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
_TRAINING_LOCK = threading.Lock()  # Keras' seed is global, and a Dask worker may have several threads
_THREAD_VARIABLES = ("TF_NUM_INTRAOP", "TF_NUM_INTEROP", "OMP_NUM", "OPENBLAS_NUM", "MKL_NUM")

Results = Iterator[tuple[Job, dict[str, Any]]]


def _run_job(job: Job) -> dict[str, Any]:
    """Return a job's result from the cache, after training it if necessary.

    Another process that needs the same run waits. The system releases the lock of a killed process.
    """
    with _TRAINING_LOCK, filelock.FileLock(get_result_path(job.key).with_suffix(".lock")):
        if (result := read_result(job.key)) is None:
            if compute_key(job) != job.key:
                raise ValueError("the code, resources or estimator have changed since the study started")
            settings, extra_metrics = {}, {}
            if job.pretraining:
                from kpkit.study.transfer import load_backbone

                settings["backbone"], extra_metrics["source_accuracy"] = load_backbone(job.pretraining)
            result = train_and_score(job.create_model(**settings), job.data)
            result["metrics"] |= extra_metrics
            if "epochs_run" in result["metrics"]:
                from kpkit.backend import describe_device

                result["device"] = describe_device()
            write_result(job.key, result)
    return result


def _try_job(job: Job | bytes) -> dict[str, Any]:
    try:
        with warnings.catch_warnings():  # fixed-size images truncate by design, and the tables say how often
            warnings.simplefilter("ignore", TruncationWarning)
            return _run_job(cloudpickle.loads(job) if isinstance(job, bytes) else job)
    except Exception as error:
        return {"error": format_error(error)}
    finally:
        if "keras" in sys.modules:  # memory would grow with every network
            sys.modules["keras"].utils.clear_session(free_memory=False)
            gc.collect()


def _run_parallel(
    jobs: list[Job], submit: Callable[..., Future], count_workers: Callable[[], int], crash: type[Exception]
) -> Results:
    """Keep every worker busy. Jobs that were running when a worker died are retried one at a time."""
    queue, crashed, running = list(jobs), [], dict[Future, Job]()
    while queue or running:
        while queue and len(running) < max(count_workers(), 1):
            job = queue.pop(0)
            running[submit(_try_job, cloudpickle.dumps(job))] = job
        for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
            if isinstance(future.exception(), crash):
                crashed.append(running.pop(future))
            else:
                yield running.pop(future), future.result()
    for job in crashed:
        try:
            yield job, submit(_try_job, cloudpickle.dumps(job)).result()
        except crash:
            yield job, {"error": "the worker process died, possibly from lack of memory"}


def _run_on_cluster(jobs: list[Job], scheduler: str) -> Results:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ImportError("scheduler requires Dask: pip install 'kpkit[cluster]'") from None

    def submit(*call: Any) -> Future:
        """Wait in a thread: a future of `Client.get_executor` never completes if its result is lost."""
        return pool.submit(client.submit(*call, pure=False).result)

    # The client closes first, which ends the threads that are still waiting.
    with ThreadPoolExecutor(len(jobs)) as pool, Client(scheduler, timeout=10, set_as_default=False) as client:
        client.wait_for_workers(1, timeout=60)
        get_threads = client.nthreads
        try:
            for job, result in _run_parallel(jobs, submit, lambda: sum(get_threads().values()), KilledWorker):
                if "error" not in result:  # the worker has its own cache
                    write_result(job.key, result)
                yield job, result
        except CancelledError:
            raise OSError(f"lost the connection to scheduler={scheduler}; finished runs are cached") from None


def _run_jobs(jobs: list[Job], worker_count: int, scheduler: str | None) -> Results:
    """Yield each job with its result, or with `{"error": message}`, in order of completion."""
    # loky replaces a worker whose memory has grown, and Dask is sent datasets on purpose.
    warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while some jobs|Sending large graph")
    if scheduler and jobs:
        yield from _run_on_cluster(jobs, scheduler)
    elif (count := min(worker_count, len(jobs))) > 1:
        limits = {f"{name}_THREADS": str(max(loky.cpu_count() // count, 1)) for name in _THREAD_VARIABLES}
        get_pool = functools.partial(loky.get_reusable_executor, count, env=limits)  # replaces a broken pool
        try:
            yield from _run_parallel(jobs, lambda *a: get_pool().submit(*a), lambda: count, BrokenExecutor)
        finally:
            get_pool().shutdown(kill_workers=True)
    else:
        yield from ((job, _try_job(job)) for job in jobs)


def _get_metrics(job: Job, result: dict[str, Any]) -> dict[str, float]:
    """Return a result's metrics, with the dataset's own metric as `test_score` and `validation_score`."""
    metrics, validation = result.get("metrics", {}), result.get("validation", {})
    return {
        "test_score": metrics.get(job.data.metric, math.nan),
        "validation_score": validation.get(job.data.metric, math.nan),
        **metrics,
        **({"validation_accuracy": validation["accuracy"]} if "accuracy" in validation else {}),
    }


def run_experiment(experiment: Experiment) -> dict[str, float]:
    """Return the metrics of one experiment, training only if they are not cached.

    Args:
        experiment: The run.

    Example:
        >>> round(run_experiment(Experiment(dataset="sample", model="majority"))["test_score"], 3)
        0.167
    """
    job = create_job(experiment, load_dataset)
    return _get_metrics(job, _run_job(job))


def _train_jobs(jobs: Iterable[Job], worker_count: int, scheduler: str | None) -> dict[str, dict[str, Any]]:
    """Return each job's result by key. Expensive jobs start first, and the remaining time is displayed."""
    from tqdm import tqdm

    def estimate_cost(job: Job) -> int:
        is_network = "epochs" in get_setting_names(job.experiment.model)
        return (len(job.data.train) + 1000) * (20 if is_network else 1)

    jobs = sorted(jobs, key=estimate_cost, reverse=True)
    is_streamed, start, results = bool(os.environ.get(MODE_VARIABLE)), time.monotonic(), {}
    total_cost, finished_cost = sum(map(estimate_cost, jobs)), 0
    layout = "{percentage:3.0f}%|{bar}| {remaining} left"
    with tqdm(total=total_cost, disable=is_streamed or not jobs, leave=False, bar_format=layout) as bar:
        for job, result in _run_jobs(jobs, worker_count, scheduler):
            results[job.key], finished_cost = result, finished_cost + estimate_cost(job)
            bar.update(finished_cost - bar.n)
            remaining = tqdm.format_interval((time.monotonic() - start) * (total_cost / finished_cost - 1))
            if "error" in result:
                say(f"[{len(results)}/{len(jobs)}] FAILED {job.experiment}: {result['error']}")
            elif is_streamed:
                score = "{test_score:.3f} in {fit_seconds:.0f} s".format(**_get_metrics(job, result))
                line = f"{job.experiment}: {job.data.metric} {score}; {remaining} left"
                say(f"[{len(results)}/{len(jobs)}] {line}", keep=False)
    return results


def run_experiments(
    experiments: Iterable[Experiment], jobs: int = 1, scheduler: str | None = None
) -> pd.DataFrame:
    """Run the experiments that are not cached. All inputs are loaded before the first one trains.

    Args:
        experiments: The runs. One that fails does not stop the others.
        jobs: Number of local worker processes.
        scheduler: Address of a Dask scheduler to train on instead.

    Returns:
        A row for each experiment: its fields, `key`, `status` ("done" or "failed"), `error` and metrics.
        `attrs` contains the number of runs `trained`, the inputs' `checksums` and the code's `sources`.

    Example:
        >>> runs = run_experiments([Experiment(dataset="sample_pairs", model="majority")])
        >>> runs[["metric", "status"]].to_numpy().tolist()
        [['mrr', 'done']]
    """
    if not (experiments := list(experiments)):
        raise ValueError("experiments is empty: give at least one dataset, model and seed")
    job_list, datasets = [], dict[str, Any]()

    def load_once(source: Any, seed: int) -> Any:
        return datasets.get(key := f"{source} {seed}") or datasets.setdefault(key, load_dataset(source, seed))

    for experiment in experiments:
        try:
            job_list.append(create_job(experiment, load_once))
        except DataUnavailable:
            if not is_dry_run():
                raise
            say(f"  {'missing':17} {experiment}")
    results = {job.key: result for job in job_list if (result := read_result(job.key))}
    pending = {job.key: job for job in job_list if job.key not in results}
    if os.environ.get(MODE_VARIABLE):
        say(f"{len(results) + len(pending)} runs: {len(results)} cached, {len(pending)} to train", keep=False)
    if is_dry_run():
        for key, job in {job.key: job for job in job_list}.items():
            say(f"  {'to train' if key in pending else 'cached':8} {key[:8]} {job.experiment}")
    else:
        results |= _train_jobs(pending.values(), jobs, scheduler)

    runs = pd.DataFrame([_create_row(job, results.get(job.key, {})) for job in job_list])
    runs.attrs = {"trained": len(pending), "checksums": {}, "sources": {}}
    for job in filter(None, [*job_list, *(job.pretraining for job in job_list)]):
        resources = {"dataset": (job.data.name, job.data.checksum), **job.resources}
        runs.attrs["checksums"] |= {f"{kind} {name}": value for kind, (name, value) in resources.items()}
        runs.attrs["sources"] |= job.sources
    return runs.astype({"rows_per_class": "Int64"}) if job_list else runs


def _create_row(job: Job, result: dict[str, Any]) -> dict[str, Any]:
    experiment, source = job.experiment, job.experiment.source
    return {
        **dict(experiment),
        "dataset": job.data.name,
        "source": job.pretraining.data.name if job.pretraining and isinstance(source, dict) else source,
        "variant": experiment.variant or experiment.model,
        "settings": json.dumps(dict(sorted(experiment.settings.items())), default=format_object),
        **{kind: job.resources.get(kind, [""])[0] for kind in RESOURCE_KINDS},
        "key": job.key,
        "status": "failed" if "error" in result else "done" if result else "pending",
        "error": result.get("error", ""),
        "device": result.get("device", ""),
        "task": job.data.task,
        "metric": job.data.metric,
        **_get_metrics(job, result),
    }


def predictions(key: str) -> pd.DataFrame:
    """Return a finished run's prediction for each test row, in the order of `Dataset.test`.

    Args:
        key: The run's `key` in `runs.csv`.

    Returns:
        A table that `kpkit.study.scoring.compute_metrics` accepts.

    Example:
        >>> key = run_experiments([Experiment(dataset="sample", model="majority")]).key[0]
        >>> predictions(key).columns.tolist()
        ['label', 'prediction', 'typo_prediction', 'confidence']
    """
    if (result := read_result(key)) is None:
        raise ValueError(f"run {key} is not in the cache: it failed or has not been run")
    return pd.DataFrame(result["predictions"])
