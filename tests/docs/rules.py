"""How each of the manual's commands is made small, or why it cannot run here."""

from dataclasses import dataclass

from stand_ins import TINY_MODEL


@dataclass(frozen=True)
class Rule:
    pattern: str  # Searched for in the command. The first rule that matches applies.
    skip: str = ""  # Why it does not run.
    add: str = ""  # Arguments that go last, and so win.
    swap: tuple[str, str] = ("", "")  # A part of the command, and what takes its place.
    makes: str = ""  # A stand-in to remove first, since this command makes the real one.
    plugin: str = ""  # It is skipped without this one.
    prints: str = ""  # For a command whose exit status says too little.


GEMMA = "load_parameters_path=hf://google/gemma-3-4b-it"
TINY_GEMMA = "load_parameters_path=tiny-gemma3"
FOR_TPUS = f"{TINY_MODEL} vocab_size=512 attention=dot_product override_model_config=true"

RULES = [
    Rule(r"^benchmarks/", skip="it is a benchmark"),
    Rule(r"^scripts/(test|peers)\b", skip="it is a test script"),
    Rule(r"^scripts/quickstart", skip="it installs, builds, and trains for a minute"),
    Rule(r"sandwich", skip="it needs an installed Weft; scripts/test-package runs it"),
    Rule(r"^pip install .*whl", skip="scripts/test-package installs the wheel"),
    Rule(r"^docker ", skip="it needs Docker"),
    Rule(r"^(llama-cli|ollama) ", skip="it needs llama.cpp or Ollama"),
    Rule(r"^srun ", skip="it needs Slurm"),
    Rule(r"^mpirun --host", skip="it needs two machines"),
    Rule(r"wandb", skip="it needs an account; tests/peers runs the client offline"),
    Rule(r"(gs|s3)://", skip="it needs a cloud bucket"),
    Rule(r"train .*(hardware=tpu|compiled_trainstep_file)", skip="it needs TPUs"),
    # Compilers. libtpu is fetched only on request, because of its terms.
    Rule(r"plugins install tpu", plugin="tpu"),
    Rule(r"weft compile .*mixtral", plugin="tpu", add=f"{FOR_TPUS} base_moe_mlp_dim=128"),
    Rule(r"weft compile ", plugin="tpu", add=FOR_TPUS),
    Rule(
        r"nightly.yml --junit",
        plugin="tpu",
        add=f"--filter '16b-1x*' global_parameter_scale=1 {FOR_TPUS}",
    ),
    Rule(r"backend=xla", plugin="cpu"),
    Rule(r"calibrate --runs", skip="it needs steady step times, and so an idle machine"),
    Rule(r"calibrate", swap=("calibrate", "calibrate --seconds 1")),
    # Models. Gemma's weights are large, and need an account.
    Rule(
        r"train .*gemma-3",  # The stand-in for run.yml is another model's.
        swap=(f"run.yml {GEMMA}", TINY_GEMMA),
        add="base_output_directory=runs steps=2 max_target_length=96",
    ),
    Rule(r"gemma-3", swap=("google/gemma-3-4b-it", "tiny-gemma3"), add="max_target_length=96"),
    Rule(r"decode .*--input", add="max_target_length=128"),
    Rule(r"weft finetune ", makes="triage", add="steps=2"),
    Rule(r"--quantize int4", add="--calibration-tokens 256"),
    Rule(r"weft (chat|serve) .*(SmolLM2|shuttle|triage)", add="max_target_length=48"),
    Rule(
        r"train .*configs/examples/chat\.",
        add="steps=1 per_device_batch_size=1 max_target_length=96",
    ),
    # Training.
    Rule(r"tokenizer train", makes="tokenizer.model"),
    Rule(r"small.yml .*run_name=first", makes="runs/first", add=f"{TINY_MODEL} steps=2"),
    Rule(r"train configs/examples/small.yml", add=TINY_MODEL),
    Rule(r"bench configs/recipes/laptop.yml", add=TINY_MODEL),
    Rule(r"data (inspect|tokenize) run.yml", add="grain_train_files=data/a.jsonl"),
    Rule(r"^tensorboard ", add="--inspect", prints="learning/loss"),
]
