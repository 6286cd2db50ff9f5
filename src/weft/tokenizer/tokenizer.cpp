#include "weft/tokenizer/tokenizer.h"

#include <algorithm>
#include <limits>
#include <set>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/base/utf8.h"
#include "weft/tokenizer/bundle.h"
#include "weft/tokenizer/codec.h"
#include "weft/tokenizer/generation.h"

namespace weft {

std::unique_ptr<Codec> read_codec(std::string_view contents) {
  const std::string_view text = without_byte_order_mark(contents);
  if (text.starts_with("version https://git-lfs"))
    fail("it is only a Git LFS pointer; run `git lfs pull`");
  if (trim(text).starts_with('{') && is_utf8(text)) return read_huggingface(text);
  if (looks_like_tiktoken(text)) return read_tiktoken(text);
  return read_sentencepiece(contents);
}

Tokens Framing::apply(Tokens tokens) const {
  if (bos && (tokens.empty() || tokens.front() != bos)) tokens.insert(tokens.begin(), *bos);
  // When BOS and EOS are one token, the first cannot count as the last too.
  const bool is_only_bos = bos && tokens.size() == 1;
  if (eos && (tokens.empty() || tokens.back() != eos || is_only_bos)) tokens.push_back(*eos);
  return tokens;
}

Tokenizer Tokenizer::load(const std::string& path) { return {read_tokenizer_files(path), path}; }

Tokenizer::Tokenizer(std::string file_contents, std::string name)
    : name_(std::move(name)),
      contents_(std::make_shared<const std::string>(std::move(file_contents))) {
  with_context([&] { codec_ = read_codec(*contents_); }, "{} is not a usable tokenizer", name_);
  other_stops_ = codec_->other_stops;
}

NamedFiles Tokenizer::transformers_files() const {
  try {
    NamedFiles files = codec_->transformers_files();
    if (other_stops_ != codec_->other_stops)
      files[kGenerationConfig] = with_stop_tokens_in(files[kGenerationConfig], other_stops_);
    return files;
  } catch (const Error& error) {
    fail("{} cannot be exported: {}", name_, error.what());
  }
}

const std::string& Tokenizer::type() const { return codec_->type; }
int64_t Tokenizer::size() const { return codec_->size; }
std::optional<int32_t> Tokenizer::bos() const { return codec_->bos; }
std::optional<int32_t> Tokenizer::eos() const { return codec_->eos; }
bool Tokenizer::prompts_start_with_bos() const { return bos() && codec_->prompts_start_with_bos; }

bool Tokenizer::ends_generation(int32_t token) const {
  return token == eos() || std::ranges::count(other_stops_, token) > 0;
}

Tokens Tokenizer::stop_tokens() const {
  std::set<int32_t> all(other_stops_.begin(), other_stops_.end());
  if (eos()) all.insert(*eos());
  return {all.begin(), all.end()};
}

Tokenizer Tokenizer::with_stop_tokens(const Tokens& tokens) const {
  Tokens all = stop_tokens();
  const size_t before = all.size();
  for (const int32_t token : tokens) {
    if (std::ranges::count(all, token) == 0) all.push_back(token);
  }
  if (all.size() == before) return *this;
  Tokenizer other = *this;
  other.other_stops_ = all;
  // A bare SentencePiece or tiktoken file has no place for them.
  if (type() != "huggingface") return other;
  TokenizerBundle bundle = TokenizerBundle::from_text(*contents_);
  bundle.files[kGenerationConfig] = with_stop_tokens_in(bundle.files[kGenerationConfig], all);
  other.contents_ = std::make_shared<const std::string>(bundle.to_text());
  return other;
}

Framing Tokenizer::framing(bool add_bos, bool add_eos) const {
  if (add_bos && !bos()) fail("{} has no BOS token; set add_bos=false", name_);
  if (add_eos && !eos()) {
    fail("{} has no EOS token; {}set add_eos=false", name_,
         type() == "huggingface" ? "put its tokenizer_config.json beside it, or " : "");
  }
  return {add_bos ? bos() : std::nullopt, add_eos ? eos() : std::nullopt};
}

void Tokenizer::check_fits(int64_t vocab_size) const {
  if (size() > vocab_size) {
    fail(
        "{} has {} tokens but vocab_size is {}; raise vocab_size, or use the model's own tokenizer",
        name_, size(), vocab_size);
  }
}

const Tokens& Tokenizer::special_tokens() const { return codec_->special; }

Tokens Tokenizer::encode(std::string_view text) const {
  try {
    return codec_->encode(text);
  } catch (const Error& error) {
    fail("{} cannot encode '{}': {}", name_, excerpt(text), error.what());
  }
}

std::string Tokenizer::decode(const Tokens& tokens) const {
  for (const int32_t token : tokens) {
    if (token < 0 || token >= size()) fail("{} has no token {}; it has {}", name_, token, size());
  }
  return with_context([&] { return codec_->decode(tokens); }, "{} cannot decode", name_);
}

std::string Tokenizer::token_bytes(int32_t token) const {
  if (token < 0 || token >= size()) fail("{} has no token {}; it has {}", name_, token, size());
  return codec_->token_bytes(token);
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
