"""Writes tests/fixtures/llama-run/: 20 steps of Transformers' Llama under PyTorch's AdamW.

Each document goes through the model alone, so the reference shares no mask and no packing with
Weft. Run it with the Python of scripts/peers.
"""

import json
import pathlib
import random

import torch
import transformers

FOLDER = pathlib.Path(__file__).resolve().parent.parent / "fixtures" / "llama-run"
STEPS, WARMUP_STEPS, ROWS, LENGTH, VOCABULARY = 20, 4, 8, 32, 64
SHORTEST = 3
RATE, FINAL_FRACTION, BETAS, EPSILON, DECAY, CLIP = 0.01, 0.1, (0.9, 0.95), 1e-8, 0.1, 1.7
KEYS = {
    "steps": STEPS,
    "per_device_batch_size": ROWS,
    "max_target_length": LENGTH,
    "learning_rate": RATE,
    "warmup_steps_fraction": WARMUP_STEPS / STEPS,
    "learning_rate_final_fraction": FINAL_FRACTION,
    "adam_b1": BETAS[0],
    "adam_b2": BETAS[1],
    "adam_eps": EPSILON,
    "adam_weight_decay": DECAY,
    "gradient_clipping_threshold": CLIP,
}


def document(draw, length):
    """Most tokens follow from the one before, so there is something to learn."""
    tokens = [draw.randrange(VOCABULARY)]
    while len(tokens) < length:
        follows = draw.random() < 0.8
        tokens.append((tokens[-1] * 5 + 3) % VOCABULARY if follows else draw.randrange(VOCABULARY))
    return tokens


def row(draw):
    """Documents that leave no room for another, so that packing them in order gives these rows."""
    documents, room = [], LENGTH
    while room >= SHORTEST:
        documents.append(document(draw, draw.randint(SHORTEST, min(room, LENGTH - SHORTEST))))
        room -= len(documents[-1])
    return documents


def new_model():
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=LENGTH,
        initializer_range=0.2,
    )
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():
        for weights in model.parameters():
            if weights.ndim == 1:  # A scale of exactly 1 would hide its misuse.
                weights += 0.1 * torch.randn_like(weights)
    return model


def fold_query_scale(model):
    """MaxText's Llama keeps 1/sqrt(head_dim) in its query weights, and so trains other numbers."""
    with torch.no_grad():
        for layer in model.model.layers:
            layer.self_attn.q_proj.weight *= layer.self_attn.scaling
            layer.self_attn.scaling = 1.0


def summed_loss(model, tokens):
    ids = torch.tensor(tokens)
    logits = model(ids[None], use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits[:-1], ids[1:], reduction="sum")


def train(model, batches):
    optimizer = torch.optim.AdamW(model.parameters(), RATE, BETAS, EPSILON, DECAY)
    # The last step has the final rate.
    schedule = transformers.optimization.get_cosine_with_min_lr_schedule_with_warmup(
        optimizer, WARMUP_STEPS, STEPS - 1, min_lr_rate=FINAL_FRACTION
    )
    for documents in batches:
        targets = sum(len(tokens) - 1 for tokens in documents)
        loss = sum(summed_loss(model, tokens) for tokens in documents) / targets
        optimizer.zero_grad()
        loss.backward()
        raw_norm = torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        norm = torch.nn.utils.get_total_norm([weights.grad for weights in model.parameters()])
        yield {
            "learning/loss": loss.item(),
            "learning/raw_grad_norm": raw_norm.item(),
            "learning/grad_norm": norm.item(),
            "learning/current_learning_rate": schedule.get_last_lr()[0],
            "learning/total_weights": targets,
        }
        optimizer.step()
        schedule.step()


def write_lines(name, lines):
    (FOLDER / name).write_text("".join(f"{line}\n" for line in lines))


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    draw = random.Random(0)
    batches = [[tokens for _ in range(ROWS) for tokens in row(draw)] for _ in range(STEPS)]
    model = new_model()
    model.save_pretrained(FOLDER / "model")
    fold_query_scale(model)
    steps = list(train(model, batches))
    clipped = sum(step["learning/raw_grad_norm"] > CLIP for step in steps)
    assert 0 < clipped < STEPS, "some steps must be clipped, and some not"
    write_lines("config.yml", (f"{key}: {value}" for key, value in KEYS.items()))
    write_lines("ids.txt", (" ".join(map(str, tokens)) for batch in batches for tokens in batch))
    write_lines("metrics.jsonl", map(json.dumps, steps))


if __name__ == "__main__":
    main()
