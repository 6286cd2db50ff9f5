#include "weft/tokenizer/gguf_vocabulary.h"

#include <algorithm>
#include <set>

#include "weft/base/error.h"
#include "weft/tokenizer/huggingface/definition.h"
#include "weft/tokenizer/huggingface/stages.h"
#include "weft/tokenizer/sentencepiece/model_facts.h"
#include "weft/tokenizer/token_table.h"

namespace weft {
namespace {

constexpr const char* kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// llama.cpp has no patterns in its files, but knows each by the name of a model that uses it.
struct NamedPreTokenizer {
  const char* name;
  Strings patterns;
  bool ignores_merges = false;  // A word that is a token is taken whole.
};

std::vector<NamedPreTokenizer> named_pre_tokenizers() {
  const std::string endings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto plain = [&](const char* digits) {
    return endings + '|' + lead + R"(\p{L}+|)" + digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;
  };
  const auto cased = [&](const std::string& ending, const char* digits) {
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{5})",
                       lead, R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])",
                       ending, digits, spaces);
  };
  return {
      {"gpt-2", {kGpt2Words}},
      {"smollm", {R"(\p{N})", kGpt2Words}},
      {"llama-bpe", {plain(R"(\p{N}{1,3})")}, true},
      {"dbrx", {plain(R"(\p{N}{1,3})")}},
      {"qwen2", {plain(R"(\p{N})")}},
      {"qwen35",
       {endings + '|' + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces}},
      {"gpt-4o", {cased(endings + '?', R"(\p{N}{1,3})")}},
      {"tekken", {cased("", R"(\p{N})")}, true},
      {"deepseek-v3",
       {R"(\p{N}{1,3})", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|)"
        R"( ?[\p{P}\p{S}]+[\r\n]*)" +
            spaces}}};
}

[[noreturn]] void refuse_stage(const Json& stage) {
  fail("llama.cpp has nothing like its stage {}", excerpt(dump_json(stage)));
}

Strings merge_parts(const Json& merge) {
  return merge.is_string() ? split(merge.get<std::string>(), ' ') : merge.get<Strings>();
}

// Reads a tokenizer.json.
class GgufVocabularyReader {
 public:
  GgufVocabularyReader(Json spec, bool is_for_chat)
      : spec_(std::move(spec)), is_for_chat_(is_for_chat) {
    for (const auto& [stage, field] :
         {std::pair("normalizer", "normalizers"), {"pre_tokenizer", "pretokenizers"}}) {
      for (const Json* step :
           huggingface::steps_of(spec_[stage], field, huggingface::kMaxTextSteps)) {
        if (!step->is_null()) stages_.push_back(*step);
      }
    }
  }

  GgufVocabulary read() && {
    const Json& model = spec_["model"];
    if (!model.contains("merges")) fail("it is a Unigram model, and Weft writes only BPE as GGUF");
    for (const char* field : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (const Json affix = model.value(field, Json()); !affix.is_null() && affix != Json(""))
        fail("llama.cpp has nothing like its {}", field);
    }
    for (const auto& item : model["vocab"].items())
      set(item.value(), item.key(), GgufVocabulary::kNormal);
    const bool is_byte_level = !stages_.empty() && stages_.back()["type"] == "ByteLevel";
    for (const Json& token : spec_["added_tokens"]) add(token, is_byte_level);
    is_byte_level ? read_byte_level() : read_sentencepiece_style();
    return std::move(vocabulary_);
  }

 private:
  void set(size_t id, const std::string& text, int32_t kind) {
    vocabulary_.tokens.resize(std::max(vocabulary_.tokens.size(), id + 1));
    vocabulary_.kinds.resize(vocabulary_.tokens.size(), GgufVocabulary::kUnused);
    vocabulary_.tokens[id] = text;
    vocabulary_.kinds[id] = kind;
  }

  void add(const Json& token, bool is_byte_level) {
    const std::string text = token["content"];
    const bool is_special = token["special"];
    // Such as Gemma's runs of spaces, which a text reaches by merges.
    if (!is_byte_level && !is_special && text.find("▁") != std::string::npos &&
        spec_["model"]["vocab"].contains(text))
      return;
    set(token["id"], text, is_special ? GgufVocabulary::kControl : GgufVocabulary::kUserDefined);
    const bool takes_a_space =
        token["normalized"] == true && !stages_.empty() && stages_.front()["type"] == "Prepend";
    if (has_odd_token_ || !(takes_a_space || token["lstrip"] == true || token["rstrip"] == true ||
                            token["single_word"] == true))
      return;
    has_odd_token_ = true;
    vocabulary_.differences.push_back(
        fmt::format("it ignores what stands beside added tokens such as '{}'", excerpt(text)));
  }

