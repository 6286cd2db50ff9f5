#include <protozero/pbf_reader.hpp>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/data/examples/example_fields.h"
#include "weft/data/formats/formats.h"

namespace weft {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

constexpr auto kBytes = pbf_wire_type::length_delimited;

// Every list, and the map of features, has its values in field 1.
Record parse_feature(pbf_reader feature, const Column& column) {
  constexpr int kTextList = 1;
  constexpr int kIntegerList = 3;
  if (!feature.next()) return {};
  const uint32_t kind = feature.tag();
  if (feature.wire_type() != kBytes || (kind != kTextList && kind != kIntegerList))
    column.refuse("a list of floats");
  std::vector<std::string_view> texts;
  std::vector<int64_t> ids;
  for (pbf_reader list = feature.get_message(); list.next(1);) {
    if (list.wire_type() == pbf_wire_type::varint && kind == kIntegerList) {
      ids.push_back(list.get_int64());
    } else if (list.wire_type() != kBytes) {
      throw protozero::invalid_tag_exception();
    } else if (kind == kIntegerList) {
      for (const int64_t id : list.get_packed_int64()) ids.push_back(id);
    } else {
      const protozero::data_view text = list.get_view();
      texts.emplace_back(text.data(), text.size());
    }
  }
  if (kind == kIntegerList) return column.of_ids(ids);
  if (texts.size() > 1) column.refuse("a list of several texts");
  return column.of_text(texts.empty() ? "" : texts[0]);
}

// A feature that is not one string of bytes is a list of them.
Record parse_fields(const Strings& names, const std::vector<pbf_reader>& features,
                    const ExampleFields& fields) {
  OrderedJson row = OrderedJson::object();
  for (const size_t place : fields.find_in(names)) {
    OrderedJson values = OrderedJson::array();
    for (pbf_reader feature = features[place]; feature.next(1, kBytes);) {
      for (pbf_reader list = feature.get_message(); list.next(1, kBytes);) {
        const std::string bytes = list.get_string();
        values.push_back(is_utf8(bytes) ? OrderedJson(bytes)
                                        : OrderedJson::binary({bytes.begin(), bytes.end()}));
      }
    }
    row[names[place]] = values.size() == 1 ? values[0] : values;
  }
  return fields.read(std::move(row));
}

}  // namespace

Record parse_tf_example(std::string_view bytes, const Column& column) {
  try {
    Strings names;
    std::vector<pbf_reader> values;
    for (pbf_reader example(bytes.data(), bytes.size()); example.next(1, kBytes);) {
      for (pbf_reader features = example.get_message(); features.next(1, kBytes);) {
        const pbf_reader entry = features.get_message();
        pbf_reader name = entry;
        pbf_reader value = entry;
        names.push_back(name.next(1, kBytes) ? name.get_string() : "");
        values.push_back(value.next(2, kBytes) ? value.get_message() : pbf_reader());
      }
    }
    if (!names.empty() && column.examples) return parse_fields(names, values, *column.examples);
    if (!names.empty()) return parse_feature(values[column.find_in(names)], column);
  } catch (const protozero::exception&) {
    // As bad as one with no features.
  }
  fail("the record is not a tf.train.Example with features");
}

}  // namespace weft
