#include "weft/cli/secret_arguments.h"

#include <algorithm>
#include <map>

#include "weft/base/error.h"
#include "weft/base/secrets.h"
#include "weft/cluster/launcher.h"

namespace weft {

Strings take_arguments(int argc, char** argv) {
  const std::map<std::string, const char*> variable_for = {{"hf_access_token", "HF_TOKEN"},
                                                           {"--hf_access_token", "HF_TOKEN"},
                                                           {"--api-key", "WEFT_API_KEY"}};
  Strings arguments(argv + std::min(argc, 1), argv + argc);
  std::string exposed;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    const bool is_flags_value =
        i > 0 && arguments[i - 1].starts_with("--") && variable_for.contains(arguments[i - 1]);
    const size_t start = is_flags_value ? 0 : argument.find('=') + 1;
    const std::string name =
        is_flags_value ? arguments[i - 1]
                       : to_lower(trim(argument.substr(0, std::max<size_t>(start, 1) - 1)));
    if (variable_for.contains(name) && start < argument.size()) {
      note_secret(trim(argument.substr(start)));
      exposed = name;
    } else if (!has_secret(argument)) {
      continue;
    }
    // What comes before an = in a bare URL may be a part of its password.
    const size_t kept = argument.find("://") < start ? 0 : start;
    std::fill(argv[i + 1] + kept, argv[i + 1] + argument.size(), '*');
  }
  if (!exposed.empty() && launched_processes() > 1) {
    fail(
        "{0} would stay in the launcher's command line, which every user can read; remove it, and "
        "export {1} (mpirun passes it on with `-x {1}`)",
        exposed, variable_for.at(exposed));
  }
  return arguments;
}

}  // namespace weft
