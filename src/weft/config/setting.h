#pragma once

#include "weft/base/setting.h"
#include "weft/config/config.h"
#include "weft/io/json.h"

namespace weft {

// A key that is null gives T's empty value.
template <typename T>
Setting<T> setting(const Config& config, std::string_view key) {
  return {config.is_null(key) ? T() : config.value(key).get<T>(), config.cite(key),
          config.is_set(key)};
}

}  // namespace weft
