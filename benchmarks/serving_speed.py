"""Prefill and decoding at 16, 8 and 4 bits, beside llama.cpp and ik_llama.cpp."""

import json
import statistics
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from llama_peer import Load, Peer, Speeds, gguf_file
from measurements import print_header, print_row
from served_models import ServedModel, kept
from weft_server import serving

MANY = 8
WEFT = "Weft"
# The peers' format, and Weft's key.
WIDTHS = {
    16: ("BF16", "weight_dtype=bfloat16"),
    8: ("Q8_0", "quantization=int8"),
    4: ("Q4_0", "quantization=int4"),
}


@dataclass(frozen=True)
class Row:
    load: Load
    is_prefill: bool = False
    temperature: float = 0  # Of Weft's sampling. The peers' benchmark samples nothing.

    @property
    def name(self) -> str:
        return "prefill" if self.is_prefill else f"decode, {self.load.requests} at once"

    def figure(self, speeds: Speeds) -> float:
        return speeds.prefill if self.is_prefill else speeds.decode


ROWS = {
    name: [Row(prefill, True), Row(one), Row(one, temperature=1), Row(replace(one, requests=MANY))]
    for name, prefill, one in [
        ("135m", Load(512, 128, 1), Load(512, 128, 1)),
        ("1b", Load(256, 0, 1), Load(16, 16, 1)),
    ]
}


def best_settings(peer: Peer, model: ServedModel, llama_cpp: Path) -> dict[str, str]:
    """For each row. They concern attention, so they are found at 4 bits, where it counts most."""
    rows = ROWS[model.name]

    def write(path: Path) -> None:
        gguf = gguf_file(llama_cpp, model, "Q4_0")
        loads = {row.load for row in rows}
        tried = {setting: peer.speeds(gguf, setting, loads) for setting in peer.settings}
        figures = {
            row.name: {setting: row.figure(speeds[row.load]) for setting, speeds in tried.items()}
            for row in rows
        }
        path.write_text(json.dumps(figures, indent=2))

    found = json.loads(kept(model.folder / f"{peer.name}-settings.json", write).read_text())
    return {name: max(figures, key=figures.get) for name, figures in found.items()}


def peer_turn(
    peer: Peer, gguf: Path, rows: list[Row], settings: dict[str, str]
) -> dict[Row, float]:
    figures: dict[Row, float] = {}
    for setting in sorted(set(settings.values())):
        own = [row for row in rows if settings[row.name] == setting]
        speeds = peer.speeds(gguf, setting, {row.load for row in own})
        figures |= {row: row.figure(speeds[row.load]) for row in own}
    return figures


def report_width(
    model: ServedModel, bits: int, llama_cpp: Path, peers: list[Peer], rounds: int
) -> None:
    kind, key = WIDTHS[bits]
    rows = ROWS[model.name]
    gguf = gguf_file(llama_cpp, model, kind)
    settings = {peer: best_settings(peer, model, llama_cpp) for peer in peers}
    turns: dict[str, list[dict[Row, float]]] = defaultdict(list)
    sizes = [f"per_device_batch_size={MANY}", "max_target_length=1024"]
    with serving(key, *sizes, model=str(model.original())) as server:
        # Compiles the programs.
        server.speeds(rows[0].load.prompt, 1, 1)
        server.speeds(rows[-1].load.prompt // MANY, 2, MANY)
        for _ in range(rounds):
            speeds = {
                (load, heat): Speeds(*server.speeds(load.prompt, load.output, load.requests, heat))
                for load, heat in dict.fromkeys((row.load, row.temperature) for row in rows)
            }
            turns[WEFT].append({row: row.figure(speeds[row.load, row.temperature]) for row in rows})
            for peer in peers:
                turns[peer.name].append(peer_turn(peer, gguf, rows, settings[peer]))
    for row in rows:
        rates = {side: [turn[row] for turn in own] for side, own in turns.items()}
        name = row.name + (", sampled" if row.temperature else "")
        cells = [model.name, str(bits), name, f"{statistics.median(rates[WEFT]):.1f}"]
        for peer in peers:
            # A shared machine's speed drifts, so each ratio is of one round.
            ratios = [a / b for a, b in zip(rates[WEFT], rates[peer.name], strict=True)]
            cells += [
                f"{statistics.median(rates[peer.name]):.1f}",
                f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
            ]
        print_row(cells)


def report_speed(
    models: list[ServedModel], widths: list[int], llama_cpp: Path, peers: list[Peer], rounds: int
) -> None:
    theirs = [cell for peer in peers for cell in (peer.name, "ratio")]
    print_header(["model", "bits", "tokens/s of", WEFT, *theirs])
    for model in models:
        for bits in widths:
            report_width(model, bits, llama_cpp, peers, rounds)
