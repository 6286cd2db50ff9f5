// A tiktoken file has only ranks. The pattern and the special tokens are Llama 3's, as in MaxText.
#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/base/utf8.h"
#include "weft/io/digest.h"
#include "weft/tokenizer/characters.h"
#include "weft/tokenizer/codec.h"
#include "weft/tokenizer/huggingface/classes.h"
#include "weft/tokenizer/huggingface/export.h"
#include "weft/tokenizer/merging.h"
#include "weft/tokenizer/regex.h"
#include "weft/tokenizer/token_table.h"

namespace weft {
namespace {

constexpr const char* kPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr int32_t kSpecialTokens = 256;
constexpr int32_t kEndOfTurn = 9;

std::string special_token(int32_t index, int32_t& reserved) {
  const std::map<int32_t, const char*> named = {{0, "begin_of_text"},
                                                {1, "end_of_text"},
                                                {6, "start_header_id"},
                                                {7, "end_header_id"},
                                                {kEndOfTurn, "eot_id"}};
  return named.contains(index) ? fmt::format("<|{}|>", named.at(index))
                               : fmt::format("<|reserved_special_token_{}|>", reserved++);
}

std::optional<std::pair<std::string, int64_t>> parse_line(std::string_view line) {
  const size_t space = line.find_first_of(" \t");
  if (space == std::string_view::npos) return std::nullopt;
  const std::optional<std::string> token = from_base64(line.substr(0, space));
  const std::optional<int64_t> rank = parse_integer(trim(line.substr(space)));
  if (!token || token->empty() || !rank || *rank < 0) return std::nullopt;
  return std::pair(*token, *rank);
}

class Tiktoken final : public Codec {
 public:
  explicit Tiktoken(std::string_view contents) {
    read_ranks(contents);
    const auto ordinary = static_cast<int32_t>(tokens_.size());
    for (int32_t i = 0, reserved = 0; i < kSpecialTokens; ++i) {
      special.push_back(ordinary + i);
      tokens_.push_back(special_token(i, reserved));
    }
    for (int byte = 0; byte < 256; ++byte) {
      byte_ids_.push_back(table_.find(std::string(1, static_cast<char>(byte))));
      if (byte_ids_.back() < 0) fail("it has no token for the byte {}", byte);
    }
    type = "tiktoken";
    size = std::ssize(tokens_);
    bos = ordinary;
    eos = ordinary + 1;
    other_stops = {ordinary + kEndOfTurn};
  }

  // Text that spells a special token stays text.
  Tokens encode(std::string_view text) const override {
    if (!is_utf8(text)) fail("it is not UTF-8");
    Tokens tokens;
    tokens.reserve(text.size() / 4);
    pattern_.for_each_match(text, [&](size_t start, size_t end) {
      const std::string_view word = text.substr(start, end - start);
      if (const int32_t whole = table_.find(word); whole >= 0) return tokens.push_back(whole);
      const size_t first = tokens.size();
      for (const char byte : word) tokens.push_back(byte_ids_[static_cast<unsigned char>(byte)]);
      merge_pairs(tokens, first, [&](int32_t, int32_t, int32_t from, int32_t to) {
        const int32_t id = table_.find(word.substr(from, to - from));
        return Merge{id, id};
      });
    });
    return tokens;
  }

  std::string decode(const Tokens& tokens) const override {
    std::string bytes;
    for (const int32_t token : tokens) bytes += tokens_[token];
    return to_valid_utf8(bytes);
  }

  std::string token_bytes(int32_t token) const override { return tokens_[token]; }

  NamedFiles transformers_files() const override {
    const Json bytes = huggingface::byte_level_stage(false, false);
    const Json words = huggingface::split_stage(kPattern);
    ExportedTokenizer exported = {
        .pre_tokenizer = huggingface::sequence_stage("pretokenizers", {words, bytes}),
        .decoder = bytes,
        .tokens = spellings()};
    std::vector<ScoredToken> mergeable;
    for (int32_t id = 0; id < size; ++id) {
      if (id < *bos) {
        mergeable.push_back({exported.tokens[id], -static_cast<double>(id)});
      } else {
        exported.special.push_back(id);
      }
    }
    exported.model =
        bpe_model({exported.tokens.begin(), exported.tokens.begin() + *bos}, mergeable);
    exported.model["ignore_merges"] = true;
    return exported.files(bos, eos);
  }

  Strings spellings() const override {
    Strings printable;
    for (const std::string& token : tokens_) append_as_printable(printable.emplace_back(), token);
    return printable;
  }

 private:
  void read_ranks(std::string_view contents) {
    const auto most = static_cast<int64_t>(contents.size() / 4);
    for (int64_t number = 1; !contents.empty(); ++number) {
      const size_t end = std::min(contents.find_first_of("\r\n"), contents.size());
      const std::string_view line = trim(contents.substr(0, end));
      contents.remove_prefix(end);
      contents.remove_prefix(contents.starts_with("\r\n") ? 2
                                                          : std::min<size_t>(1, contents.size()));
      if (line.empty()) continue;
      const auto parsed = parse_line(line);
      if (!parsed || parsed->second > most)
        fail("line {} is not a token in base64, a space and its rank", number);
      const auto& [token, rank] = *parsed;
      if (rank >= std::ssize(tokens_)) tokens_.resize(rank + 1);
      if (!tokens_[rank].empty() || table_.find(token) >= 0)
        fail("line {} repeats a token or a rank", number);
      table_.set(tokens_[rank] = token, static_cast<int32_t>(rank));
    }
    if (const auto gap = std::ranges::find(tokens_, ""); gap != tokens_.end())
      fail("no token has the rank {}", gap - tokens_.begin());
  }

  Regex pattern_{kPattern};
  Strings tokens_;
  TokenTable table_;
  Tokens byte_ids_;
};

}  // namespace

bool looks_like_tiktoken(std::string_view contents) {
  contents = trim(contents);
  return parse_line(contents.substr(0, contents.find_first_of("\r\n"))).has_value();
}

std::unique_ptr<Codec> read_tiktoken(std::string_view contents) {
  return std::make_unique<Tiktoken>(contents);
}

}  // namespace weft
