"""Test scores of the defaults. Runs share the study's cache, so an interrupted part resumes."""

import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import kpkit
from benchmarks.machine import Table, find_mirrored_file
from kpkit.study import grid, run_experiments
from kpkit.study.cache import sample_per_class
from kpkit.study.experiment import create_estimator
from kpkit.study.statistics import summarize
from kpkit.study.tables import add_model_titles, cells

MODELS = ["majority", "tfidf_svm", "minilm_lr", "kpcnn_fast", "kpcnn"]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
JOB_COUNT = min(os.cpu_count() or 1, 4)


def _list_text_datasets() -> list[Any]:
    train, test = (str(find_mirrored_file(f"user_files/banking77/{name}.csv")) for name in ("train", "test"))
    banking77 = {"path": train, "test_path": test, "text": "text", "label": "category", "name": "banking77"}
    return ["trec", "mr", "twitter", "ag_news_46k", "queries", banking77]


def _tabulate_scores(runs: pd.DataFrame, title: str, *notes: str) -> Table:
    table = cells(add_model_titles(summarize(runs, ["dataset", "variant"])), "variant", "dataset")
    seeds = ", ".join(map(str, runs.seed.unique()))
    resources = "Vectors are minilm and concepts WordNet's, for the models that use them."
    return table, title, [f"Seeds: {seeds} (mean and 95% t interval). {resources}", *notes]


def measure_accuracy(seed_count: int, output_directory: Path) -> Iterator[Table]:
    models = [name for name in MODELS if name != "minilm_lr"]
    runs = run_experiments(grid(_list_text_datasets(), models, range(seed_count)), JOB_COUNT)
    notes = [
        "ag_news_46k is a partial copy of AG News' titles.",
        "MiniLM's embedding with logistic regression, which has no seed, is in compare.md.",
    ]
    yield _tabulate_scores(runs, "Test accuracy (%)", *notes)


def measure_few_shot_accuracy(seed_count: int, output_directory: Path) -> Iterator[Table]:
    """Call `fit` on ten rows a class. A study's `rows_per_class` would add as many validation rows."""
    warnings.simplefilter("ignore")
    rows = []
    for data in map(kpkit.load_dataset, _list_text_datasets()):
        for seed in range(seed_count):
            train = sample_per_class(data.train, 10, seed)
            for name in ("majority", "tfidf_svm", "minilm_lr", "kpcnn"):
                model = create_estimator(name, seed).fit(train.text, train.label)
                score = model.score(data.test.text, data.test.label)
                rows.append({"dataset": data.name, "variant": name, "seed": seed, "test_score": score})
    yield _tabulate_scores(
        pd.DataFrame(rows).assign(status="done"), "Test accuracy (%) from ten rows a class"
    )


def _write_intents(folds: range, path: Path) -> str:
    files = (find_mirrored_file(f"nlupp/banking/fold{fold}.json") for fold in folds)
    records = [record for file in files for record in json.loads(file.read_bytes())]
    rows = [{"text": record["text"], "label": record.get("intents", [])} for record in records]
    pd.DataFrame(rows).to_json(path, orient="records", lines=True)
    return str(path)


def measure_other_tasks(seed_count: int, output_directory: Path) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as directory:
        dataset = {
            "path": _write_intents(range(2, 20), Path(directory, "train.jsonl")),
            "test_path": _write_intents(range(2), Path(directory, "test.jsonl")),
            "name": "NLU++ banking",
            "task": "multilabel",
        }
        runs = run_experiments(grid([dataset], MODELS, range(seed_count)), JOB_COUNT)
    yield _tabulate_scores(runs, "Multi-label: test micro-F1 (%)", "Folds 0 and 1 are the test set.")

    variants = {name: {"model": name} for name in ("majority", "idf_overlap")}
    variants["Doc2ImRegressor()"] = {"model": "doc2im"}
    runs = run_experiments(grid(["sick"], variants, range(seed_count), relatedness=True), JOB_COUNT)
    yield _tabulate_scores(runs, "Regression: Pearson's r × 100 with the relatedness of test pairs")


def measure_fine_tuning(seed_count: int, output_directory: Path) -> Iterator[Table]:
    experiments = []
    for dataset, model, encoder in [
        ("trec", "kpcnn", kpkit.vectors.minilm.REPOSITORY),
        *((dataset, "doc2im", RERANKER) for dataset in ("sick", "wikiqa", "trecqa")),
    ]:
        variants = {
            "majority": {"model": "majority"},
            "fine-tuned encoder alone": {"model": "encoder_only", "encoder": encoder},
            "fine_tune=True": {"model": model, "encoder": encoder, "fine_tune": True},
        }
        experiments += grid([dataset], variants, range(seed_count), answerable=dataset == "wikiqa")
    note = f"TREC: KPCNN with MiniLM. Pairs: Doc2Im with {RERANKER}. The QA sets are scored by MRR × 100."
    yield _tabulate_scores(run_experiments(experiments, JOB_COUNT), "Fine-tuning: test accuracy (%)", note)
