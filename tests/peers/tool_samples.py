"""Tools whose schemas try each kind of keyword, and tokenizers for real chat templates."""

import re
from pathlib import Path

import jsonschema
import trl
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
# Not the tags that go on with a name, such as <function=NAME>, nor those that end their values.
TAG = re.compile(
    r"<[|｜][^<>\s{}]*[|｜]>|<\|\w+>|<\w+\|>|\[/?[A-Z_]{4,}\]|</?(?:think|tool_call|arg_\w+)>"
    r"|<\w+_of_turn>|｜DSML｜"
)


def tool(name, properties=None, required=(), **more):
    function = {"name": name, "description": "Acts on a loom."}
    described = {key: {"description": "A part."} | part for key, part in (properties or {}).items()}
    parameters = {"type": "object", "properties": described, "required": list(required)} | more
    return {"type": "function", "function": function | {"parameters": parameters}}


def strict(tools):
    return [one | {"function": one["function"] | {"strict": True}} for one in tools]


DYE = {
    "type": "object",
    "properties": {"hue": {"type": "string"}, "rate": {"type": "number"}},
    "required": ["hue"],
    "additionalProperties": False,
}
HARD_TOOLS = [
    tool(
        "weave",
        {
            "yarn": {"type": "string", "minLength": 1, "maxLength": 30},
            "rows": {"type": "integer", "minimum": 1, "maximum": 40},
            "code": {"type": "string", "enum": ["75001", "None", "a b"]},
            "day": {"type": "string", "format": "date"},
            "tag": {"type": "string", "pattern": r"^[A-Z]{2}-\d+$"},
            "size": {"anyOf": [{"type": "string"}, {"type": "integer"}, {"type": "null"}]},
            "wide": {"type": "boolean"},
            "dyes": {"type": "array", "items": {"$ref": "#/$defs/Dye"}, "maxItems": 2},
        },
        ["yarn", "rows"],
        **{"$defs": {"Dye": DYE}},
    ),
    tool("weave_on"),
    tool("note", {"any": {}}, ["any"]),
]


def validate(tools, name, arguments):
    (schema,) = (one["function"]["parameters"] for one in tools if one["function"]["name"] == name)
    jsonschema.validate(arguments, schema, format_checker=jsonschema.FormatChecker())


def tokenizer_for(sources, texts=(), eos="<eos>", has_special_tags=True):
    """Byte-level BPE of the texts, with a special token for each of the templates' tags."""
    tags = sorted({tag for source in sources for tag in TAG.findall(source)} - {eos})
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        show_progress=False,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<bos>", eos, *(tags if has_special_tags else [])],
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<bos>", eos_token=eos)
