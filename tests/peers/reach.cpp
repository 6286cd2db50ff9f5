// Takes a tokenizer. Each line of the standard input has a JSON schema and some texts. Writes a
// line that says of each text whether the masks let a model write it and end; or the refusal.
#include <iostream>

#include "weft/base/error.h"
#include "weft/grammar/grammar.h"
#include "weft/grammar/lark.h"
#include "weft/grammar/schema.h"
#include "weft/io/json.h"

namespace weft {
namespace {

bool is_reachable(const Grammar& grammar, const Tokens& tokens) {
  Matcher matcher = grammar.start();
  for (const int32_t token : tokens) {
    if (!matcher.allowed().has(token)) return false;
    matcher.consume(token);
  }
  return matcher.is_accepting();
}

Json outcome_of(const OrderedJson& input, const GrammarCompiler& compiler) {
  const Tokenizer& tokenizer = compiler.tokenizer();
  try {
    const auto grammar =
        compiler.compile(lark_of_rule(json_rule(input["schema"]), tokenizer, true));
    Json reached = Json::array();
    for (const OrderedJson& text : input["texts"])
      reached.push_back(is_reachable(*grammar, tokenizer.encode(text.get<std::string>())));
    return reached;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace
}  // namespace weft

int main(int /*argc*/, char** argv) {
  using namespace weft;
  const GrammarCompiler compiler(Tokenizer::load(argv[1]));
  for (std::string line; std::getline(std::cin, line);)
    std::cout << dump_json(outcome_of(OrderedJson::parse(line), compiler)) << '\n';
}