  Strings split_patterns() {
    Strings patterns;
    for (const Json& stage : stages_) {
      const Json& type = stage["type"];
      const std::string pattern = stage.value("pattern", Json::object()).value("Regex", "");
      // The known patterns that end so match all of a text, which leaves nothing to remove.
      const bool isolates = stage.value("invert", false)
                                ? stage["behavior"] == "Removed" && pattern.ends_with(R"(|\s+)")
                                : stage.value("behavior", "") == "Isolated";
      if (type == "NFC") {
        vocabulary_.composes = true;
      } else if (type == "Digits" && stage.value("individual_digits", false)) {
        patterns.emplace_back(R"(\p{N})");
      } else if (type == "Split" && isolates && !pattern.empty()) {
        patterns.push_back(replace_all(replace_all(pattern, "\r", "\\r"), "\n", "\\n"));
      } else if (&stage != &stages_.back() || stage.value("add_prefix_space", true)) {
        refuse_stage(stage);
      } else if (stage.value("use_regex", true)) {
        patterns.emplace_back(kGpt2Words);
      }
    }
    return patterns;
  }

  void read_byte_level() {
    const Strings patterns = split_patterns();
    const bool ignores_merges = spec_["model"].value("ignore_merges", false);
    std::optional<NamedPreTokenizer> found;
    for (const NamedPreTokenizer& known : named_pre_tokenizers()) {
      if (known.patterns == patterns && (!found || known.ignores_merges == ignores_merges))
        found = known;
    }
    if (!found) {
      fail("Weft knows no name of llama.cpp's for a pre-tokenizer with the patterns '{}'",
           excerpt(join(patterns, "', '")));
    }
    vocabulary_.pre_tokenizer = found->name;
    for (const Json& merge : spec_["model"]["merges"])
      vocabulary_.merges.push_back(join(merge_parts(merge), " "));
    if (found->ignores_merges != ignores_merges) note_unreached_words();
  }

  // Whether merges are ignored matters only for the tokens that they do not build.
  void note_unreached_words() {
    spec_["model"]["ignore_merges"] = false;
    const std::unique_ptr<huggingface::Model> merging = huggingface::read_bpe(spec_["model"]);
    int64_t unreached = 0;
    for (int32_t id = 0; id < std::ssize(vocabulary_.tokens); ++id) {
      if (vocabulary_.kinds[id] != GgufVocabulary::kNormal) continue;
      Tokens built;
      merging->append_tokens(vocabulary_.tokens[id], built);
      if (built != Tokens{id}) ++unreached;
    }
    if (unreached == 0) return;
    vocabulary_.differences.push_back(fmt::format(
        "it cannot be told ignore_merges, which bears on {} words of the vocabulary", unreached));
  }

  void read_spaces() {
    const Json marks = huggingface::replace_stage("String", " ", "▁");
    bool marks_spaces = false;
    for (const Json& stage : stages_) {
      // Gemma's files split at the spaces that their normalizer has replaced.
      const bool is_idle = marks_spaces && stage["type"] == "Split" &&
                           !stage.value("invert", false) && stage["pattern"] == marks["pattern"];
      if (stage == marks) {
        marks_spaces = true;
      } else if (stage["type"] == "Prepend" && stage.value("prepend", "") == "▁") {
        vocabulary_.adds_space = true;
      } else if (stage["type"] == "Metaspace" && stage.value("replacement", "") == "▁" &&
                 !stage.value("split", true)) {
        marks_spaces = true;
        read_prepend_scheme(huggingface::prepend_scheme(stage));
      } else if (!is_idle && !keeps_a_first_space(stage)) {
        refuse_stage(stage);
      }
    }
    if (!marks_spaces) fail("it is neither byte-level nor in SentencePiece's style");
  }

  // How a legacy tokenizer.model gets its added space even before a space.
  static bool keeps_a_first_space(const Json& stage) {
    return stage == huggingface::replace_stage("Regex", R"(\A▁)", "▁▁");
  }

  void read_prepend_scheme(const std::string& scheme) {
    if (scheme == "never") return;
    vocabulary_.adds_space = scheme == "always" || !is_for_chat_;
    if (std::ranges::any_of(stages_, keeps_a_first_space)) return;
    vocabulary_.differences.emplace_back(
        scheme == "always" ? "it adds a space even to a text that starts with one"
        : is_for_chat_     ? "so that conversations match, it adds no space before a plain prompt"
                           : "it adds a space after each special token, and before a first space");
  }

