#include "weft/grammar/schema_parts.h"

#include "weft/io/json.h"
#include "weft/io/remote/http.h"

namespace weft {

const OrderedJson& member(const OrderedJson& object, const char* key) {
  static const OrderedJson kNull;
  return object.contains(key) ? object[key] : kNull;
}

const OrderedJson* referenced_schema(const OrderedJson& root, const OrderedJson& reference) {
  const std::string text = reference.is_string() ? reference.get<std::string>() : "";
  if (!text.starts_with('#')) return nullptr;
  try {
    return &root.at(OrderedJson::json_pointer(url_decoded(text.substr(1))));
  } catch (const OrderedJson::exception&) {
    return nullptr;
  }
}

}  // namespace weft
