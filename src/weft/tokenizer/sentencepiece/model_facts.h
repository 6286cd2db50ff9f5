#pragma once

#include <string>
#include <vector>

namespace weft {

// What a model that the library has accepted says of itself.
struct ModelFacts {
  enum Kind { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };
  struct Piece {
    std::string text;
    float score = 0;
    int kind = kNormal;
  };

  explicit ModelFacts(const std::string& proto);

  bool is_unigram() const { return algorithm == 1; }
  bool is_bpe() const { return algorithm == 2; }

  std::vector<Piece> pieces;
  // From its TrainerSpec, and then its NormalizerSpec, with the defaults of
  // sentencepiece_model.proto.
  int algorithm = 1;
  bool has_spaces_as_suffix = false;
  bool falls_back_to_bytes = false;
  std::string character_map;
  bool adds_first_space = true;
  bool removes_extra_spaces = true;
  bool marks_spaces = true;
};

}  // namespace weft
