#include "weft/data/documents.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// Puts "train" or "eval" for the {}.
std::string key_for(Split split, std::string_view pattern) {
  return fmt::format(fmt::runtime(pattern), split == Split::kTrain ? "train" : "eval");
}

std::string format_by_name(const std::string& path) {
  const std::string name = to_lower(path);
  if (name.ends_with(".txt") || name.ends_with(".text")) return "text";
  if (name.ends_with(".jsonl") || name.ends_with(".json") || name.ends_with(".ndjson"))
    return "jsonl";
  fail(
      "{}: only uncompressed .txt and .jsonl files are supported yet; if it is one of those, "
      "set grain_file_type=text or jsonl",
      path);
}

Strings find_files(const Config& config, Split split) {
  const std::string key = key_for(split, "grain_{}_files");
  const std::string& pattern = config.text(key);
  if (pattern.empty()) {
    fail("{} is not set; give a glob of .txt or .jsonl files{}", key,
         split == Split::kEval ? ", or turn evaluation off with eval_interval=-1" : "");
  }
  require_local(pattern);
  Strings paths = is_file(pattern) ? Strings{pattern} : glob_files(pattern);
  if (paths.empty()) {
    fail("{}: no file matches{}", config.cite(key),
         is_directory(pattern) ? "; for a folder's files, add /*.jsonl or /*.txt" : "");
  }
  if (!config.is_set("grain_file_type")) {
    for (const std::string& path : paths) format_by_name(path);
  }
  return paths;
}

std::string only_column(const Config& config, Split split) {
  const std::string key = key_for(split, "{}_data_columns");
  const Strings columns = config.strings(key);
  if (columns.size() != 1) fail("{}: name exactly one column", config.cite(key));
  return columns[0];
}

template <typename Parse>
auto parse_record(const Corpus& corpus, int64_t record, const Parse& parse) {
  const std::string line = corpus.read(record);
  try {
    return parse(line);
  } catch (const Error& error) {
    fail("{}: {}", corpus.where(record), error.what());
  }
}

}  // namespace

DocumentFiles::DocumentFiles(const Config& config, Split split, Processes& processes)
    : split_(split),
      format_(config.is_set("grain_file_type") ? config.text("grain_file_type") : ""),
      column_(only_column(config, split)),
      corpus_(find_files(config, split), processes) {
  if (corpus_.size() == 0)
    fail("{}: the files hold no document", config.cite(key_for(split, "grain_{}_files")));
}

bool DocumentFiles::is_json(const std::string& path) const {
  return (format_.empty() ? format_by_name(path) : format_) == "jsonl";
}

Json DocumentFiles::field(const std::string& line) const {
  Json object = parse_json(line);
  if (!object.is_object())
    fail("each line must be a JSON object, such as {{\"{}\": ...}}", column_);
  if (object.contains(column_)) return std::move(object[column_]);
  Strings columns;
  for (const auto& item : object.items()) {
    if (to_lower(item.key()) == to_lower(column_)) return std::move(item.value());
    columns.push_back(item.key());
  }
  fail("there is no field '{}', only: {}. Set {}", column_, excerpt(join(columns, ", ")),
       key_for(split_, "{}_data_columns"));
}

std::string DocumentFiles::text(int64_t record) const {
  return parse_record(corpus_, record, [&](const std::string& line) {
    if (!is_json(corpus_.path(record))) return line;
    const Json value = field(line);
    if (!value.is_string()) {
      fail("the field '{}' is {}, not text{}", column_, value.type_name(),
           value.is_array() ? key_for(split_, "; for token ids, set tokenize_{}_data=false") : "");
    }
    return value.get<std::string>();
  });
}

Tokens DocumentFiles::token_ids(int64_t record, int64_t vocab_size) const {
  return parse_record(corpus_, record, [&](const std::string& line) {
    const Json ids = is_json(corpus_.path(record)) ? field(line) : Json(parse_token_ids(line));
    if (!ids.is_array()) {
      fail("the field '{}' is not a list of token ids; for text, set {}", column_,
           key_for(split_, "tokenize_{}_data=true"));
    }
    for (const Json& id : ids) {
      if (!id.is_number_integer() || id.get<int64_t>() < 0 || id.get<int64_t>() >= vocab_size) {
        fail("{} is not a token id below vocab_size={}", excerpt(dump_json(id)), vocab_size);
      }
    }
    return ids.get<Tokens>();
  });
}

Documents::Documents(const Config& config, Split split, std::optional<Tokenizer> tokenizer,
                     Processes& processes)
    : files_(config, split, processes), vocab_size_(config.integer("vocab_size")) {
  constexpr int64_t kCheckedBytes = int64_t{16} << 20;
  constexpr int64_t kCheckedRecords = 50000;
  const bool is_text = config.flag(key_for(split, "tokenize_{}_data"));
  const bool is_framed = config.flag("add_bos") || config.flag("add_eos");
  if (!tokenizer && (is_text || is_framed)) {
    fail("tokenizer_path is not set; {}",
         is_text ? "give a SentencePiece model, which `weft tokenizer train` makes"
                 : "give one for its BOS and EOS tokens, or set add_bos=false add_eos=false");
  }
  if (tokenizer) framing_ = tokenizer->framing(config.flag("add_bos"), config.flag("add_eos"));
  if (is_text) tokenizer_ = std::move(tokenizer);

  int64_t checked = 0;
  for (int64_t record = 0;
       record < std::min(corpus().size(), kCheckedRecords) && checked < kCheckedBytes; ++record) {
    checked += corpus().bytes(record);
    if (record % processes.size() != processes.rank()) continue;
    if (is_text) {
      files_.text(record);
    } else {
      files_.token_ids(record, vocab_size_);
    }
  }
}

Tokens Documents::tokens(int64_t record) const {
  const Tokens own =
      tokenizer_ ? tokenizer_->encode(files_.text(record)) : files_.token_ids(record, vocab_size_);
  return own.empty() ? own : framing_.apply(own);
}

}  // namespace weft
