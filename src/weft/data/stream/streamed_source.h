#pragma once

#include "weft/data/source.h"

namespace weft {

// Rows from files of any format and size.
std::unique_ptr<BatchSource> make_streamed_source(const Config& config, Split split,
                                                  const std::vector<FileSet>& sets,
                                                  const std::optional<Tokenizer>& tokenizer,
                                                  Processes& processes);

}  // namespace weft
