#include "weft/grammar/schema.h"

#include "support/errors.h"
#include "support/text_run.h"
#include "weft/grammar/grammar.h"
#include "weft/grammar/lark.h"
#include "weft/io/json.h"
#include "weft/tokenizer/training.h"

namespace weft::testing {
namespace {

class Schemas : public ::testing::Test {
 protected:
  bool reaches(const std::string& rule, const std::string& text) const {
    Matcher matcher = compiler_.compile(lark_of_rule(rule, tokenizer_, true))->start();
    for (const int32_t token : tokenizer_.encode(text)) {
      if (!matcher.allowed().has(token)) return false;
      matcher.consume(token);
    }
    return matcher.is_accepting();
  }

  void expect_instances(const char* schema, const Strings& valid, const Strings& invalid) const {
    const std::string rule = json_rule(parse_ordered_json(schema));
    for (const std::string& text : valid) EXPECT_TRUE(reaches(rule, text)) << schema << text;
    for (const std::string& text : invalid) EXPECT_FALSE(reaches(rule, text)) << schema << text;
  }

  std::string refusal_of(const OrderedJson& schema) const {
    return error_of([&] { compiler_.compile(lark_of_rule(json_rule(schema), tokenizer_, false)); });
  }

  const Tokenizer tokenizer_ = train_tokenizer(split(sentences(50), '\n'), 300);
  const GrammarCompiler compiler_{tokenizer_};
};

TEST_F(Schemas, KeepKeysInOrderAndBoundTheWhiteSpace) {
  expect_instances(
      R"({"type": "object", "title": "T", "x-note": 1, "required": ["b"], "uniqueItems": false,
          "additionalProperties": false,
          "properties": {"b": {"type": "integer", "minimum": 3}, "a": {"maxLength": 2}}})",
      {R"({"b":3})", R"({"b": 12, "a": "織é"})", "{\n \"b\": 3,\n \"a\": \"\\n\"\n}"},
      {"{}", R"({"b":2})", R"({"a":"","b":3})", R"({"b":3,"a":"abc"})", R"({"b":3,"c":1})",
       R"({"b":  3})", "{\n\n\"b\":3}", R"({"b":3} )", R"({"b":3)"});
}

// Left to itself, llguidance gets each of these wrong.
TEST_F(Schemas, AreEnforcedWhateverTheirDraftOrTheOrderOfTheirKeywords) {
  expect_instances(R"({"$schema": "http://json-schema.org/draft-07/schema#", "type": "array",
                       "prefixItems": [{"type": "null"}], "additionalItems": false})",
                   {"[null, 1]"}, {"[1]"});
  expect_instances(R"({"items": [{"type": "null"}], "allOf": [true], "additionalItems": false})",
                   {"[null]"}, {"[null, 1]"});
  expect_instances(R"({"patternProperties": {"^x": true}, "allOf": [true],
                       "additionalProperties": false})",
                   {R"({"x1": 1})"}, {R"({"y": 1})"});
  expect_instances(R"({"properties": {"a": {"type": "null"}}})", {R"({"b": "\t\\\""})"},
                   {R"({"\u0061": 1})"});
  expect_instances(R"({"minimum": 0.9500000000000001})", {"0.951"}, {"0.95"});
  expect_instances(R"({"exclusiveMinimum": 0, "maximum": 0.125})", {"0.1", "0.12", "0.0001"},
                   {"0", "0.0", "0.13"});
  expect_instances(R"({"minimum": -3.75, "maximum": -3, "exclusiveMaximum": true})", {"-3.7"},
                   {"-3", "-3.00000000000000000001"});
  expect_instances(R"({"multipleOf": 0.25})", {"0.5", "0.75", "2"}, {"0.6"});
  expect_instances(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")"},
                   {R"("2023-02-29")", R"("1900-02-29")", R"("0000-01-01")"});
  expect_instances(R"({"format": "date-time"})", {R"("2024-12-31T23:59:59.5+01:00")"},
                   {R"("2023-02-29T10:00:00Z")", R"("2024-01-01T10:00:60Z")"});
}

TEST_F(Schemas, FollowReferencesAndTakeTheBoundsOf64Bits) {
  expect_instances(R"({"definitions": {"a b": {"enum": [1]}, "unused": {"not": {}}},
      "anyOf": [{"$ref": "#/definitions/a%20b"}, {"type": "array", "items": {"$ref": "#"}}]})",
                   {"1", "[[1], [], 1]"}, {"2", "[[2]]"});
  expect_instances(R"({"type": "integer", "minimum": -9223372036854775808,
                       "maximum": 9223372036854775807})",
                   {"-12", "9007199254740991"}, {"9223372036854775808", "1.5"});
}

