#include "weft/optim/decay_mask.h"

#include <re2/re2.h>

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/log.h"

namespace weft {
namespace {

// Patterns are written for MaxText's paths, which have slashes, with or without layer numbers.
bool matches(const RE2& pattern, std::string name) {
  std::replace(name.begin(), name.end(), '.', '/');
  if (const size_t star = name.find("_*"); star != std::string::npos) name.erase(star, 2);
  return RE2::PartialMatch("params/" + name, pattern) || RE2::PartialMatch(name, pattern);
}

}  // namespace

std::set<std::string> undecayed_parameters(const Config& config, const Parameters& parameters) {
  std::set<std::string> names;
  for (const std::string& text : config.strings("adamw_mask")) {
    const RE2 pattern(text, RE2::Quiet);
    if (!pattern.ok()) {
      fail("{}: '{}' is not a regular expression: {}", config.cite("adamw_mask"), excerpt(text),
           pattern.error());
    }
    bool is_used = false;
    for (const Parameter& parameter : parameters) {
      int64_t layers = 0;
      for (int64_t i = 0; i < parameter.layers.elements(); ++i)
        layers += matches(pattern, parameter.layer_name(i)) ? 1 : 0;
      if (matches(pattern, parameter.name) || layers == parameter.layers.elements()) {
        names.insert(parameter.buffer());
        is_used = true;
      } else if (layers > 0) {
        fail(
            "{}: '{}' matches {} in only some layers; write a pattern that treats all layers alike",
            config.cite("adamw_mask"), excerpt(text), parameter.name);
      }
    }
    if (!is_used) log_warning("adamw_mask: '{}' matches no parameter", excerpt(text));
  }
  return names;
}

}  // namespace weft
