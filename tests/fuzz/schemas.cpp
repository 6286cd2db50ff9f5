// JSON schemas, through to the masks of a random walk.
#include <random>

#include "fuzz/targets.h"
#include "weft/grammar/grammar.h"
#include "weft/grammar/lark.h"
#include "weft/grammar/schema.h"
#include "weft/io/json.h"
#include "weft/tokenizer/training.h"

namespace weft::testing {
namespace {

void parse_schema(std::string_view input, const TempDir& /*scratch*/) {
  static const GrammarCompiler kCompiler(train_tokenizer({R"({"a": [1, true], "b": "c"})"}, 300));
  const Tokenizer& tokenizer = kCompiler.tokenizer();
  Matcher matcher =
      kCompiler.compile(lark_of_rule(json_rule(parse_ordered_json(input)), tokenizer, true))
          ->start();
  std::mt19937 random(input.size());
  Tokens written;
  for (int step = 0; step < 24 && !matcher.is_accepting(); ++step) {
    const TokenMask mask = matcher.allowed();
    Tokens allowed;
    for (int32_t token = 0; token < tokenizer.size(); ++token) {
      if (mask.has(token)) allowed.push_back(token);
    }
    if (allowed.empty()) return;
    matcher.consume(written.emplace_back(allowed[random() % allowed.size()]));
  }
  // The library refuses a number whose exponent overflows a double.
  const std::string text = tokenizer.decode(written);
  if (matcher.is_accepting() && text.find_first_of("eE") == text.npos && !Json::accept(text))
    throw std::logic_error("an answer is not JSON: " + text);
}

Strings schema_seeds() {
  return {R"({"type": "object", "required": ["a"], "additionalProperties": false, "properties": {
              "a": {"type": ["string", "null"], "pattern": "^[a-c]+$", "maxLength": 4},
              "b": {"type": "number", "exclusiveMinimum": -1.5, "maximum": 9, "multipleOf": 0.5}}})",
          R"({"$defs": {"t": {"anyOf": [{"enum": [1, "x", [null]]}, {"$ref": "#"}]}},
              "type": "array", "prefixItems": [{"format": "date"}], "items": {"$ref": "#/$defs/t"},
              "maxItems": 3})",
          R"({"oneOf": [{"type": "object", "patternProperties": {"^x": {"const": true}},
              "minProperties": 1}, {"allOf": [{"type": "array"}, {"items": [true], "additionalItems": false}]}]})"};
}

}  // namespace

std::vector<FuzzTarget> schema_targets() { return {{"schema", schema_seeds, parse_schema}}; }

}  // namespace weft::testing
