from pathlib import Path

import pytest

from steelyard.records.errors import InputError
from steelyard.tasks.loading import load_task

TASK = {"id": "id", "prompt": "{{ question }}", "target": "{{ right_answer }}"}


def items(data):
    return [(item.id, item.question, item.target) for item in load_task({"data": data, **TASK}).items]


def test_headers_match_in_any_case_and_cells_stay_text():
    Path("items.csv").write_bytes("My questions\r\nID ; QUESTION ;Right answer\r\n007;Où?;1,50\r\n".encode("cp1252"))
    Path("items.jsonl").write_text('{"Id": "007", "Question ": "O\\u00f9?", "rightAnswer": "1,50"}')
    assert items("items.csv") == items("items.jsonl") == [("007", "Où?", "1,50")]


def test_a_hugging_face_dataset_folder(monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache").resolve())
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    Path("quiz").mkdir()
    for split in ("train", "test"):
        Path(f"quiz/{split}.jsonl").write_text(f'{{"id": 1, "question": "{split}?", "right_answer": "a"}}\n')
    assert (items("hf:quiz"), items("hf:quiz:train")) == ([("1", "test?", "a")], [("1", "train?", "a")])
    with pytest.raises(InputError, match="Cannot load the dataset hf:quiz:dev"):
        items("hf:quiz:dev")
