#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace weft {

// What a model that the library has accepted says of itself.
class ModelFacts {
 public:
  enum Kind { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };
  struct Piece {
    std::string text;
    float score = 0;
    int kind = kNormal;
  };

  explicit ModelFacts(const std::string& proto);

  bool is_unigram() const { return numbers_.at(203) == 1; }
  bool is_bpe() const { return numbers_.at(203) == 2; }
  bool has_spaces_as_suffix() const { return numbers_.at(224) != 0; }
  bool falls_back_to_bytes() const { return numbers_.at(235) != 0; }
  bool adds_first_space() const { return numbers_.at(303) != 0; }
  bool removes_extra_spaces() const { return numbers_.at(304) != 0; }
  bool marks_spaces() const { return numbers_.at(305) != 0; }

  std::vector<Piece> pieces;
  std::string character_map;

 private:
  void read(const std::string& proto);

  // By 100 times a section's field number in sentencepiece_model.proto, plus the field's own.
  std::map<uint32_t, int64_t> numbers_ = {{203, 1}, {224, 0}, {235, 0},
                                          {303, 1}, {304, 1}, {305, 1}};
};

}  // namespace weft
