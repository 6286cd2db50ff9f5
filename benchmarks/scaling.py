"""Compares two FSDP ranks with one rank and with PyTorch's FSDP2, at one core a rank."""

import statistics

from measurements import (
    WARM_UP_STEPS,
    Measurements,
    peer_command,
    print_header,
    print_row,
    weft_command,
)
from shapes import SHAPES

SHAPE = "small"
ONE_RANK = "Weft"
PEER = "FSDP2 over Gloo, with torch.compile"


def on_cores(ranks: int, command: list[str]) -> list[str]:
    launcher = f"mpirun -n {ranks} --allow-run-as-root --bind-to core -x OMP_NUM_THREADS=1"
    on_this_machine = "--mca oob_tcp_if_include lo --mca btl self,vader -x GLOO_SOCKET_IFNAME=lo"
    return [*launcher.split(), *on_this_machine.split(), *command]


def report_scaling(rounds: int, steps: int) -> None:
    total = WARM_UP_STEPS + steps
    trainers = {
        (ONE_RANK, 1): weft_command(SHAPE, total),
        ("Weft, FSDP", 2): weft_command(SHAPE, total),
        (PEER, 2): peer_command(SHAPE, total, "--fsdp", "--compile"),
        ("FSDP2 over Gloo, eager", 2): peer_command(SHAPE, total, "--fsdp"),
    }
    # Fills the compiler's cache.
    Measurements().add_run(on_cores(2, peer_command(SHAPE, 1, "--fsdp", "--compile")))
    results = {trainer: Measurements() for trainer in trainers}
    for _ in range(rounds):
        for (name, ranks), command in trainers.items():
            results[name, ranks].add_run(on_cores(ranks, command))

    rates = {
        name: ranks * SHAPES[SHAPE].tokens / statistics.median(result.step_seconds)
        for (name, ranks), result in results.items()
    }
    print_header(["trainer", "ranks", "tokens/s", "ratio", "of one Weft rank's, for each rank"])
    for name, ranks in trainers:
        rate = rates[name]
        ratios = [f"{rate / rates[PEER]:.2f}x", f"{rate / ranks / rates[ONE_RANK]:.0%}"]
        print_row([name, str(ranks), f"{rate:.0f}", *ratios])
