#include "weft/config/file_text.h"

#include <fmt/format.h>

#include "weft/config/key_table.h"
#include "weft/io/json.h"

namespace weft {
namespace {

// Values are already interpolated, so each ${ in one is a literal.
Json with_literals_escaped(Json value) {
  if (value.is_structured()) {
    for (Json& item : value) item = with_literals_escaped(item);
  } else if (value.is_string()) {
    auto& text = value.get_ref<std::string&>();
    for (size_t at = text.find("${"); at != std::string::npos; at = text.find("${", at + 3))
      text.insert(at, 1, '\\');
  }
  return value;
}

}  // namespace

std::string config_file_text(const Config& config) {
  std::string text;
  for (const Key& key : all_keys()) {
    if (key.kind != KeyKind::kDerived && !key.is_secret() &&
        config.origin(key.name).layer != Layer::kDefault)
      text += fmt::format("{}: {}\n", key.name,
                          dump_json(with_literals_escaped(config.value(key.name))));
  }
  return text;
}

}  // namespace weft
