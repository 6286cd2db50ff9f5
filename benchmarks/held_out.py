"""Scores a model on held-out rows with Transformers, whichever program tuned it."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tuning_tasks import Row

BATCH = 50
BETA = 0.1  # Both trainers' default.


class Scorer:
    def __init__(self, model: str | Path) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        self.tokenizer = AutoTokenizer.from_pretrained(model)

    def _tokens(self, prompt: str, answer: str) -> tuple[list[int], int]:
        """The conversation up to the end of the answer's turn, and where the answer starts."""
        question = [{"role": "user", "content": prompt}]
        start = self.tokenizer.apply_chat_template(
            question, add_generation_prompt=True, return_dict=False
        )
        ending = self.tokenizer.encode(answer + self.tokenizer.eos_token)
        return start + ending, len(start)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def score(self, pairs: list[tuple[str, str]]) -> tuple[torch.Tensor, torch.Tensor, int]:
        """Each answer's log-probability, whether greedy decoding gives it, and their tokens."""
        sums, exact, count = [], [], 0
        for first in range(0, len(pairs), BATCH):
            rows = [self._tokens(*pair) for pair in pairs[first : first + BATCH]]
            ids = torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(tokens) for tokens, _ in rows], batch_first=True
            )
            hidden = self.model.model(ids).last_hidden_state
            for row, (tokens, start) in enumerate(rows):
                logits = self.model.lm_head(hidden[row, start - 1 : len(tokens) - 1])
                targets = ids[row, start : len(tokens)]
                sums.append(logits.log_softmax(-1).gather(1, targets[:, None]).sum())
                exact.append((logits.argmax(-1) == targets).all())
                count += len(targets)
        return torch.stack(sums), torch.stack(exact), count

    def log_odds(self, rows: list[Row]) -> torch.Tensor:
        chosen, rejected = (
            self.score([(row["prompt"], row[side]) for row in rows])[0]
            for side in ("chosen", "rejected")
        )
        return chosen - rejected


def answer_figures(model: str | Path, rows: list[Row]) -> tuple[float, float]:
    """Exact match, and the loss of a token."""
    pairs = [(prompt, answer) for prompt, answer in map(dict.values, rows)]
    sums, exact, count = Scorer(model).score(pairs)
    return float(exact.float().mean()), float(-sums.sum() / count)


def preference_figures(log_odds: torch.Tensor, reference: torch.Tensor) -> tuple[float, float]:
    """Reward accuracy, and DPO's loss."""
    margins = BETA * (log_odds - reference)
    loss = -torch.nn.functional.logsigmoid(margins).mean()
    return float((margins > 0).float().mean()), float(loss)
