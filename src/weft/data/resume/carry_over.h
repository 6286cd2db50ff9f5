#pragma once

#include <map>

#include "weft/data/source.h"
#include "weft/data/stream/stream_state.h"
#include "weft/io/json.h"

// From what one run has read to where another's sources start.
namespace weft {

// What a run had read of each of its sources, with their listing.
struct SavedReading {
  Json sources = Json::array();
  std::vector<StreamState> states;
};

// A checkpoint of the first release has no listing, so this looks for its files by its keys.
SavedReading legacy_reading(const DataPosition& position, std::string_view fingerprint,
                            const std::map<std::string, std::string>& saved_config,
                            const Config& config, const std::vector<FileSet>& sets,
                            const std::optional<Tokenizer>& tokenizer, Processes& processes);

// A state for each set, which `now` lists. It logs what becomes of each.
std::vector<StreamState> carry_states(const SavedReading& saved, const Json& now,
                                      const std::vector<FileSet>& sets);

}  // namespace weft