TEST_F(Schemas, RefuseByNameWhatIsNotEnforced) {
  for (const auto& [schema, part] : std::vector<std::pair<std::string, std::string>>{
           {R"({"properties": {"a": {"uniqueItems": true}}})",
            R"(#/properties/a: the keyword "uniqueItems")"},
           {R"({"maxlength": 3})", "\"maxlength\" is not enforced"},
           {R"({"$ref": "#/default", "default": {"not": {}}})", "\"not\""},
           {R"({"x-guidance": {"lenient": true}})", "x-guidance"},
           {R"({"nullable": true})", "add \"null\" to the type"},
           {R"({"format": "phone"})", "format \"phone\""},
           {R"({"minProperties": 2})", "#/minProperties"},
           {R"({"const": [9007199254740993]})", "2^53"},
           {R"({"$ref": "other.json"})", "names no part"},
           {R"({"items": {"$id": "b", "items": {"$ref": "#"}}})", "nested $id"},
           {R"({"maxItems": 1.5})", "whole number"},
           {R"({"items": 3})", "#/items: a schema must be"},
           {R"({"oneOf": [{"type": "integer"}, {"minimum": 2}]})", "\"oneOf\" is enforced only"},
           {R"x({"pattern": "(?=a)"})x", "look-around"},
           {R"({"type": "integer", "minimum": 3, "maximum": 1})", "no value is valid"},
           {R"({"$ref": "#"})", "no value is valid"},
           {"false", "no value is valid"}})
    EXPECT_THAT(refusal_of(parse_ordered_json(schema)), HasSubstr(part)) << schema;
}

TEST_F(Schemas, HaveLimits) {
  OrderedJson chain = {{"$ref", "#/$defs/0"}};
  for (int i = 0; i < 200; ++i)
    chain["$defs"][std::to_string(i)]["$ref"] = fmt::format("#/$defs/{}", i + 1);
  EXPECT_THAT(refusal_of(chain), HasSubstr("nested over 100 deep"));
  EXPECT_THAT(refusal_of({{"anyOf", std::vector(5000, OrderedJson(true))}}),
              HasSubstr("5000 subschemas"));
  EXPECT_THAT(refusal_of({{"required", Strings(501, "a")}}), HasSubstr("at most 500 entries"));

  // Each level doubles the copies, but only if its references have siblings.
  OrderedJson doubling = {{"$ref", "#/$defs/0"}, {"$defs", {{"30", true}}}};
  for (const char* sibling : {"title", "type"}) {
    for (int i = 0; i < 30; ++i) {
      const OrderedJson next = {{"$ref", fmt::format("#/$defs/{}", i + 1)}, {sibling, "object"}};
      doubling["$defs"][std::to_string(i)]["properties"] = {{"a", next}, {"b", next}};
    }
    EXPECT_THAT(refusal_of(doubling),
                HasSubstr(sibling == std::string("type") ? "is merged" : "no error"));
  }
  EXPECT_THAT(refusal_of({{"const", std::string(600'000, 'a')}}), HasSubstr("at most 512"));
}

TEST_F(Schemas, ChoicesStayTextAndNoTextHasASpecialToken) {
  const Strings choices = {"a", "a b", "\" | /.*/ }\\", "織\n\x7F.", "</s>"};
  const std::string rule = choice_rule(choices, true);
  for (const std::string& choice : choices) EXPECT_TRUE(reaches(rule, choice)) << choice;
  for (const char* other : {"b", "a a", "a "}) EXPECT_FALSE(reaches(rule, other)) << other;
  EXPECT_THAT(error_of([] { choice_rule({" a"}, true); }), HasSubstr("white space"));
  EXPECT_THAT(error_of([] { choice_rule({}, false); }), HasSubstr("from 1 to"));

  const TokenMask any = compiler_.compile("start: /(.|\\n)*/")->start().allowed();
  ASSERT_FALSE(tokenizer_.special_tokens().empty());
  for (const int32_t token : tokenizer_.special_tokens()) EXPECT_FALSE(any.has(token)) << token;
}

}  // namespace
}  // namespace weft::testing
