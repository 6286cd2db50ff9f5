"""Seeded random JSON schemas, and values near them, of which some are valid and some are not."""

NAMES = ["a", "b", "id", "name", "é", 'q"', "a/b", "x1", "x2"]
WORDS = ["", "a", "ab", "abc", "b1", "12", "2024", "héllo", "日本", "😀", 'a"b', "a\\b", "a\nb"]
PATTERNS = ["^a", "b$", "^[a-c]+$", "[0-9]{2}", "^(ab|12)$", "^.{1,3}$", '["\\\\]']
FORMATS = {
    "date": ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "0000-01-01", "2023-04-31"],
    "ipv4": ["10.0.0.1", "256.0.0.1", "1.2.3"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000", "123e4567"],
}
SCALARS = [None, True, False, 0, 1, -1, 7, 100, 0.5, -2.25, *WORDS]


def some(rng, **keywords):
    return {name: make() for name, make in keywords.items() if rng.random() < 0.4}


def number_schema(rng):
    def bound():
        return rng.choice(
            [rng.randint(-12, 120), rng.randint(-40, 40) / 4, rng.randint(0, 30) / 10]
        )

    low, high = sorted([bound(), bound()])
    bounds = {
        rng.choice(["minimum", "exclusiveMinimum"]): lambda: low,
        rng.choice(["maximum", "exclusiveMaximum"]): lambda: high,
    }
    steps = {"multipleOf": rng.choice([2, 3, 10, 0.5, 0.25])} if rng.random() < 0.2 else {}
    return {"type": rng.choice(["integer", "number"])} | some(rng, **bounds) | steps


def string_schema(rng):
    if rng.random() < 0.15:
        return {"type": "string", "format": rng.choice(list(FORMATS))}
    return {"type": rng.choice(["string", ["string", "null"]])} | some(
        rng,
        minLength=lambda: rng.randint(0, 3),
        maxLength=lambda: rng.randint(2, 12),
        pattern=lambda: rng.choice(PATTERNS),
    )


def array_schema(rng, part):
    return {"type": "array", "items": part()} | some(
        rng,
        prefixItems=lambda: [part() for _ in range(rng.randint(1, 2))],
        minItems=lambda: rng.randint(0, 2),
        maxItems=lambda: rng.randint(1, 4),
    )


def object_schema(rng, part):
    names = rng.sample(NAMES, rng.randint(0, 3))
    schema = {"type": "object", "properties": {name: part() for name in names}}
    schema["required"] = [name for name in names if rng.random() < 0.6]
    schema["additionalProperties"] = rng.choice([False, False, True, part()])
    rare = {"patternProperties": {"^x": part()}, "minProperties": 1, "maxProperties": 2}
    return schema | {name: value for name, value in rare.items() if rng.random() < 0.08}


def subschema(rng, depth, may_refer):
    def part():
        return subschema(rng, depth - 1, may_refer)

    leaves = [
        lambda: number_schema(rng),
        lambda: string_schema(rng),
        lambda: {"type": rng.choice(["boolean", "null"])},
        lambda: {"enum": rng.sample([*SCALARS, [1, "a"], {"a": None}], rng.randint(1, 4))},
        lambda: {"$ref": "#/$defs/Part"} if may_refer else {"const": rng.choice(SCALARS)},
    ]
    branches = [
        lambda: object_schema(rng, part),
        lambda: object_schema(rng, part),
        lambda: array_schema(rng, part),
        lambda: {rng.choice(["anyOf", "anyOf", "oneOf"]): [part(), part()]},
        lambda: {"allOf": [make(rng) for make in [rng.choice([number_schema, string_schema])] * 2]},
    ]
    keywords = list(rng.choice(leaves + branches * 2 if depth > 0 else leaves)().items())
    rng.shuffle(keywords)
    return dict(keywords)


def random_schema(rng):
    tree = {"type": "array", "items": {"$ref": "#/$defs/Part"}, "maxItems": 2}
    part = {"anyOf": [subschema(rng, 1, False), tree]}
    return subschema(rng, 3, True) | {"$defs": {"Part": part}}


def value_near(rng, schema, root, depth=0):
    def part(inner):
        return value_near(rng, inner, root, depth + 1)

    if not isinstance(schema, dict) or depth > 6 or rng.random() < 0.03:
        return rng.choice(SCALARS)
    if "$ref" in schema:
        return part(root["$defs"]["Part"])
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return part(rng.choice(options))
    if "enum" in schema or "const" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    kind = schema["type"]
    if kind == "object":
        parts = {rng.choice(NAMES): schema["additionalProperties"]} if rng.random() < 0.25 else {}
        parts = schema["properties"] | parts
        return {name: part(inner) for name, inner in parts.items() if rng.random() < 0.85}
    if kind == "array":
        inner = schema.get("prefixItems", []) + [schema["items"]] * 4
        return [part(one) for one in inner[: rng.randint(0, 4)]]
    if kind in ("integer", "number"):
        bounds = [value for name, value in schema.items() if name.endswith("mum")]
        near = rng.choice([0, *bounds]) + rng.choice([0, 0, 1, -1, 0.25, -0.5, 0.05, 6, -30])
        return round(near) if kind == "integer" else round(near, 2)
    plain = {"boolean": [True, False], "null": [None]}
    return rng.choice(FORMATS.get(schema.get("format")) or plain.get(str(kind), WORDS))
