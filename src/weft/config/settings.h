#pragma once

#include <map>
#include <string>

#include "weft/config/config.h"
#include "weft/io/json.h"

namespace weft {

// A value as a user wrote it, before interpolation and typing.
struct WrittenValue {
  Json written;
  Origin origin;
};

// By the name of a key that exists.
using Settings = std::map<std::string, WrittenValue>;

// The value of `key` with each ${other} replaced by that key's final value. \${ is a literal ${.
Json interpolated(const std::string& key, const Settings& settings);

}  // namespace weft
