#include "weft/tokenizer/sentencepiece/model_facts.h"

#include <cmath>
#include <protozero/pbf_reader.hpp>

#include "weft/base/error.h"

namespace weft {

ModelFacts::ModelFacts(const std::string& proto) {
  try {
    read(proto);
  } catch (const protozero::exception& error) {
    fail("its SentencePiece model is damaged: {}", error.what());
  }
}

void ModelFacts::read(const std::string& proto) {
  using protozero::pbf_wire_type;
  for (protozero::pbf_reader model(proto); model.next();) {
    const uint32_t section = model.tag();
    if (section > 3 || model.wire_type() != pbf_wire_type::length_delimited) {
      model.skip();
      continue;
    }
    if (section == 1) pieces.emplace_back();
    for (protozero::pbf_reader fields = model.get_message(); fields.next();) {
      const uint32_t field = fields.tag() < 100 ? 100 * section + fields.tag() : 0;
      const pbf_wire_type type = fields.wire_type();
      if (type == pbf_wire_type::length_delimited && (field == 101 || field == 302)) {
        (field == 101 ? pieces.back().text : character_map) = fields.get_string();
      } else if (type == pbf_wire_type::fixed32 && field == 102) {
        pieces.back().score = fields.get_float();
        if (std::isnan(pieces.back().score))
          fail("the score of piece {} is not a number", pieces.size() - 1);
      } else if (type != pbf_wire_type::varint) {
        fields.skip();
      } else if (field == 103) {
        pieces.back().kind = fields.get_int32();
      } else {
        numbers_[field] = fields.get_int64();
      }
    }
  }
}

}  // namespace weft
