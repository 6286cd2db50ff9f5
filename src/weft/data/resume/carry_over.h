#pragma once

#include "weft/data/resume/fingerprint.h"
#include "weft/data/source.h"
#include "weft/data/stream/stream_state.h"

// From what one run has read to where another's sources start.
namespace weft {

// What a run had read of each of its sources, with their listing.
struct SavedReading {
  Json sources = Json::array();
  std::vector<StreamState> states;
};

// A checkpoint of the first release has no listing, so this looks for its files by its options.
SavedReading legacy_reading(const DataPosition& position, const SavedFingerprint& fingerprint,
                            const DataOptions& saved, const std::vector<FileSet>& sets,
                            const std::optional<Tokenizer>& tokenizer, Processes& processes);

// A state for each set, which `now` lists. It logs what becomes of each.
std::vector<StreamState> carry_states(const SavedReading& saved, const Json& now,
                                      const std::vector<FileSet>& sets);

}  // namespace weft
