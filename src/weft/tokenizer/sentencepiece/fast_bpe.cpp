#include "weft/tokenizer/sentencepiece/fast_bpe.h"

#include "weft/base/text.h"
#include "weft/base/utf8.h"
#include "weft/io/json.h"
#include "weft/tokenizer/merging.h"

namespace weft {

std::unique_ptr<FastBpe> FastBpe::for_model(const ModelFacts& facts) {
  const auto is_odd = [](const ModelFacts::Piece& piece) {
    const bool is_reserved =
        piece.kind == ModelFacts::kControl || piece.kind == ModelFacts::kUnknown;
    return piece.kind == ModelFacts::kUnused || !is_utf8(piece.text) ||
           (is_reserved && piece.text.size() <= character_bytes(piece.text[0]));
  };
  const bool suits = facts.is_bpe() && facts.falls_back_to_bytes && facts.character_map.empty() &&
                     facts.marks_spaces && !facts.removes_extra_spaces &&
                     !facts.has_spaces_as_suffix && std::ranges::none_of(facts.pieces, is_odd);
  return suits ? std::make_unique<FastBpe>(facts) : nullptr;
}

FastBpe::FastBpe(const ModelFacts& facts)
    : adds_first_space_(facts.adds_first_space),
      byte_ids_(256),
      reaches_itself_(facts.pieces.size()) {
  std::vector<float> scores;
  for (const ModelFacts::Piece& piece : facts.pieces) scores.push_back(piece.score);
  std::ranges::sort(scores, std::greater());
  for (const ModelFacts::Piece& piece : facts.pieces) {
    const auto id = static_cast<int32_t>(ranks_.size());
    ranks_.push_back(static_cast<int32_t>(
        std::ranges::lower_bound(scores, piece.score, std::greater()) - scores.begin()));
    if (piece.kind == ModelFacts::kByte)
      byte_ids_.at(std::stoi(piece.text.substr(3), nullptr, 16)) = id;
    if (piece.kind == ModelFacts::kUserDefined) user_defined_.add(piece.text, id, Json::object());
    if (piece.kind != ModelFacts::kNormal) continue;
    table_.set(piece.text, id);
    for (size_t at = 0; (at = piece.text.find(kSpaceMark, at + 1)) != std::string::npos;)
      merges_before_space_.set(static_cast<unsigned char>(piece.text[at - 1]));
  }
}

Tokens FastBpe::encode(std::string_view text) const {
  Tokens tokens;
  tokens.reserve(text.size() / 3);
  std::string marked = replace_all(text, " ", kSpaceMark);
  if (adds_first_space_ && !text.empty()) marked.insert(0, kSpaceMark);
  user_defined_.split(marked, true, tokens, [&](std::string_view part, bool /*is_start*/) {
    for_each_word(part, merges_before_space_,
                  [&](std::string_view word) { append_word(word, tokens); });
  });
  return tokens;
}

void FastBpe::append_word(std::string_view word, Tokens& tokens) const {
  const int32_t whole = table_.find(word);
  if (whole >= 0 && reaches_itself_[whole].load(std::memory_order_relaxed))
    return tokens.push_back(whole);
  // A character that is no token may still merge, so until then it is minus its place, less one.
  thread_local std::vector<size_t> starts;
  thread_local Tokens symbols;
  starts.clear();
  symbols.clear();
  for (size_t at = 0; at < word.size(); at += character_bytes(word[at])) {
    const int32_t id = table_.find(word.substr(at, character_bytes(word[at])));
    symbols.push_back(id >= 0 ? id : -1 - static_cast<int32_t>(at));
    starts.push_back(at);
  }
  starts.push_back(word.size());
  merge_pairs(symbols, 0, [&](int32_t, int32_t, int32_t from, int32_t to) {
    const int32_t id = table_.find(word.substr(starts[from], starts[to] - starts[from]));
    return id < 0 ? Merge() : Merge{ranks_[id], id};
  });
  if (whole >= 0 && symbols.size() == 1)
    reaches_itself_[whole].store(true, std::memory_order_relaxed);
  for (const int32_t symbol : symbols) {
    if (symbol >= 0) {
      tokens.push_back(symbol);
      continue;
    }
    for (const unsigned char byte : word.substr(-1 - symbol, character_bytes(word[-1 - symbol])))
      tokens.push_back(byte_ids_[byte]);
  }
}

}  // namespace weft
