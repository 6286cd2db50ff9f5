#include "weft/tokenizer/comparison.h"

#include "support/errors.h"
#include "support/files.h"
#include "weft/io/digest.h"

namespace weft::testing {
namespace {

Tokenizer edited_llama(void (*edit)(Json&)) {
  Json spec = read_json(fixture("tokenizers/llama.json"));
  edit(spec);
  return {dump_json(spec), "edited"};
}

TEST(IdDifference, AnExportHasTheSameIds) {
  std::string ranks;
  for (int byte = 0; byte < 256; ++byte)
    ranks += fmt::format("{} {}\n", to_base64(std::string(1, static_cast<char>(byte))), byte);
  const Tokenizer tiktoken(ranks, "ranks");
  const Tokenizer pieces =
      Tokenizer::load(source_path("tests/fixtures/checkpoint-v1/2/tokenizer.model"));
  for (const Tokenizer& tokenizer : {tiktoken, pieces}) {
    const Tokenizer exported(tokenizer.transformers_files().at("tokenizer.json"), "export");
    EXPECT_EQ(id_difference(tokenizer, exported), std::nullopt) << tokenizer.type();
  }
  EXPECT_THAT(id_difference(pieces, tiktoken).value_or(""), HasSubstr("token 0 is '<unk>'"));
}

TEST(IdDifference, TokensMayBeAppendedButNotMoved) {
  const Tokenizer plain = edited_llama([](Json&) {});
  const Tokenizer reserving = edited_llama([](Json& spec) {
    spec["added_tokens"].push_back({{"id", 5000}, {"content", "<|reserved_special_token_0|>"}});
  });
  const Tokenizer tuned = edited_llama([](Json& spec) {
    spec["added_tokens"].push_back({{"id", 5000}, {"content", "<|tool|>"}});
  });
  const Tokenizer tuned_otherwise = edited_llama([](Json& spec) {
    spec["added_tokens"].push_back({{"id", 5000}, {"content", "<|image|>"}});
  });
  const Tokenizer swapped = edited_llama(
      [](Json& spec) { std::swap(spec["model"]["vocab"]["a"], spec["model"]["vocab"]["e"]); });
  EXPECT_EQ(id_difference(plain, tuned), std::nullopt);
  EXPECT_EQ(id_difference(tuned, reserving), std::nullopt);
  EXPECT_EQ(id_difference(tuned, tuned_otherwise),
            "token 5000 is '<|tool|>' in the first and '<|image|>' in the second");
  EXPECT_THAT(id_difference(plain, swapped).value_or(""), mentions("'a'", "'e'"));
}

}  // namespace
}  // namespace weft::testing
