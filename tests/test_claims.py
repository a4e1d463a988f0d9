"""The intervals of a study and the verdicts of the report notebook, on invented runs."""

import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from study_fixtures import run_lesson

from kpkit.study.cache import get_result_path, write_result
from kpkit.study.intervals import estimate_score
from kpkit.study.outputs import OutputDirectory

pytestmark = pytest.mark.usefixtures("study_directory")
ROW_COUNT = 1000


def create_run(dataset, predictions, settings=None, **fields):
    """Return a row of runs.csv, and cache its predictions."""
    write_result(key := f"k{uuid.uuid4().hex}", {"predictions": predictions})
    row = {"dataset": dataset, "model": "kpcnn_paper", "settings": json.dumps(settings or {}), "key": key}
    row |= {"status": "done", "variant": "any label", "task": "multiclass", "metric": "accuracy", "seed": 0}
    row |= dict.fromkeys(["rows_per_class", "knowledge", "source"])
    return row | {"vectors": "minilm", "relatedness": False, "validation_score": 0} | fields


def create_runs(dataset, percent, settings=None, seed_count=3, typo_percent=0, **fields):
    """Return a run for each seed, of which the first `percent` of the test rows are right."""
    predictions = {"label": [1] * ROW_COUNT}
    for column, value in ("prediction", percent), ("typo_prediction", typo_percent):
        predictions[column] = [int(index < value * ROW_COUNT / 100) for index in range(ROW_COUNT)]
    return [create_run(dataset, predictions, settings, seed=seed, **fields) for seed in range(seed_count)]


def write_report(name, runs, **entry):
    """Run the report notebook on the runs of one notebook, and return the report."""
    entry = {"error": None, "trial": False, "caveats": ["A declared limit."], "sources": {}} | entry
    OutputDirectory("r").write_text("manifest.json", json.dumps({name: entry}))
    OutputDirectory(f"r/{name}").write_csv("runs", pd.DataFrame(runs))
    run_lesson("13", out="r")
    return Path("r/README.md").read_text()


def get_row(report, claim):
    """Return the measured value and the verdict of the claim that starts with `claim`."""
    (line,) = (line for line in report.splitlines() if line.startswith(f"| {claim}"))
    return tuple(line.strip("| ").split(" | ")[2:])


def test_interval_of_identical_seeds_is_the_t_interval_over_rows():
    runs, baseline = (pd.DataFrame(create_runs("a", percent)) for percent in (60, 55))
    expected = stats.ttest_1samp([1] * 50 + [0] * 950, 0).confidence_interval()
    assert estimate_score(runs, baseline) == pytest.approx((0.05, *expected))


def test_interval_covers_the_true_score_when_both_seeds_and_rows_vary():
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(200):
        difficulty, runs = rng.random(200), []
        for seed, skill in enumerate(rng.normal(0.7, 0.03, 3)):
            predictions = {"label": [1] * 200, "prediction": (difficulty < skill).astype(int).tolist()}
            runs.append(create_run("a", predictions, seed=seed))
        _, low, high = estimate_score(pd.DataFrame(runs))
        is_covered.append(low < 0.7 < high)
    assert 0.9 <= np.mean(is_covered) < 0.995


def create_ablation(gain, **options):
    runs = create_runs("a", 50, {"concepts": False, "characters": False}, typo_percent=30, **options)
    for knowledge, percent in ("wordnet", 50 + gain), ("probase", 54):
        settings = {"concepts": True, "characters": False}
        runs += create_runs("a", percent, settings, typo_percent=40, knowledge=knowledge, **options)
    for concepts in (False, True):
        settings = {"concepts": concepts, "characters": True}
        runs += create_runs("a", 50, settings, typo_percent=35, knowledge="wordnet", **options)
    return runs


@pytest.mark.parametrize(
    ("gain", "seed_count", "expected"),
    [
        (5, 3, "reproduced"),
        (0.1, 3, "inconclusive"),
        (-5, 3, "not reproduced"),
        (20, 2, "inconclusive: fewer than three seeds"),
    ],
)
def test_verdict_requires_an_interval_from_three_seeds(gain, seed_count, expected):
    report = write_report("06_do_concepts_help", create_ablation(gain, seed_count=seed_count))
    assert get_row(report, "Concepts from wordnet")[1] == expected
    assert "- A declared limit." in report


