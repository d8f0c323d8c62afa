"""Deeply nested JSON and YAML give an error that names the file."""

import pytest

from flawline.config import edit
from flawline.config.params import PARAMS, load_task
from flawline.data.edits import log
from flawline.data.readers import read
from flawline.support.errors import FlawlineError
from flawline.support.layout import EDITS


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("depth", [400, 100_000])
def test_a_nested_edit_names_its_line(depth):
    fields = '"format":1,"id":"a","time":"2026-01-01T00:00:00Z","task":"belt"'
    EDITS.write_text(f'\n{{{fields},"mark":[{{"box":{"[" * depth}{"]" * depth}}}]}}\n')
    with pytest.raises(FlawlineError, match=r"edits\.jsonl, line 2"):
        log.load("belt")


@pytest.mark.parametrize("value", ["\n" + "- " * 2000 + "1", "&cycle {key: *cycle}", "2026-13-45"], ids=len)
def test_unusable_yaml_names_its_file(value):
    PARAMS.write_text(f"format: 1\ntasks:\n belt:\n  train: {value.replace(chr(10), chr(10) + '   ')}\n")
    with pytest.raises(FlawlineError, match=r"params\.yaml"):
        load_task("belt")


def test_nested_yaml_that_is_opened_for_editing_names_its_file():
    PARAMS.write_text("- " * 2000 + "1")
    with pytest.raises(FlawlineError, match=r"params\.yaml is nested"):
        edit.read(PARAMS)


def test_a_nested_label_file_is_named(tmp_path):
    (path := tmp_path / "labels.json").write_text(f'{{"images":[],"annotations":{"[" * 9999}{"]" * 9999}}}')
    with pytest.raises(FlawlineError, match=r"labels\.json"):
        read(path)
