#pragma once

#include "weft/data/source.h"

namespace weft {

// Chooses how a split's files are read: as a saved run read them, or else by their size and format.
std::unique_ptr<BatchSource> make_file_source(const DataOptions& options,
                                              const std::optional<Tokenizer>& tokenizer,
                                              Processes& processes,
                                              std::string_view saved_fingerprint);

}  // namespace weft