def test_concepts_are_compared_with_words_and_typos_in_both_networks():
    report = write_report("06_do_concepts_help", create_ablation(10))
    assert get_row(report, "Concepts from probase") == ("+4.0 (+2.8 to +5.2): a +4.0", "reproduced")
    claim = "Characters help with unknown words (here: typos), added to words"
    assert get_row(report, f"{claim} |")[1] == "reproduced"
    assert get_row(report, f"{claim} and concepts")[1] == "not reproduced"


@pytest.mark.parametrize(
    ("entry", "reason"), [({"trial": True}, "it is a trial"), ({"error": "failed"}, "it has no complete")]
)
def test_trial_or_failed_notebook_gives_no_verdict(entry, reason):
    report = write_report("06_do_concepts_help", create_ablation(20), **entry)
    assert "Concepts from" not in report
    assert f"06_do_concepts_help are omitted: {reason}" in report


def test_verdicts_survive_an_empty_cache_until_their_notebook_runs_again():
    runs = create_ablation(20)
    expected = write_report("06_do_concepts_help", runs)
    get_result_path(runs[0]["key"]).unlink()
    assert "Concepts from" in expected and write_report("06_do_concepts_help", runs) == expected
    OutputDirectory("r/06_do_concepts_help").archive_files()
    assert "its runs are not in the cache" in write_report("06_do_concepts_help", runs)


def test_accuracy_is_compared_with_the_paper_and_the_baseline_that_validates_best():
    runs = create_runs("trec", 93) + create_runs("mr", 70)
    for name, percent in ("trec", 92), ("mr", 69):
        runs += create_runs(name, percent, model="kim_cnn", validation_score=0.9)
        runs += create_runs(name, 99, model="bow_svm", validation_score=0.5)
    report = write_report("04_kpcnn_accuracy", runs, sources={"kpkit.text": "outdated"})
    assert get_row(report, "KPCNN's accuracy on trec") == ("accuracy 0.930 (0.914 to 0.946)", "reproduced")
    assert get_row(report, "KPCNN's accuracy on mr")[1] == "not reproduced"
    assert get_row(report, "KPCNN beats its best")[1] == "not reproduced: the gain is smaller"
    assert get_row(report, "A CNN beats")[0].endswith("trec -7.0, mr -30.0")
    assert "The code has changed since 04_kpcnn_accuracy" in report


def test_word2vec_is_compared_with_glove_on_shared_words():
    scores = {"word2vec-sample": 40, "word2vec-sample, shared words": 60, "glove, shared words": 50}
    runs = [
        run for name, x in scores.items() for run in create_runs("a", x, {"characters": True}, vectors=name)
    ]
    assert get_row(write_report("05_kpcnn_vectors", runs), "word2vec beats GloVe")[1] == "reproduced"


def test_each_transfer_method_is_compared_with_its_own_control():
    runs = []
    for k, source, frozen, percent in [
        *[
            (14, "mnist", True, 60),
            (14, "untrained", True, 65),
            (14, "mnist", False, 70),
            (14, None, False, 62),
        ],
        *[(25, "twitter_ppdb", False, 75), (25, None, False, 75)],
    ]:
        runs += create_runs("sick", percent, {"frozen": frozen, "k": k}, model="doc2im_paper", source=source)
    report = write_report("09_doc2im_transfer", runs)
    assert get_row(report, "Frozen features from mnist")[0].endswith("sick -5.0")
    assert get_row(report, "Fine-tuning from mnist")[0].endswith("sick +8.0")
    assert get_row(report, "Fine-tuning from twitter_ppdb")[1] == "inconclusive"
    assert get_row(report, "MNIST is a better")[1] == "not reproduced"


@pytest.mark.parametrize(("noise", "expected"), [(0.4, "reproduced"), (0.9, "not reproduced")])
def test_a_lower_error_than_the_cited_one_is_a_gain(noise, expected):
    rng, runs = np.random.default_rng(0), []
    fields = {"model": "doc2im_paper", "task": "regression", "metric": "pearson", "relatedness": True}
    labels = rng.uniform(1, 5, ROW_COUNT)
    for seed in range(3):
        predictions = {"label": labels.tolist(), "prediction": rng.normal(labels, noise).tolist()}
        runs.append(create_run("sick", predictions, seed=seed, **fields))
    assert get_row(write_report("08_doc2im_results", runs), "Doc2Im beats DTRNN")[1] == expected
