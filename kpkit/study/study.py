"""`Study`: the runs of one notebook, and the tables, figures and manifest that it writes."""

import json
import platform
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import pandas as pd

import kpkit
from kpkit.data.datasets import Dataset
from kpkit.estimators import MODELS, make_model
from kpkit.storage.paths import DataUnavailable
from kpkit.study.experiment import Experiment, format_object, grid
from kpkit.study.messages import is_dry_run
from kpkit.study.outputs import OutputDirectory, redact_local_paths
from kpkit.study.parameters import Parameters
from kpkit.study.resources import RESOURCE_KINDS, WORD_CONCEPT, load_dataset
from kpkit.study.runner import run_experiments

_LIBRARIES = ("tensorflow", "keras", "scikit-learn", "gensim", "numpy", "scipy", "pandas", "papermill")
SUBSTITUTION_NOTES = {
    WORD_CONCEPT: "word-concept substitutes for unpublished vectors: word2vec on texts and their concepts.",
    "word2vec-sample": "word2vec-sample is a sample of the Google News vectors, with far more unknown words.",
    "hearst": "hearst, an open table made as Probase was, substitutes for it.",
    "wordnet": "wordnet substitutes for Probase.",
    "probase": "probase is a partial copy: the mirror's rows with a count of 2 or more.",
}


def _join_unique(values: Iterable[Any]) -> str:
    return ", ".join(dict.fromkeys(str(value) for value in values if value != ""))


