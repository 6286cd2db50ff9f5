#pragma once

#include "weft/data/source.h"
#include "weft/data/stream/strata.h"

namespace weft {

// Chooses how a split's files are read: as a saved run read them, or else by their size and format.
std::unique_ptr<BatchSource> make_file_source(const Config& config, Split split,
                                              const std::optional<Tokenizer>& tokenizer,
                                              Processes& processes,
                                              std::string_view saved_fingerprint,
                                              const ShuffleSizes& sizes = {});

// The part of a fingerprint that people can read.
std::string summary_in(std::string_view fingerprint);

}  // namespace weft
