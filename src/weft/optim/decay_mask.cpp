#include "weft/optim/decay_mask.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/nn/name_pattern.h"

namespace weft {

std::set<std::string> undecayed_parameters(const Config& config, const Parameters& parameters) {
  std::set<std::string> names;
  for (const std::string& text : config.strings("adamw_mask")) {
    const NamePattern pattern(text, config.cite("adamw_mask"));
    bool is_used = false;
    for (const Parameter& parameter : parameters) {
      const std::vector<bool> layers = pattern.matches(parameter);
      if (!any_of(layers)) continue;
      if (std::ranges::count(layers, false) > 0) {
        fail(
            "{}: '{}' matches {} in only some layers; write a pattern that treats all layers alike",
            config.cite("adamw_mask"), excerpt(text), parameter.name);
      }
      names.insert(parameter.buffer());
      is_used = true;
    }
    if (!is_used) log_warning("adamw_mask: '{}' matches no parameter", excerpt(text));
  }
  return names;
}

}  // namespace weft
