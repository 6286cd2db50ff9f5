#include "weft/tokenizer/sentencepiece/model_facts.h"

#include <cmath>
#include <protozero/pbf_reader.hpp>

#include "weft/base/error.h"

namespace weft {
namespace {

// Takes the field at hand into `value`, if it has that number and the wire type of such a value.
template <typename T>
bool take_field(protozero::pbf_reader& message, uint32_t number, T& value) {
  using enum protozero::pbf_wire_type;
  if (message.tag() != number) return false;
  if constexpr (std::is_same_v<T, std::string>) {
    if (message.wire_type() != length_delimited) return false;
    value = message.get_string();
  } else if constexpr (std::is_same_v<T, float>) {
    if (message.wire_type() != fixed32) return false;
    value = message.get_float();
  } else {
    if (message.wire_type() != varint) return false;
    value = static_cast<T>(message.get_int64());
  }
  return true;
}

// Reads a message's fields with those numbers into `values`, and skips the others.
template <uint32_t... kNumbers, typename... Values>
void read_fields(protozero::pbf_reader message, Values&... values) {
  while (message.next()) {
    if (!(take_field(message, kNumbers, values) || ...)) message.skip();
  }
}

}  // namespace

ModelFacts::ModelFacts(const std::string& proto) {
  enum Section { kPiece = 1, kTrainerSpec, kNormalizerSpec };
  try {
    for (protozero::pbf_reader model(proto); model.next();) {
      if (model.tag() > kNormalizerSpec ||
          model.wire_type() != protozero::pbf_wire_type::length_delimited) {
        model.skip();
      } else if (model.tag() == kPiece) {
        Piece& piece = pieces.emplace_back();
        read_fields<1, 2, 3>(model.get_message(), piece.text, piece.score, piece.kind);
        if (std::isnan(piece.score))
          fail("the score of piece {} is not a number", pieces.size() - 1);
      } else if (model.tag() == kTrainerSpec) {
        read_fields<3, 24, 35>(model.get_message(), algorithm, has_spaces_as_suffix,
                               falls_back_to_bytes);
      } else {
        read_fields<2, 3, 4, 5>(model.get_message(), character_map, adds_first_space,
                                removes_extra_spaces, marks_spaces);
      }
    }
  } catch (const protozero::exception& error) {
    fail("its SentencePiece model is damaged: {}", error.what());
  }
}

}  // namespace weft
