#include "weft/data/encoding.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/examples/encoder.h"
#include "weft/data/hold_out.h"

namespace weft {

Encoding::Encoding(const DataOptions& options, const std::optional<Tokenizer>& tokenizer,
                   bool is_megatron, bool is_legacy, RowReading reading)
    : tokenizer_(tokenizer),
      split_(options.split()),
      validation_fraction_(options.encoding.validation_fraction) {
  const EncodingOptions& own = options.encoding;
  if (is_megatron || !own.needs_tokenizer()) return;
  if (!tokenizer) {
    fail("tokenizer_path is not set; {}",
         own.is_text
             ? "give a SentencePiece, tiktoken or tokenizer.json file, or a Hugging Face id. "
               "`weft tokenizer train` makes a new one"
             : "give one for its BOS and EOS tokens, or set add_bos=false add_eos=false");
  }
  framing_ =
      own.is_mlperf_stream ? tokenizer->framing(false, true) : framing_for(own.framing, *tokenizer);
  if (options.examples)
    examples_ = std::make_shared<const ExampleEncoder>(
        *options.examples, *tokenizer, framing_, is_legacy, reading == RowReading::kOwnFields);
}

Tokens Encoding::operator()(Record record) const {
  if (!is_in_split(record, split_, validation_fraction_)) return {};
  if (record.example) return (*examples_)(*record.example).to_words();
  Tokens own = record.text.empty() ? std::move(record.ids) : tokenizer_->encode(record.text);
  return own.empty() ? own : framing_.apply(std::move(own));
}

bool is_megatron(const FileSet& set) {
  const auto count = std::ranges::count(set.files, Format::kMegatron, &DataFile::format);
  if (count > 0 && count < std::ssize(set.files))
    fail("the pattern of {} matches Megatron's files and others; narrow it", set.files[0].path);
  return count > 0;
}

}  // namespace weft
