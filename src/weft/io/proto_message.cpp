#include "weft/io/proto_message.h"

#include <protozero/pbf_reader.hpp>

#include "weft/base/error.h"

namespace weft {
namespace {

using Wire = protozero::pbf_wire_type;

template <typename Read>
void for_each_value(std::string_view bytes, int field, Wire wire, const Read& read) {
  try {
    protozero::pbf_reader reader(bytes.data(), bytes.size());
    while (reader.next(field, wire)) read(reader);
  } catch (const protozero::exception& error) {
    fail("a protocol buffer is malformed: {}", error.what());
  }
}

std::string_view next_text(protozero::pbf_reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

}  // namespace

int64_t ProtoMessage::integer(int field) const {
  int64_t value = 0;
  for_each_value(bytes_, field, Wire::varint, [&](auto& reader) { value = reader.get_int64(); });
  return value;
}

std::string_view ProtoMessage::text(int field) const {
  std::string_view value;
  for_each_value(bytes_, field, Wire::length_delimited,
                 [&](auto& reader) { value = next_text(reader); });
  return value;
}

std::vector<ProtoMessage> ProtoMessage::messages(int field) const {
  std::vector<ProtoMessage> values;
  for_each_value(bytes_, field, Wire::length_delimited,
                 [&](auto& reader) { values.emplace_back(next_text(reader)); });
  return values;
}

}  // namespace weft
