#include <atomic>
#include <bit>
#include <bitset>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/io/json.h"
#include "weft/tokenizer/huggingface/stages.h"
#include "weft/tokenizer/merging.h"
#include "weft/tokenizer/token_table.h"

namespace weft::huggingface {
namespace {

std::string text_or_empty(const Json& spec, const char* name) {
  return spec.contains(name) && !spec[name].is_null() ? spec[name].get<std::string>() : "";
}

class MergeTable {
 public:
  explicit MergeTable(size_t count) : slots_(std::bit_ceil(2 * count + 1)) {}

  void set(int32_t left, int32_t right, Merge merge) {
    slots_[place_of(left, right)] = {left, right, merge};
  }
  Merge find(int32_t left, int32_t right) const { return slots_[place_of(left, right)].merge; }

 private:
  struct Slot {
    int32_t left = -1;
    int32_t right = -1;
    Merge merge;
  };

  size_t place_of(int32_t left, int32_t right) const {
    const size_t mask = slots_.size() - 1;
    for (size_t at = (uint64_t{1} * left * kMaxTokens + right) * 0x9E3779B97F4A7C15 >> 36;; ++at) {
      const Slot& slot = slots_[at & mask];
      if (slot.left < 0 || (slot.left == left && slot.right == right)) return at & mask;
    }
  }

  std::vector<Slot> slots_;
};

class Bpe final : public Model {
 public:
  explicit Bpe(const Json& spec)
      : merges_(spec.at("merges").size()),
        prefix_(text_or_empty(spec, "continuing_subword_prefix")),
        suffix_(text_or_empty(spec, "end_of_word_suffix")),
        fuses_unknown_(spec.value("fuse_unk", false)),
        takes_whole_words_(spec.value("ignore_merges", false)) {
    if (const Json dropout = spec.value("dropout", Json()); !dropout.is_null() && dropout != 0)
      fail("BPE dropout is not supported; set it to null");
    for (const auto& item : spec.at("vocab").items()) {
      const int64_t id = json_count(item.value(), "a token's id");
      if (id >= kMaxTokens) fail("a token's id must be below {}", kMaxTokens);
      if (id >= std::ssize(vocabulary)) vocabulary.resize(id + 1);
      table_.set(vocabulary[id] = item.key(), static_cast<int32_t>(id));
    }
    reaches_itself_ = std::vector<std::atomic<bool>>(vocabulary.size());
    if (const std::string name = text_or_empty(spec, "unk_token"); !name.empty())
      unknown_ = table_.find(name);
    const bool falls_back = spec.value("byte_fallback", false);
    for (int byte = 0; byte < 256; ++byte)
      byte_ids_.push_back(falls_back ? table_.find(byte_token(byte)) : -1);
    // A character that is dropped lets its neighbours merge.
    const bool lacks_bytes = falls_back && unknown_ < 0 && std::ranges::min(byte_ids_) < 0;
    cuts_at_spaces_ = !lacks_bytes && table_.find(kSpaceMark) >= 0 && !takes_whole_words_ &&
                      prefix_.empty() && suffix_.empty();
    int32_t rank = 0;
    for (const Json& merge : spec["merges"])
      add_merge(merge.is_string() ? split(merge.get<std::string>(), ' ') : merge.get<Strings>(),
                rank++);
  }

  // SentencePiece-style files give a whole text as one word.
  void append_tokens(std::string_view word, Tokens& tokens) const override {
    if (!cuts_at_spaces_) return append_word(word, tokens);
    for_each_word(word, merges_before_space_,
                  [&](std::string_view part) { append_word(part, tokens); });
  }

 private:
  void add_merge(const Strings& pair, int32_t rank) {
    if (pair.size() != 2 || pair[0].empty() || pair[1].size() < prefix_.size())
      fail("merge {} is not two tokens", rank + 1);
    const int32_t left = table_.find(pair[0]);
    const int32_t right = table_.find(pair[1]);
    const int32_t both = table_.find(pair[0] + pair[1].substr(prefix_.size()));
    if (left < 0 || right < 0 || both < 0) fail("merge {} is not in the vocabulary", rank + 1);
    merges_.set(left, right, {rank, both});
    if (!pair[1].starts_with(kSpaceMark)) return;
    merges_before_space_.set(static_cast<unsigned char>(pair[0].back()));
    // These do not spell the text that they stand for.
    if (left == unknown_ || pair[0].find("<0x") != std::string::npos) cuts_at_spaces_ = false;
  }

  void append_word(std::string_view word, Tokens& tokens) const {
    const int32_t whole = table_.find(word);
    if (whole >= 0 &&
        (takes_whole_words_ || reaches_itself_[whole].load(std::memory_order_relaxed)))
      return tokens.push_back(whole);
    const size_t first = tokens.size();
    append_characters(word, tokens);
    merge_pairs(tokens, first, [&](int32_t left, int32_t right, int32_t, int32_t) {
      return merges_.find(left, right);
    });
    if (tokens.size() == first + 1 && tokens.back() == whole)
      reaches_itself_[whole].store(true, std::memory_order_relaxed);
  }

  void append_characters(std::string_view word, Tokens& tokens) const {
    const auto byte_id = [&](char byte) { return byte_ids_[static_cast<unsigned char>(byte)]; };
    bool was_unknown = false;
    std::string affixed;
    for (size_t at = 0; at < word.size();) {
      std::string_view symbol = word.substr(at, character_bytes(word[at]));
      const bool is_first = at == 0;
      at += symbol.size();
      if (!prefix_.empty() || !suffix_.empty()) {
        symbol = affixed =
            (is_first ? "" : prefix_) + std::string(symbol) + (at == word.size() ? suffix_ : "");
      }
      const bool follows_unknown = std::exchange(was_unknown, false);
      if (const int32_t id = table_.find(symbol); id >= 0) {
        tokens.push_back(id);
      } else if (std::ranges::all_of(symbol, [&](char byte) { return byte_id(byte) >= 0; })) {
        for (const char byte : symbol) tokens.push_back(byte_id(byte));
      } else if (unknown_ >= 0) {
        if (!(follows_unknown && fuses_unknown_)) tokens.push_back(unknown_);
        was_unknown = true;
      }
    }
  }

  TokenTable table_;
  MergeTable merges_;
  std::string prefix_;
  std::string suffix_;
  bool fuses_unknown_;
  bool takes_whole_words_;
  int32_t unknown_ = -1;
  Tokens byte_ids_;
  bool cuts_at_spaces_ = false;
  std::bitset<256> merges_before_space_;
  // By token: its own text has been seen to merge into it, so that need not be done again.
  mutable std::vector<std::atomic<bool>> reaches_itself_;
};

}  // namespace

std::string byte_token(int byte) { return fmt::format("<0x{:02X}>", byte); }

std::unique_ptr<Model> read_bpe(const Json& spec) { return std::make_unique<Bpe>(spec); }

}  // namespace weft::huggingface
