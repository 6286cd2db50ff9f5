"""`weft decode --input` and `weft eval` against Transformers, on a real chat model."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from driver import weft
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "What is the capital of France?",
    "Écris le mot « métier » en anglais.",
    "What is two plus two?",
    "Name the largest planet, and then say why " + "very " * 40 + "briefly.",
]
MOST = 16


@pytest.fixture(scope="module")
def peer():
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompts, outputs = [], []
    for question in QUESTIONS:
        messages = [{"role": "user", "content": question}]
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        prompts.append(tokenizer.encode(text))
        whole = model.generate(torch.tensor(prompts[-1:]), do_sample=False, max_new_tokens=MOST)
        outputs.append(whole[0, len(prompts[-1]) :].tolist())
    return model, tokenizer, prompts, outputs


def test_a_batch_is_answered_as_each_prompt_is_alone(peer, tmp_path):
    _, tokenizer, _, outputs = peer
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"id": range(len(QUESTIONS)), "question": QUESTIONS}), path)
    text = weft("decode", MODEL, "--input", path, "--max-tokens", MOST, "dtype=float32")
    rows = [json.loads(line) for line in text.splitlines()]
    assert [row["id"] for row in rows] == list(range(len(QUESTIONS)))
    assert [row["generated"] for row in rows] == tokenizer.batch_decode(
        outputs, skip_special_tokens=True
    )


def test_loss_token_accuracy_and_exact_match(peer, tmp_path):
    model, tokenizer, prompts, outputs = peer
    assert outputs[0][-1] == tokenizer.eos_token_id
    answers = [tokenizer.decode(outputs[0][:-1]), "Loom.", "It is four.", "Jupiter, by far."]
    losses, hits = [], []
    for prompt, answer in zip(prompts, answers, strict=True):
        # As in TRL, the completion is all that the template writes after the prompt.
        targets = torch.tensor(tokenizer.encode(f"{answer}{tokenizer.eos_token}\n"))
        with torch.no_grad():
            whole = model(torch.tensor([prompt + targets.tolist()])).logits[0]
        logits = whole[len(prompt) - 1 : -1]
        losses += torch.nn.functional.cross_entropy(logits, targets, reduction="none").tolist()
        hits += (logits.argmax(-1) == targets).tolist()

    path = tmp_path / "table.parquet"
    pq.write_table(pa.table({"ticket": QUESTIONS, "team": answers}), path)
    scores = json.loads(weft("eval", MODEL, path, "--json", "dtype=float32"))
    assert scores["tokens"] == len(hits)
    assert scores["loss"] == pytest.approx(sum(losses) / len(losses), abs=1e-4)
    assert scores["token_accuracy"] == pytest.approx(sum(hits) / len(hits))
    assert (scores["exact_match"], scores["answers"]) == (0.25, 4)
