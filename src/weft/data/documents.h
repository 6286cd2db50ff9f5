#pragma once

#include <optional>
#include <string>

#include "weft/config/config.h"
#include "weft/data/corpus.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

enum class Split { kTrain, kEval };

// The documents of a split's files: a line each, as plain text or as a field of JSON.
// Every error names the file and line.
class DocumentFiles {
 public:
  DocumentFiles(const Config& config, Split split, Processes& processes = Processes::alone());

  const Corpus& corpus() const { return corpus_; }
  std::string text(int64_t record) const;
  Tokens token_ids(int64_t record, int64_t vocab_size) const;

 private:
  bool is_json(const std::string& path) const;
  Json field(const std::string& line) const;

  Split split_;
  std::string format_;  // Empty if each file's name tells.
  std::string column_;
  Corpus corpus_;
};

// Those documents as the model's tokens.
class Documents {
 public:
  // Checks the start of the data, so that most mistakes show before the first step.
  Documents(const Config& config, Split split, std::optional<Tokenizer> tokenizer,
            Processes& processes);

  const Corpus& corpus() const { return files_.corpus(); }
  // Empty for an empty document.
  Tokens tokens(int64_t record) const;

 private:
  DocumentFiles files_;
  std::optional<Tokenizer> tokenizer_;  // Only if the documents are text.
  Framing framing_;
  int64_t vocab_size_;
};

}  // namespace weft
