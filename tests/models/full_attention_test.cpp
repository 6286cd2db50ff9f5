#include <gtest/gtest.h>

#include "support/learning.h"

namespace weft::testing {
namespace {

// In one layer, a document's last token sees all of it either way. Without RoPE, order does not
// matter, so any token under full attention is as it would be at the end under causal attention.
TEST(FullAttention, GivesEachTokenWhatItWouldGetAsTheLast) {
  const std::string model = "decoder_block=gpt3 base_num_decoder_layers=1 ";
  Trainee causal(tiny(model));
  Trainee full(tiny(model + "attention_type=full"));
  const Tokens tokens = document(7);
  const Values packed = full.logits(batch_of({{document(3, 5), tokens, document(2, 9)}}, 16));
  std::vector<std::vector<Tokens>> rows(7, {tokens});
  for (int at = 0; at < 7; ++at) std::swap(rows[at][0][at], rows[at][0].back());
  const Values moved = causal.logits(batch_of(rows, 7));
  for (int64_t at = 0; at < 7; ++at)
    EXPECT_LT(relative_error(rows_of(packed, 3 + at, 1), rows_of(moved, at * 7 + 6, 1)), 1e-5)
        << at;
}

TEST(FullAttention, LeavesLayersWithAWindowCausal) {
  const std::string local = "decoder_block=gemma3 sliding_window_size=4 base_num_decoder_layers=1 ";
  const Batch batch = batch_of({{document(9)}}, 9);
  EXPECT_EQ(Trainee(tiny(local + "attention_type=full")).logits(batch),
            Trainee(tiny(local)).logits(batch));
}

}  // namespace
}  // namespace weft::testing
