#include "weft/data/mismatch.h"

#include <gmock/gmock.h>

#include "weft/data/packing.h"

namespace weft::testing {
namespace {

// Each row is digits, such as "12>34" for a prompt and its answer, in at most five tokens.
Strings mismatched(const Strings& rows, int64_t rows_in_group) {
  constexpr int64_t kRowLength = 5;
  Batch batch(std::ssize(rows), kRowLength);
  for (int64_t row = 0; row < batch.rows; ++row) {
    TokenSequence sequence;
    for (size_t at = 0; at < rows[row].size(); ++at) {
      if (rows[row][at] == '>') continue;
      sequence.tokens.push_back(rows[row][at]);
      sequence.roles.push_back(at < rows[row].find('>') ? TokenSequence::kContext
                                                        : TokenSequence::kUndesirable);
    }
    PackedRow packed;
    packed.add({.sequences = {sequence}});
    packed.write_to(batch, row);
  }
  const Batch others = with_mismatched_answers(batch, rows_in_group);
  Strings found(rows.size());
  for (int64_t at = 0; at < others.rows * kRowLength; ++at) {
    std::string& text = found[at / kRowLength];
    if (others.field(Batch::kSegments)[at] != 0)
      text += static_cast<char>(others.field(Batch::kInputs)[at]);
    if (others.field(Batch::kTargetSegments)[at] != 0 && text.find('>') == std::string::npos)
      text += '>';
  }
  return found;
}

TEST(MismatchedAnswers, MoveOnByOneWithinEachGroupAndAreCutToTheRow) {
  EXPECT_EQ(mismatched({"1>5", "22>66", "3>7777"}, 3), (Strings{"1>7777", "22>5", "3>66"}));
  EXPECT_EQ(mismatched({"111>5", "2>6666", "3>7", "4>8"}, 2),
            (Strings{"111>66", "2>5", "3>8", "4>7"}));
  EXPECT_EQ(mismatched({"1>5", "", "3>7", "4>8"}, 3), (Strings{"1>7", "", "3>5", ""}));
}

TEST(MismatchedAnswers, NeverGoToTheirOwnPrompt) {
  EXPECT_EQ(mismatched({"1>5", "1>6", "2>7", "2>8"}, 4), (Strings{"1>7", "1>8", "2>5", "2>6"}));
  EXPECT_EQ(mismatched({"1>5", "1>6", "2>7"}, 3), (Strings{"1>7", "", "2>6"}));
  EXPECT_EQ(mismatched({"1>5", "1>6"}, 2), (Strings{"", ""}));
}

}  // namespace
}  // namespace weft::testing
