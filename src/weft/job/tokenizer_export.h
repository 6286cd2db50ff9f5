#pragma once

#include <optional>

#include "weft/config/config.h"
#include "weft/tokenizer/tokenizer.h"

// The tokenizer that goes with converted weights. `config` is of a job of Job::kConvert.
namespace weft {

// The tokens that end a turn, if the job's weights were tuned on conversations. It may also decode.
Tokens tuned_stop_tokens(const Config& config, const Tokenizer& tokenizer);

// The configured one, which also stops at those. Without
// a path of its own it is model_name's, which may be gated; then there is a warning, and nothing.
std::optional<Tokenizer> tokenizer_to_carry(const Config& config);

// By name, the files from which Transformers takes that tokenizer, the run's chat template, and the
// stop ids and sampling defaults. Nothing if it would give other ids beside a config.json of that
// `model_type`, which is empty for an adapter.
std::optional<NamedFiles> tokenizer_files_for(const Config& config, const Tokenizer& tokenizer,
                                              const std::string& model_type);

}  // namespace weft
