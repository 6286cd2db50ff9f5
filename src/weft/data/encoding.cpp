#include "weft/data/encoding.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/config/fine_tuning.h"
#include "weft/data/examples/encoder.h"
#include "weft/job/options/tokenizer.h"

namespace weft {
namespace {

// MLPerf's stream has EOS between documents, and by default is for data that is token ids already.
bool is_mlperf_stream(const Config& config, bool is_text) {
  return config.text("dataset_type") == "c4_mlperf" &&
         (config.is_null("use_stream_chunking") ? !is_text : config.flag("use_stream_chunking"));
}

bool needs_tokenizer(const Config& config, Split split) {
  const bool is_text = config.flag(key_for(split, "tokenize_{}_data"));
  return is_text || config.flag("add_bos") || config.flag("add_eos") ||
         is_mlperf_stream(config, is_text);
}

}  // namespace

Encoding::Encoding(const Config& config, Split split, const std::optional<Tokenizer>& tokenizer,
                   bool is_megatron, bool is_legacy, RowReading reading)
    : tokenizer_(tokenizer) {
  if (is_megatron || !needs_tokenizer(config, split)) return;
  const bool is_text = config.flag(key_for(split, "tokenize_{}_data"));
  if (!tokenizer) {
    fail("tokenizer_path is not set; {}",
         is_text ? "give a SentencePiece, tiktoken or tokenizer.json file, or a Hugging Face id. "
                   "`weft tokenizer train` makes a new one"
                 : "give one for its BOS and EOS tokens, or set add_bos=false add_eos=false");
  }
  framing_ = is_mlperf_stream(config, is_text)
                 ? tokenizer->framing(false, true)
                 : framing_for(tokenizer_options(config).framing, *tokenizer);
  if (reads_examples(config))
    examples_ = std::make_shared<const ExampleEncoder>(
        config, *tokenizer, framing_, split, is_legacy, reading == RowReading::kOwnFields);
}

Tokens Encoding::operator()(Record record) const {
  if (record.exchange) return (*examples_)(*record.exchange).to_words();
  Tokens own = record.text.empty() ? std::move(record.ids) : tokenizer_->encode(record.text);
  return own.empty() ? own : framing_.apply(std::move(own));
}

bool is_megatron(const FileSet& set) {
  const auto count = std::ranges::count(set.files, Format::kMegatron, &DataFile::format);
  if (count > 0 && count < std::ssize(set.files))
    fail("the pattern of {} matches Megatron's files and others; narrow it", set.files[0].path);
  return count > 0;
}

std::optional<Tokenizer> tokenizer_for_data(const Config& config) {
  const bool is_synthetic = config.text("dataset_type") == "synthetic";
  const auto is_needed = [&](Split split) {
    const bool is_read = split == Split::kTrain
                             ? has_train_data(config)
                             : config.integer("eval_interval") > 0 || has_eval_data(config);
    return is_read && needs_tokenizer(config, split) &&
           !std::ranges::all_of(find_data(config, split), is_megatron);
  };
  if (config.text("tokenizer_path").empty()) {
    if (is_synthetic) return std::nullopt;
    if (std::optional<Tokenizer> own = tokenizer_of_token_files(config)) {
      own->check_fits(config.integer("vocab_size"));
      return own;
    }
    if (tokenizer_options(config).location.empty() ||
        !(is_needed(Split::kTrain) || is_needed(Split::kEval)))
      return std::nullopt;
  }
  try {
    Tokenizer tokenizer = load_tokenizer(tokenizer_options(config));
    tokenizer.check_fits(config.integer("vocab_size"));
    return tokenizer;
  } catch (const Error& error) {
    if (!is_synthetic) throw;
    log_warning("synthetic data needs no tokenizer, and checkpoints will carry none: {}",
                error.what());
    return std::nullopt;
  }
}

}  // namespace weft
