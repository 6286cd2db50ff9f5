#include "weft/tokenizer/tokenizer.h"

#include <sentencepiece_processor.h>

#include <limits>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft {

Tokens Framing::apply(Tokens tokens) const {
  if (bos && (tokens.empty() || tokens.front() != bos)) tokens.insert(tokens.begin(), *bos);
  // When BOS and EOS are one token, the first cannot count as the last too.
  const bool is_only_bos = bos && tokens.size() == 1;
  if (eos && (tokens.empty() || tokens.back() != eos || is_only_bos)) tokens.push_back(*eos);
  return tokens;
}

Tokenizer Tokenizer::load(const std::string& path) {
  if (path.empty()) {
    fail(
        "tokenizer_path is not set; give a SentencePiece model, which `weft tokenizer train` "
        "makes");
  }
  require_local(path);
  if (!path_exists(path)) fail("tokenizer_path: there is no file {}", path);
  return {read_file(path, kMaxTokenizerBytes), path};
}

Tokenizer::Tokenizer(std::string file_contents, std::string name)
    : name_(std::move(name)),
      contents_(std::make_shared<const std::string>(std::move(file_contents))),
      processor_(std::make_shared<sentencepiece::SentencePieceProcessor>()) {
  if (contents_->empty() || !processor_->LoadFromSerializedProto(*contents_).ok()) {
    fail("{} is not a SentencePiece model, the only kind of tokenizer supported yet", name_);
  }
}

int64_t Tokenizer::size() const { return processor_->GetPieceSize(); }

std::optional<int32_t> Tokenizer::eos() const {
  return processor_->eos_id() < 0 ? std::nullopt : std::optional(processor_->eos_id());
}

Framing Tokenizer::framing(bool add_bos, bool add_eos) const {
  if (add_bos && processor_->bos_id() < 0) fail("{} has no BOS token; set add_bos=false", name_);
  if (add_eos && !eos()) fail("{} has no EOS token; set add_eos=false", name_);
  return {add_bos ? std::optional(processor_->bos_id()) : std::nullopt,
          add_eos ? eos() : std::nullopt};
}

void Tokenizer::check_fits(int64_t vocab_size) const {
  if (size() > vocab_size) {
    fail(
        "{} has {} tokens but vocab_size is {}; raise vocab_size, or use the model's own tokenizer",
        name_, size(), vocab_size);
  }
}

Tokens Tokenizer::encode(std::string_view text) const {
  Tokens tokens;
  const auto status = processor_->Encode({text.data(), text.size()}, &tokens);
  if (!status.ok()) fail("{} cannot encode '{}': {}", name_, excerpt(text), status.ToString());
  return tokens;
}

std::string Tokenizer::decode(const Tokens& tokens) const {
  for (const int32_t token : tokens) {
    if (token < 0 || token >= size()) fail("{} has no token {}; it has {}", name_, token, size());
  }
  std::string text;
  const auto status = processor_->Decode(tokens, &text);
  if (!status.ok()) fail("{} cannot decode these tokens: {}", name_, status.ToString());
  return text;
}

Tokens parse_token_ids(std::string_view text) {
  constexpr std::string_view kSeparators = " \t,[]";
  Tokens tokens;
  for (size_t at = text.find_first_not_of(kSeparators); at != std::string_view::npos;) {
    const size_t end = text.find_first_of(kSeparators, at);
    const std::string_view word = text.substr(at, end - at);
    const std::optional<int64_t> id = parse_integer(word);
    if (!id || *id < 0 || *id > std::numeric_limits<int32_t>::max())
      fail("'{}' is not a token id", excerpt(word));
    tokens.push_back(static_cast<int32_t>(*id));
    at = text.find_first_not_of(kSeparators, end);
  }
  return tokens;
}

}  // namespace weft