  // llama.cpp merges any two pieces that spell a token, the best score first.
  void read_sentencepiece_style() {
    const Json& model = spec_["model"];
    read_spaces();
    if (!model.value("byte_fallback", false)) fail("llama.cpp needs byte_fallback");
    TokenTable ids;
    for (const auto& item : model["vocab"].items()) ids.set(item.key(), item.value());
    for (int byte = 0; byte < 256; ++byte) {
      if (const int32_t id = ids.find(huggingface::byte_token(byte)); id >= 0)
        vocabulary_.kinds[id] = GgufVocabulary::kByte;
    }
    if (const Json unknown = model.value("unk_token", Json()); unknown.is_string()) {
      if (const int32_t id = ids.find(unknown.get<std::string>()); id >= 0)
        vocabulary_.kinds[id] = GgufVocabulary::kUnknown;
    }
    const Json& merges = model["merges"];
    vocabulary_.scores.assign(vocabulary_.tokens.size(), -static_cast<float>(merges.size()));
    std::set<std::pair<int32_t, size_t>> cuts;
    for (size_t rank = merges.size(); rank-- > 0;) {
      const Strings parts = merge_parts(merges[rank]);
      const int32_t id = ids.find(parts[0] + parts[1]);
      vocabulary_.scores.at(id) = -static_cast<float>(rank);
      cuts.emplace(id, parts[0].size());
    }
    require_every_cut(ids, cuts);
  }

  void require_every_cut(const TokenTable& ids, const std::set<std::pair<int32_t, size_t>>& cuts) {
    const auto is_normal = [&](int32_t id) {
      return id >= 0 && vocabulary_.kinds[id] == GgufVocabulary::kNormal;
    };
    for (int32_t id = 0; id < std::ssize(vocabulary_.tokens); ++id) {
      const std::string_view text = vocabulary_.tokens[id];
      for (size_t at = 1; is_normal(id) && at < text.size(); ++at) {
        if (is_normal(ids.find(text.substr(0, at))) && is_normal(ids.find(text.substr(at))) &&
            !cuts.contains({id, at}))
          fail("llama.cpp would merge '{}' and '{}', as SentencePiece does, and its merges do not",
               excerpt(text.substr(0, at)), excerpt(text.substr(at)));
      }
    }
  }

  Json spec_;
  bool is_for_chat_;
  std::vector<Json> stages_;
  GgufVocabulary vocabulary_;
  bool has_odd_token_ = false;
};

GgufVocabulary vocabulary_of_pieces(const ModelFacts& facts) {
  if (!facts.is_bpe()) fail("it is not a BPE model, and Weft writes only those as GGUF");
  if (!facts.falls_back_to_bytes) fail("llama.cpp needs byte_fallback");
  if (!facts.character_map.empty() || facts.removes_extra_spaces || !facts.marks_spaces ||
      facts.has_spaces_as_suffix)
    fail("it normalizes text, which llama.cpp does not do for SentencePiece's BPE");
  GgufVocabulary vocabulary = {.adds_space = facts.adds_first_space};
  for (const ModelFacts::Piece& piece : facts.pieces) {
    // llama.cpp looks for these before it marks the spaces.
    const bool is_whole = piece.kind == ModelFacts::kUserDefined;
    vocabulary.tokens.push_back(is_whole ? replace_all(piece.text, "▁", " ") : piece.text);
    vocabulary.kinds.push_back(piece.kind);
    vocabulary.scores.push_back(piece.score);
  }
  if (facts.adds_first_space &&
      std::ranges::count(vocabulary.kinds, GgufVocabulary::kUserDefined) > 0)
    vocabulary.differences.emplace_back("it adds a space after each user-defined piece");
  return vocabulary;
}

// llama.cpp aborts at a spelling that two ids share. An added token, which comes later, keeps it.
void fill_vocabulary(GgufVocabulary& vocabulary, int64_t size) {
  vocabulary.tokens.resize(size);
  vocabulary.kinds.resize(size, GgufVocabulary::kUnused);
  if (!vocabulary.is_byte_level()) vocabulary.scores.resize(size);
  TokenTable seen;
  for (int64_t id = size; id-- > 0;) {
    std::string& text = vocabulary.tokens[id];
    if (text.empty() || seen.find(text) >= 0) {
      text = fmt::format("[PAD{}]", id);
      vocabulary.kinds[id] = GgufVocabulary::kUnused;
    }
    seen.set(text, 0);
  }
}

}  // namespace

GgufVocabulary gguf_vocabulary(const Tokenizer& tokenizer, int64_t size, bool is_for_chat) {
  GgufVocabulary vocabulary;
  if (tokenizer.type() == "sentencepiece") {
    vocabulary = vocabulary_of_pieces(ModelFacts(tokenizer.file_contents()));
  } else {
    huggingface::Definition definition =
        huggingface::Definition::of(tokenizer.type() == "huggingface"
                                        ? TokenizerBundle::from_text(tokenizer.file_contents())
                                        : TokenizerBundle{.files = tokenizer.transformers_files()});
    vocabulary = GgufVocabularyReader(std::move(definition.spec), is_for_chat).read();
  }
  fill_vocabulary(vocabulary, size);
  return vocabulary;
}

}  // namespace weft
