"""The shortest fine-tuning command teaches a released model something."""

import itertools
import json
import random

import pytest
from driver import weft

MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
TROUBLES = {
    "billing": ["I was charged twice for", "the invoice is wrong for", "I want a refund for"],
    "shipping": ["I am still waiting for", "the courier lost", "a neighbour was given"],
    "repairs": ["there is a crack in", "a part fell off", "smoke is coming from"],
    "accounts": ["I cannot log in to register", "my password fails when I order"],
}
THINGS = ["kettle", "lamp", "bicycle", "loom", "printer", "radio"]
THINGS += ["tent", "blender", "camera", "drill", "piano", "scooter"]
OPENINGS = ["Hello,", "Help!", "Sorry to bother you, but", "Since Monday", "Urgent:"]


def tickets():
    """Each is different, so the held-out ones are new to the model."""
    cases = [(team, trouble) for team, troubles in TROUBLES.items() for trouble in troubles]
    rows = []
    for (team, trouble), thing, opening in itertools.product(cases, THINGS, OPENINGS):
        urgency = "today" if opening in ("Help!", "Urgent:") else "this week"
        answer = f"Thanks for writing about your {thing}. Our {team} team will reply {urgency}."
        turns = [("user", f"{opening} {trouble} my {thing}."), ("assistant", answer)]
        rows.append({"messages": [{"role": role, "content": text} for role, text in turns]})
    random.Random(0).shuffle(rows)
    return [json.dumps(row) + "\n" for row in rows]


@pytest.mark.parametrize("keys", [[], ["lora.enable_lora=true"]])
def test_200_conversations_halve_the_held_out_loss(keys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = tickets()
    (tmp_path / "train.jsonl").write_text("".join(rows[:200]))
    (tmp_path / "held-out.jsonl").write_text("".join(rows[200:250]))

    def loss(model):
        scored = ["use_sft=true", "grain_eval_files=held-out.jsonl", "--json"]
        return json.loads(weft("eval", f"load_parameters_path={model}", *scored))["loss"]

    data = ["use_sft=true", "grain_train_files=train.jsonl"]
    weft("train", f"load_parameters_path={MODEL}", *data, *keys)
    (checkpoints,) = tmp_path.glob("*/checkpoints")
    before, after = loss(MODEL), loss(checkpoints.parent)
    print(f"held-out loss: {before:.3f} before, {after:.3f} after")
    assert after <= before / 2
