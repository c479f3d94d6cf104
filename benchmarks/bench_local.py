"""Local models: output tokens a second beside transformers' `generate`, and 5-shot multiple choice beside lm-eval.

With a GPU, `writing` uses a Llama of 1B parameters in bfloat16. On a CPU it uses a small one, and fewer and shorter
replies. Name parts to run only those: bench_local.py writing agreement choice
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from measure import DATA, STEELYARD, Figure, peer, report, run_process

import steelyard
from steelyard.local.hardware import import_torch
from steelyard.tasks.solvers import one_call

import_torch()  # both sides get the same threads
import tokenizers  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

GPU = torch.cuda.is_available()
SIZES = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 32}
SMALL = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4, "num_attention_heads": 8}
WORDS, PROMPTS, BATCHES = (128_256, 2048, (256, 1024)) if GPU else (8192, 64, (16, 64))
SAME, VARIED = (128, (16, 512)) if GPU else (32, (4, 128))
SAMPLED = {"temperature": 0.7, "top_p": 0.95}
MODEL, CHOICE_ITEMS = "HuggingFaceTB/SmolLM2-135M-Instruct", 60
CHOICE_TASK = {
    "task": "choice",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "test.jsonl", "train": "train.jsonl"}, "cache_dir": "cache"},
    "test_split": "test",
    "fewshot_split": "train",
    "fewshot_config": {"sampler": "first_n"},
    "num_fewshot": 5,
    "output_type": "multiple_choice",
    "doc_to_text": "text",
    "doc_to_choice": ["A", "B", "C", "D"],
    "doc_to_target": "gold",
    "metric_list": [{"metric": "acc"}],
}


def random_llama(sizes: dict[str, int], dtype: torch.dtype) -> tuple[Any, Any]:
    """Each word is a token. There is no end token, so each reply runs to its cap."""
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{index}": index for index in range(WORDS)}, "w0"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="w0", padding_side="left")
    heads = {"num_key_value_heads": sizes["num_attention_heads"] // 4}
    config = transformers.LlamaConfig(vocab_size=WORDS, tie_word_embeddings=True, eos_token_id=None, **sizes, **heads)
    torch.manual_seed(0)
    with torch.device("cuda" if GPU else "cpu"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval(), tokenizer


def workload(count: int, least: int, most: int) -> list[dict[str, Any]]:
    draw = random.Random(0)
    texts = (" ".join(f"w{draw.randrange(1, WORDS)}" for _ in range(draw.randint(60, 200))) for _ in range(count))
    return [{"id": place, "text": text, "cap": draw.randint(least, most)} for place, text in enumerate(texts)]


def clock() -> float:
    """On a GPU the time that passes, and on a CPU the time that this process uses."""
    return time.perf_counter() if GPU else time.process_time()


def ours(pair: tuple[Any, Any], rows: list[dict[str, Any]], settings: dict[str, float]) -> tuple[float, list[str]]:
    """A run with default settings, timed from its first call to its last reply."""
    times, texts = [], [""] * len(rows)

    @one_call
    async def solver(episode: steelyard.Episode) -> None:
        times.append(clock())
        place = int(episode.item.id)
        reply = await episode.ask(max_tokens=rows[place]["cap"], **settings)
        assert reply.usage.output == rows[place]["cap"]
        texts[place] = reply.text
        times.append(clock())

    task = {"data": rows, "id": "id", "prompt": "{{ text }}", "solver": solver, "scorer": lambda _: 1}
    with tempfile.TemporaryDirectory() as store:
        run = steelyard.run(task, {"llama": pair}, store=store)
    assert not run.failed, run.warnings
    return max(times) - min(times), texts


def theirs(pair: Any, rows: list[dict[str, Any]], settings: dict[str, float], size: int) -> tuple[float, list[str]]:
    """A batch runs until its longest reply ends, as it would with end tokens."""
    (model, tokenizer), started, texts = pair, clock(), []
    options = {"do_sample": True, "top_k": 0, **settings} if settings else {"do_sample": False}
    for batch in (rows[first : first + size] for first in range(0, len(rows), size)):
        inputs = tokenizer([row["text"] for row in batch], padding=True, return_tensors="pt").to(model.device)
        tokens, most = inputs["input_ids"], max(row["cap"] for row in batch)
        output = model.generate(tokens, attention_mask=inputs["attention_mask"], max_new_tokens=most, **options)
        for row, reply in zip(batch, output[:, tokens.shape[1] :].tolist(), strict=True):
            texts.append(tokenizer.decode(reply[: row["cap"]], skip_special_tokens=True))
    return clock() - started, texts


def warm_seconds(work: Callable[[], tuple[float, list[str]]]) -> float:
    """The better of two runs."""
    if GPU:
        torch.cuda.empty_cache()
    try:
        return min(work()[0] for _ in range(2))
    except torch.OutOfMemoryError:
        return float("inf")


def writing() -> Iterator[Figure]:
    pair = random_llama(SIZES, torch.bfloat16) if GPU else random_llama(SMALL, torch.float32)
    cases = [("greedy", (SAME, SAME), {}), ("sampled", (SAME, SAME), SAMPLED), ("greedy", VARIED, {})]
    for name, (least, most), settings in cases:
        rows = workload(PROMPTS, least, most)
        tokens, mine = sum(row["cap"] for row in rows), warm_seconds(partial(ours, pair, rows, settings))
        other, size = min((warm_seconds(partial(theirs, pair, rows, settings, size)), size) for size in BATCHES)
        label = f"{PROMPTS:,} {name} replies of {least} to {most} tokens, on a {'GPU' if GPU else 'CPU'}"
        yield Figure(label, tokens / mine, "tokens a second", f"generate, batch {size:,}", tokens / other)


def agreement() -> Iterator[Figure]:
    pair, rows = random_llama(SMALL | {"initializer_range": 0.1}, torch.float32), workload(32, 4, 32)
    same = sum(map(str.__eq__, ours(pair, rows, {})[1], theirs(pair, rows, {}, 1)[1]))
    yield Figure(
        f"Of {len(rows)} greedy replies in float32, the same as `generate` gives one at a time", same, "replies"
    )


def choice() -> Iterator[Figure]:
    """One lm-eval task for both tools, on the CPU, each from its start to its results."""
    if not ((file := DATA / "tasks" / "mmlu-pro-420.jsonl").exists() and peer("lm_eval")):
        return
    transformers.pipeline("text-generation", MODEL, device="cpu")  # downloads it, as the timed runs are offline
    rows = []
    for row in map(json.loads, file.read_text().splitlines()):
        if row["answer_index"] < 4 <= len(row["options"]):  # cut to four options, as in MMLU
            options = "".join(f"\n{letter}. {text}" for letter, text in zip("ABCD", row["options"], strict=False))
            rows.append({"text": f"{row['question']}{options}\nAnswer:", "gold": row["answer_index"]})
    random.Random(0).shuffle(rows)
    with tempfile.TemporaryDirectory() as name:
        folder, environment = Path(name), {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
        for split, part in {"train": rows[:5], "test": rows[5 : 5 + CHOICE_ITEMS]}.items():
            (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in part))
        (folder / "choice.yaml").write_text(json.dumps(CHOICE_TASK))
        mine = run_process([*STEELYARD, "run", "lm-eval:choice,include=.", "-m", f"hf/{MODEL}"], folder, **environment)
        flags = ["--model", "hf", "--model_args", f"pretrained={MODEL},dtype=float32", "--device", "cpu"]
        flags += ["--tasks", "choice.yaml", "--batch_size", "4", "--log_samples", "--output_path", "out"]
        other = run_process([peer("lm_eval"), *flags], folder, **environment)
        scores = dict(steelyard.read(folder / ".steelyard").select("item", "score").rows())
        samples = list(map(json.loads, next(folder.glob("out/**/samples_*.jsonl")).read_text().splitlines()))
    label = f"{CHOICE_ITEMS} items of 5-shot multiple choice"
    yield Figure(label, mine.cpu, "s of CPU", "lm-eval", other.cpu)
    yield Figure(f"{label}: peak memory", mine.megabytes, "MB", "lm-eval", other.megabytes)
    yield Figure(f"{label}: the same score", sum(scores[str(one["doc_id"])] == one["acc"] for one in samples), "items")


def figures(chosen: tuple[str, ...] = ()) -> Iterator[Figure]:
    for part in (writing, agreement, choice):
        if not chosen or part.__name__ in chosen:
            yield from part()


if __name__ == "__main__":
    report(figures(tuple(sys.argv[1:])))