class Study:
    """The experiments and results of a notebook. Creating it moves the previous results to an archive.

    Args:
        parameters: The notebook's parameters, after `check`. `out` names the output directory; `jobs`,
            `scheduler`, `epochs` and `settings` are used if they exist.

    Attributes:
        out: The output directory.
        runs: A row for each run so far.
        caveats: Limits that the notebook declares. They appear under later tables and in the manifest.

    Example:
        >>> study = Study(parameters)  # doctest: +SKIP
        >>> runs = study.run(grid(["sample"], ["majority"], [0]))  # doctest: +SKIP
    """

    def __init__(self, parameters: Parameters) -> None:
        if "out" not in parameters.values:
            raise ValueError("Study requires an `out` parameter, and `parameters.check()` to have run")
        self.parameters, self.directory = parameters.values, OutputDirectory(parameters.values["out"])
        self.out, self.runs, self.caveats = self.directory.path, pd.DataFrame(), list[str]()
        self._datasets: dict[str, Dataset] = {}  # by name, and by the `str` of the source
        self._records: dict[str, dict[str, str]] = {"checksums": {}, "sources": {}}
        serialized = json.loads(json.dumps(self.parameters, default=format_object))
        self._redacted_parameters = redact_local_paths(serialized, serialized)
        self.directory.archive_files()
        self.out.mkdir(parents=True, exist_ok=True)
        pd.set_option("display.html.use_mathjax", False)  # a $ in a displayed DataFrame is a dollar sign

    def dataset(self, source: str | dict[str, Any]) -> Dataset:
        """Load a dataset by name or file description, and include it in the notes and the manifest."""
        try:
            data = self._datasets.get(str(source)) or load_dataset(source)
        except DataUnavailable:
            if not is_dry_run():
                raise
            data = replace(load_dataset("sample"), name=str(source))  # its runs are listed as missing
        if self._datasets.setdefault(data.name, data).checksum != data.checksum:
            raise ValueError(f"two datasets are named {data.name!r}: give {source} another `name`")
        self._datasets[str(source)], self._records["checksums"][f"dataset {data.name}"] = data, data.checksum
        return data

    def run(self, experiments: Iterable[Experiment]) -> pd.DataFrame:
        """Run `experiments` as `run_experiments` does, add them to `runs.csv`, and return their rows."""
        for experiment in (experiments := list(experiments)):
            self.dataset(experiment.dataset)
        runs = run_experiments(experiments, self.parameters.get("jobs", 1), self.parameters.get("scheduler"))
        for name, record in self._records.items():
            record |= runs.attrs[name]
        runs.attrs = {}
        if not is_dry_run():
            combined = pd.concat([self.runs, runs], ignore_index=True)
            self.runs = combined.drop_duplicates(["key", "dataset", "variant"], keep="last")
            columns = redact_local_paths(self.runs[["settings", "error"]].to_dict("list"), self.parameters)
            statuses = [self._get_status(self.runs.loc[[index]]) for index in self.runs.index]
            columns["trial"] = [status["trial"] for status in statuses]
            columns["caveats"] = [" ".join(status["caveats"]) for status in statuses]
            self.directory.write_csv("runs", self.runs.assign(**columns))
        return runs

    def tune_learning_rates(
        self, datasets: list[Any], variants: dict[str, Any], settings: dict[str, Any]
    ) -> dict[str, Any]:
        """Return `variants` with the best of three learning rates for each of kpkit's networks.

        The rates are its own, a third of it and three times it. They are ranked by the mean validation score
        on `datasets` with seed 0, which the table `tuning` shows. The arguments are as for `grid`.
        """
        candidates = {}
        for label, variant in variants.items():
            if datasets and getattr(MODELS.get(variant["model"]), "is_network", False):
                rate = (settings | variant).get("learning_rate") or make_model(variant["model"]).learning_rate
                for value in (rate, float(f"{rate / 3:.2g}"), float(f"{rate * 3:.2g}")):
                    candidates[label, value] = variant | {"learning_rate": value}
        if not candidates:
            return variants
        experiments = grid(datasets, {str(i): x for i, x in enumerate(candidates.values())}, [0], settings)
        runs = run_experiments(experiments, self.parameters.get("jobs", 1), self.parameters.get("scheduler"))
        if is_dry_run():
            return variants
        scores = runs.validation_score.fillna(0).groupby(runs.variant.astype(int)).mean()
        table = pd.DataFrame(list(candidates), columns=["variant", "learning rate"]).assign(score=scores)
        best = table.groupby("variant").score.idxmax()
        note = f"Mean validation score on {_join_unique(runs.dataset)}, with seed 0."
        self.directory.write_table("tuning", table.assign(chosen=table.index.isin(best)), "Tuning", [note])
        return variants | {label: list(candidates.values())[index] for label, index in best.items()}

    def _get_datasets(self, runs: pd.DataFrame) -> list[Dataset]:
        names = [data.name for data in self._datasets.values()] if runs.empty else runs["dataset"]
        return [self._datasets[name] for name in dict.fromkeys(names)]

    def _get_status(self, runs: pd.DataFrame) -> dict[str, Any]:
        """Return whether `runs`, or else the loaded datasets, are a `trial`, and their `caveats`."""
        datasets, caveats = self._get_datasets(runs), []
        if any(data.is_sample for data in datasets):
            caveats.append("NOT A RESULT: the sample data only shows that the notebook works.")
        elif (epochs := self.parameters.get("epochs")) and "epochs_run" in self.runs:
            caveats.append(f"NOT A RESULT: training was limited by the parameter epochs = {epochs}.")
        is_trial = bool(caveats)
        caveats += [f"{data.name}: {data.note}" for data in datasets if data.note and not data.is_sample]
        names = set(runs.filter(RESOURCE_KINDS).to_numpy().ravel())
        caveats += [note for name, note in SUBSTITUTION_NOTES.items() if name in names]
        if failed_count := list(runs.get("status", [])).count("failed"):
            caveats.append(f"Failed runs: {failed_count}. The column `error` of runs.csv has the cause.")
        return {"trial": is_trial, "caveats": caveats + self.caveats}

    def _export_data(self, name: str, table: pd.DataFrame, runs: pd.DataFrame | None) -> list[str]:
        """Write `table` as CSV with the status of `runs`, and return the notes on their provenance."""
        runs = self.runs if runs is None else runs
        status = self._get_status(runs)
        self.directory.write_csv(name, table.assign(**status | {"caveats": " ".join(status["caveats"])}))
        facts = {"Data": _join_unique(data.name for data in self._get_datasets(runs))}
        if not runs.empty:
            facts |= {kind.capitalize(): _join_unique(runs[kind]) for kind in RESOURCE_KINDS}
            facts["Networks trained on"] = _join_unique(runs.get("device", []))
            settings = self._redacted_parameters.get("settings") or {}
            facts["Changed settings"] = _join_unique(f"{key} = {value}" for key, value in settings.items())
            spread = "one seed, so no interval" if runs["seed"].nunique() == 1 else "mean and 95% t interval"
            facts["Seeds"] = f"{_join_unique(runs['seed'])} ({spread})"
        provenance = " ".join(f"{key}: {fact}." for key, fact in facts.items() if fact)
        return list(filter(None, [provenance, *status["caveats"]]))

    def table(
        self,
        name: str,
        table: pd.DataFrame,
        title: str,
        notes: Iterable[str] = (),
        runs: pd.DataFrame | None = None,
    ) -> None:
        """Display a table, and write it as CSV, Markdown and LaTeX.

        Args:
            name: File name without an extension.
            table: The table. Its index is dropped. The CSV file adds the columns `trial` and `caveats`.
            title: The caption.
            notes: Lines to print after those on the data, resources, seeds and caveats.
            runs: The runs behind the table, by default all so far. If empty, only datasets are named.
        """
        self.directory.write_table(name, table, title, [*self._export_data(name, table, runs), *notes])

    def figure(
        self,
        name: str,
        figure: Any,
        data: pd.DataFrame,
        notes: Iterable[str] = (),
        runs: pd.DataFrame | None = None,
    ) -> None:
        """Display a matplotlib `figure`, and write it as PNG and SVG and its `data` as CSV. See `table`."""
        self.directory.write_figure(name, figure, [*self._export_data(name, data, runs), *notes])

    def finish(self) -> None:
        """Write `manifest.json`. Then raise a `RuntimeError` if a run failed, to set the exit status."""
        errors = [error for error in self.runs.get("error", []) if error]
        versions = {"python": platform.python_version(), "kpkit": kpkit.__version__}
        manifest = {
            "parameters": self._redacted_parameters,
            **self._get_status(self.runs),
            "runs": len(self.runs),
            "failed": len(errors),
            "versions": versions | {name: version(name) for name in _LIBRARIES},
            **self._records,
        }
        self.directory.write_text("manifest.json", json.dumps(manifest, indent=2) + "\n")
        if errors:
            raise RuntimeError(f"{len(errors)} of {len(self.runs)} runs failed; the first: {errors[0]}")
        self.directory.delete_archive()
