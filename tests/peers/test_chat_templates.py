import json
import os
from pathlib import Path

import pytest
from chat_samples import VALUES, constructs, conversations
from driver import run
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = os.environ.get("WEFT_CHAT_TEMPLATES")


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


def weft_renders(paths, inputs):
    lines = "".join(json.dumps(variables) + "\n" for variables in inputs)
    output = run("weft_render", MODEL, *paths, text=lines)
    return [part.decode() for part in output.split(b"\xff")[:-1]]


def transformers_renders(tokenizer, source, variables):
    rest = {name: value for name, value in variables.items() if name != "messages"}
    try:
        return "+" + tokenizer.apply_chat_template(
            variables["messages"], chat_template=source, tokenize=False, **rest
        )
    except Exception as error:
        return f"-{error}"


def agree(ours, theirs):
    """Both give the same text, or both refuse."""
    return ours == theirs or ours[0] == theirs[0] == "-"


def check_conversations(tokenizer, path):
    inputs = conversations()
    source = path and path.read_text(encoding="utf-8-sig")
    for variables, ours in zip(inputs, weft_renders([path] if path else [], inputs), strict=True):
        theirs = transformers_renders(tokenizer, source, variables)
        assert agree(ours, theirs), variables


def test_constructs(tokenizer, tmp_path):
    sources = constructs()
    paths = [tmp_path / str(i) for i in range(len(sources))]
    for path, source in zip(paths, sources, strict=True):
        path.write_bytes(source.encode())
    variables = {"messages": [{"role": "user", "content": ""}], **VALUES}
    wrong = [
        (source, ours, theirs)
        for source, ours in zip(sources, weft_renders(paths, [variables]), strict=True)
        if not agree(ours, theirs := transformers_renders(tokenizer, source, variables))
    ]
    assert not wrong, "\n".join(map(repr, wrong))


def test_a_tokenizers_own_template(tokenizer):
    check_conversations(tokenizer, None)


@pytest.mark.parametrize(
    "path", sorted(Path(FOLDER).glob("*.jinja")) if FOLDER else [], ids=lambda path: path.stem
)
def test_a_template_file(tokenizer, path):
    check_conversations(tokenizer, path)
