"""kpkit against the same networks written plainly, and against its peers. The contenders take turns."""

from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from scipy.stats import gmean
from tqdm import tqdm

from benchmarks.contenders import CONTENDERS, PREDICTION_ROW_COUNT, time_fit, time_prediction
from benchmarks.machine import Table, create_process
from benchmarks.plain_inputs import EPOCH_COUNT
from kpkit import plots

TEXT_DATASETS, PAIR_DATASETS = ["trec", "mr", "twitter", "ag_news_46k", "banking77"], ["wikiqa", "sick"]
FIT, TRAINING, PREDICTION, LATENCY = (
    "whole fit (s)",
    "steady training (rows/s)",
    "prediction (rows/s)",
    "one text (ms)",
)
COMPARISONS = {  # a contender's baselines
    "kpkit paper": ["plain Keras", "plain PyTorch"],
    "kpkit fast": ["TF-IDF + SVM"],
    "kpkit default": ["sentence-transformers + LR"],
    "kpkit Doc2Im": ["plain Doc2Im"],
}


def _run_trials(round_count: int) -> pd.DataFrame:
    rows = []
    for dataset in tqdm(TEXT_DATASETS + PAIR_DATASETS, desc="datasets"):
        names = [name for name in CONTENDERS if ("Doc2Im" in name) == (dataset in PAIR_DATASETS)]
        with ExitStack() as stack:  # a process for each contender, so that no thread pool meets another
            processes = {name: stack.enter_context(create_process()) for name in names}
            for function in [time_fit, *[time_prediction] * round_count]:
                for name in names:
                    figures = processes[name].submit(function, name, dataset).result()
                    rows.append({"dataset": dataset, "contender": name, **figures})
                    tqdm.write(str(rows[-1]))
    return pd.DataFrame(rows).groupby(["dataset", "contender"], sort=False).median()


def _plot_accuracy_and_throughput(medians: pd.DataFrame, path: Path) -> None:
    means = (
        medians.loc[TEXT_DATASETS].groupby("contender").agg({PREDICTION: gmean, "test accuracy (%)": "mean"})
    )
    means = means.drop(["majority class", "kpkit paper", *COMPARISONS["kpkit paper"]])
    with plots.create_figure(8, 4.5) as figure:
        axes = figure.subplots()
        for name, (throughput, accuracy) in means.iterrows():
            axes.scatter(throughput, accuracy, color=plots.COLORS[not name.startswith("kpkit")])
            axes.annotate(name, (throughput, accuracy), (0, 6), textcoords="offset points", ha="center")
        axes.set(xscale="log", xlabel="Texts predicted a second", ylabel="Test accuracy (%)")
        axes.set_title("Means over five datasets, on two cores")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.margins(0.2, 0.15)
    path.write_bytes(plots.render_png(figure))


def compare_contenders(round_count: int, output_directory: Path) -> Iterator[Table]:
    medians = _run_trials(round_count)
    _plot_accuracy_and_throughput(medians, output_directory / "accuracy_and_throughput.png")
    rates = medians[[FIT, TRAINING, PREDICTION, LATENCY]] ** [-1, 1, 1, -1]
    rows = []
    for name, baselines in COMPARISONS.items():
        best = rates.query("contender in @baselines").groupby("dataset").max()
        ratios = (rates.xs(name, level="contender") / best).dropna(axis=1, how="all")
        cells = {key: f"{gmean(x):.2f}× ({x.min():.2f} to {x.max():.2f})" for key, x in ratios.items()}
        rows.append({"contender": name, "against the faster of": ", ".join(baselines), **cells})
    table = pd.DataFrame(rows).rename(columns=lambda name: name.split(" (")[0])
    yield table, "Speed ratios", ["Geometric means over the datasets below, with the least and the greatest."]

    libraries = ", ".join(
        f"{x} {version(x)}" for x in ("torch", "sentence-transformers", "model2vec", "fasttext")
    )
    notes = [
        "One fit each, with seed 0 and minilm vectors, from raw texts to a model that predicts.",
        f"The papers' networks run {EPOCH_COUNT} epochs, so their accuracy is no result. Steady training is "
        "timed after the first epoch. The other contenders use their own defaults.",
        f"Prediction is the median of {round_count} rounds of {PREDICTION_ROW_COUNT:,} raw texts.",
        f"Versions: {libraries}.",
    ]
    yield medians.round(2).reset_index(), "Every contender", notes
