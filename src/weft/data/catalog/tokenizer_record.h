#pragma once

#include "weft/data/catalog/catalog.h"

// A folder from `weft data tokenize` says which tokenizer made its ids, and holds a copy of it.
// Folders of version 1, like Megatron's own, have neither file.
namespace weft {

inline constexpr const char* kTokenRecordFile = "weft-tokens.json";

struct TokenizerRecord {
  Tokenizer load() const;
  // Throws if its ids stand for other tokens than those of `tokenizer`, which messages call `name`.
  void require_ids_of(const Tokenizer& tokenizer, const std::string& name) const;

  std::string folder;
  std::string checksum;
};

void record_tokenizer(const std::string& folder, const Tokenizer& tokenizer);
// Whether the path is of one of the two files that this writes.
bool is_tokenizer_record(const std::string& path);
// Those beside the sets' token files, one for each tokenizer.
std::vector<TokenizerRecord> tokenizer_records(const std::vector<FileSet>& sets);

}  // namespace weft
