"""The notebooks and parameter files as they ship. nbval runs the notebooks themselves."""

import os
import re
import socket
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter
from study_fixtures import get_lesson_path, run_cells, run_lesson

import kpkit
from kpkit import plots
from kpkit.study.config import create_steps
from kpkit.study.execute import _select_dry_run_cells
from kpkit.study.messages import MODE_VARIABLE
from kpkit.study.resources import get_bundled_directory

LESSONS = sorted(get_bundled_directory("notebooks").glob("*.ipynb"))


def get_compared_outputs(notebook):
    return [
        output
        for cell in notebook.cells
        if "nbval-check-output" in cell.metadata.get("tags", [])
        for output in cell.outputs
    ]


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_every_lesson_has_outputs_for_nbval_to_compare(path):
    assert get_compared_outputs(nbformat.read(path, 4))


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_no_lesson_is_saved_with_a_widget_or_a_warning(path):
    text = path.read_text(encoding="utf-8")
    assert "application/vnd.jupyter.widget" not in text and "WARNING" not in text


@pytest.mark.filterwarnings("error:Glyph")
def test_figures_draw_every_character(tmp_path):
    labels = ["café", "возврат", "退款", "배송", "🥐", "ᶁ"]
    confusion = plots.plot_confusion_matrix(pd.DataFrame(1, labels, labels))
    summary = pd.DataFrame({"dataset": "客服", "model": labels, "mean": 1, "interval": 1})
    for figure in confusion, plots.dots(summary, "model", "模型", series="model"):
        plots.render_png(figure)
        figure.text(0, 0, "说明")
        plots.save_figure(figure, tmp_path / "figure")
        drawn = [label.get_text() for label in figure.axes[0].get_yticklabels()]
        assert drawn[:2] == labels[:2]
        assert drawn[2] in ("退款", "TuiKuan")
        assert drawn[5] == "ᶁ"  # DejaVu Sans lacks it, and another of matplotlib's own fonts has it


def test_figure_displays_in_jupyter_without_pyplot():
    formats, _ = DisplayFormatter().format(plots.plot_training_curves(pd.DataFrame({"loss": [2.0, 1.0]})))
    assert "image/png" in formats


def test_nbval_fails_on_a_changed_output(tmp_path):
    notebook = nbformat.read(get_bundled_directory("notebooks") / "10_metric_audit.ipynb", 4)
    output = get_compared_outputs(notebook)[0]
    output.text = output.text.replace("0.95", "0.59")
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    command = [sys.executable, "-m", "pytest", "--nbval-lax", "--nbval-current-env", "changed.ipynb"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Cell outputs differ" in process.stdout
    assert " 1 failed" in process.stdout


@pytest.mark.parametrize(
    "path", sorted(get_bundled_directory("params").glob("*.yaml")), ids=lambda path: path.stem
)
def test_every_parameter_file_is_valid(path):
    assert all(step.notebook in LESSONS for step in create_steps(path, {}, {}))


@pytest.mark.parametrize("number", ["04", "05", "06", "08", "09", "10", "12", "17"])
def test_dry_run_lists_runs_without_training(number, study_directory, monkeypatch, capsys):
    monkeypatch.setenv(MODE_VARIABLE, "dry-run")
    cells = _select_dry_run_cells(nbformat.read(get_lesson_path(number), 4).cells)
    assert cells[-1].metadata.tags == ["experiments"]
    run_cells(*(cell.source for cell in cells if cell.cell_type == "code"))
    assert re.search(r"to train \w{8} sample", capsys.readouterr().out)
    assert not list(study_directory.glob("home/runs/*.json"))


def test_quickstart_and_own_data_keep_a_saved_model(study_directory):
    (study_directory / "vectors.txt").write_text("the 1 0 0\nis 0 1 0\nof 0 0 1\n")
    for number, parameters in ("01", {"paper": True}), ("11", {"folds": 0, "network": "kim_cnn"}):
        (directory := study_directory / number).mkdir()
        (directory / "model.kpkit").write_text("trained on the user's data")
        run_lesson(number, out=number, epochs=1, vectors="vectors.txt", **parameters)
        assert (directory / "model.kpkit").read_text() == "trained on the user's data"
        assert (directory / "sample_model.kpkit").exists()


@pytest.mark.parametrize(
    ("task", "cells"),
    [(None, ["café", "退款", "退款"]), ("multilabel", ["a/b", "b", "c"]), ("regression", ["1.5", "3", "-2"])],
)
@pytest.mark.filterwarnings("ignore:.*skipped", "error:Glyph")
def test_own_data_lists_mistakes_with_their_lines(task, cells, study_directory):
    (study_directory / "vectors.txt").write_text("a 1 0 0\nticket 0 1 0\n")
    lines = ["Exported tickets", "", "Subject,Queue"]
    for index in range(40):  # each usable row follows a skipped one, which may have the same text
        lines += [[f"ticket {index},#N/A", f"ticket {index},", ",b", ""][2 if task else index % 4]]
        lines += [f"ticket {index},{cells[index % 3]}"]
    (study_directory / "tickets.csv").write_text("\n".join(lines), encoding="utf-8")
    options = {
        "task": task,
        "label_separator": "/" if task == "multilabel" else None,
        "folds": 0 if task else 2,
    }
    options |= {"network": "doc2im" if task else "kim_cnn", "epochs": 1, "vectors": "vectors.txt"}
    run_lesson("11", file="tickets.csv", text="subject", label="queue", out="out", **options)
    for name in ["mistakes_all"] + ["label_errors_all"] * options["folds"]:
        rows = pd.read_csv(study_directory / "out" / f"{name}.csv")
        assert len(rows)
        assert rows.line.tolist() == [5 + 2 * int(text.split()[1]) for text in rows.text]


def test_text_to_image_takes_short_texts(study_directory):
    (study_directory / "vectors.txt").write_text("the 1 2\nsea 3 1\n")
    variables = run_lesson("07", texts=["sea", "the open sea"], vectors="vectors.txt", k=1)
    assert variables["image"].tolist() == [[0, 0]]
    with pytest.raises(ValueError, match=r"must contain a word .* got 'open'"):
        run_lesson("07", texts=["open"], vectors="vectors.txt")


@pytest.mark.mirror("wikiqa")
def test_metric_audit_quotes_the_class_counts_of_wikiqa(study_directory):
    expected = sorted(kpkit.load_dataset("wikiqa").test.label)
    assert run_lesson("10")["wikiqa_labels"].tolist() == expected


@pytest.mark.parametrize("demo", [True, False])
def test_offline_fallback_requires_demo_flag(demo, tmp_path):
    with socket.socket() as unused:  # bound but not listening: a proxy that rejects every connection
        unused.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{unused.getsockname()[1]}"
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        environment |= {"http_proxy": proxy, "https_proxy": proxy, "KPKIT_MIRROR": ""}
        environment |= {"KPKIT_HOME": str(tmp_path / "cache"), "HF_HUB_CACHE": str(tmp_path / "hub")}
        command = [sys.executable, "-m", "kpkit", "run", get_bundled_directory("params") / "demo.yaml"]
        command += ["-p", "demo", str(demo), "-p", "epochs", "1"]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == (0 if demo else 1)
    assert "kpkit data fetch" in process.stdout
    assert ("Test accuracy on sample" in process.stdout) == ("not a result" in process.stdout) == demo
