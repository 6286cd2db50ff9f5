"""Seeded conversations, and TRL's steps on them."""

import copy
import random
import tempfile

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from samples import sentences
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer, SFTConfig, SFTTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

STEPS, ROWS = 10, 2


def adapted(model, **options):
    torch.manual_seed(0)
    settings = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear"} | options
    return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **settings))


TABLES = ["embed_tokens", "lm_head"]
# For a model of four layers. Each has the size of its vocabulary beside the base's, and its fields.
VARIANTS = {
    "some-layers": (
        0,
        {"target_modules": ["q_proj", "v_proj", "down_proj"], "layers_to_transform": [0, 1, 3]}
        | {"exclude_modules": ["3.mlp.down_proj"], "use_rslora": True}
        | {"rank_pattern": {"1.self_attn.q_proj": 4, r"layers\.[03]\.mlp.*": 1}}
        | {"alpha_pattern": {"v_proj": 3}},
    ),
    "dora": (
        0,
        {"target_modules": r".*(embed_tokens|lm_head|[12]\.self_attn\.[qo]_proj|up_proj)"}
        | {"use_dora": True},
    ),
    "head": (0, {"target_modules": ["k_proj", "lm_head"]}),
    "saved": (
        0,
        {"target_modules": ["gate_proj"]}
        | {"modules_to_save": ["embed_tokens", "norm", "1.mlp", "0.self_attn.q_proj"]},
    ),
    "tied": (
        0,
        {"target_modules": ["o_proj"], "modules_to_save": TABLES, "ensure_weight_tying": True},
    ),
    "resized": (3, {"target_modules": ["v_proj"], "modules_to_save": ["lm_head"]}),
}


def variant(model, more_tokens, fields):
    """An adapter, each of whose weights has moved from its start."""
    torch.manual_seed(0)
    if more_tokens:
        model.resize_token_embeddings(model.config.vocab_size + more_tokens, mean_resizing=False)
    model = adapted(model, **copy.deepcopy({"r": 2, "lora_alpha": 1} | fields))
    with torch.no_grad():
        for weights in model.parameters():
            if weights.requires_grad:
                weights += torch.randn_like(weights) * 0.2
    return model.eval()


def their_loss(model, rows, tokenizer):
    """For each token of the completions."""
    losses = []
    for row in rows:
        prompt, whole = (
            tokenizer.apply_chat_template(messages, add_generation_prompt=asks)["input_ids"]
            for messages, asks in [
                (row["prompt"], True),
                (row["prompt"] + row["completion"], False),
            ]
        )
        found = model(torch.tensor([whole])).logits[0, len(prompt) - 1 : -1]
        targets = torch.tensor(whole[len(prompt) :])
        losses.append(torch.nn.functional.cross_entropy(found, targets, reduction="none"))
    return torch.cat(losses).mean()


def pefts_steps(model, rows, rate, tokenizer):
    """The steps of TRL's optimizer, since TRL itself refuses an adapter on lm_head."""
    trained = [weights for weights in model.parameters() if weights.requires_grad]
    optimizer = torch.optim.AdamW(trained, rate, weight_decay=0)
    steps = {"loss": [], "grad_norm": []}
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = their_loss(model, rows[step * ROWS : (step + 1) * ROWS], tokenizer)
        loss.backward()
        steps["loss"].append(loss.item())
        steps["grad_norm"].append(torch.nn.utils.clip_grad_norm_(trained, 1).item())
        optimizer.step()
    return steps


def examples(*answers, letters=70, count=STEPS * ROWS):
    """Prompts of one or two turns, with a message for each of these fields."""
    texts, rng = (text[:letters].strip() for text in sentences(10 * count)), random.Random(0)

    def said(*roles):
        return [{"role": role, "content": next(texts)} for role in roles]

    return [
        {"prompt": said(*["user", "assistant"] * rng.randrange(2), "user")}
        | {name: said("assistant") for name in answers}
        for _ in range(count)
    ]


def labelled(letters=70):
    """Four of KTO's rows for each step. Most are desirable, so that the KL term grows above 0."""
    rng = random.Random(0)
    rows = examples("completion", letters=letters, count=4 * STEPS)
    return [row | {"label": rng.random() < 0.7} for row in rows]


TRAINERS = {
    "sft": (SFTTrainer, SFTConfig),
    "dpo": (DPOTrainer, DPOConfig),
    "orpo": (ORPOTrainer, ORPOConfig),
    "kto": (KTOTrainer, KTOConfig),
}


def their_run(kind, model, rows, rate, tokenizer=None, **options):
    """TRL's trainer, once it has taken the rows in their order."""
    trainer, settings = TRAINERS[kind]
    arguments = settings(
        output_dir=tempfile.gettempdir(),
        max_steps=STEPS,
        learning_rate=rate,
        lr_scheduler_type="constant",
        train_sampling_strategy="sequential",
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        **{"per_device_train_batch_size": ROWS} | options,
    )
    data = held = Dataset.from_list(rows)
    if kind == "kto":  # Its trainer always shuffles once.
        places = Dataset.from_dict({"place": range(len(rows))}).shuffle(seed=arguments.seed)
        data = data.select(sorted(range(len(rows)), key=list(places["place"]).__getitem__))
    run = trainer(
        model=model,
        args=arguments,
        train_dataset=data,
        eval_dataset=held,
        processing_class=tokenizer,
    )
    run.train()
    return run


def their_steps(model, rows, rate, tokenizer=None, kind=None, **options):
    kind = kind or ("dpo" if "chosen" in rows[0] else "sft")
    return their_run(kind, model, rows, rate, tokenizer, **options).state.log_history[:STEPS]
