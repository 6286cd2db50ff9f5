#pragma once

#include <optional>
#include <string>

#include "weft/config/load.h"

// A model as people name one: a run, a folder, a file of weights, a URL, or the Hub's owner/name.
namespace weft {

// What a local path that does not exist is most likely a misspelling of, in the same folder.
std::optional<std::string> similar_path(const std::string& path);

// What load_parameters_path takes for it. A local path wins over a Hub name, and the Hub is not
// asked for a name whose owner is a folder here. If it is neither, the Error gives both readings.
std::string locate_model(const std::string& model);

// Adds the keys that load it, and gives its path. Throws if an argument names other weights.
std::string use_model(const std::string& model, ConfigSources& sources);

// Removes a command's model from its arguments, and with `most` = 2 the data after it. What is left
// is any file of keys, and then key=value. Throws if there are further words.
Strings take_bare_words(Strings& arguments, size_t most);

// Throws if key=value arguments name two adapters, since only the last would count.
void refuse_second_adapter(const Strings& arguments);

}  // namespace weft
