#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>

#include "weft/base/text.h"
#include "weft/io/share.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

enum class Split { kTrain, kEval };

// Puts "train" or "eval" for the {}.
std::string key_for(Split split, std::string_view pattern);

inline constexpr const char* kImagesAreNotRead =
    "this run reads no images. They need use_sft=true use_multimodal=true, with Gemma 3 or Llama "
    "4; for the text alone, set use_multimodal=false";

struct DataOptions;
struct Example;
class ExampleFields;

// A field's place among a file's; in another letter case or with stray spaces, failing its own.
std::optional<size_t> find_field(const Strings& fields, const std::string& name);
// For a message.
std::string list_fields(const Strings& fields);

// A document as a file holds it: text, token ids, or an example for fine-tuning.
struct Record {
  std::string text;
  Tokens ids;
  std::shared_ptr<Example> example;
  int64_t example_bytes = 0;

  int64_t bytes() const { return std::ssize(text) + 4 * std::ssize(ids) + example_bytes; }
};

// How the row of an example is read. A saved run keeps the way that it began with.
enum class RowReading {
  kEveryField,
  // Of runs whose data has a fingerprint of version 3: every field, but blank prompts and answers
  // are learnt in named columns, `prompt` and `completion`, pairs and lists of messages.
  kKeepsBlanks,
  // Of runs whose data has a fingerprint before version 3: only the prompt, the answers, the tools,
  // the template's variables and the images, each as it is stored.
  kOwnFields,
};

// The field that holds the documents. Its errors leave it to the caller to say where.
struct Column {
  static Column from(const DataOptions& options, RowReading reading = RowReading::kEveryField);

  // Then a record's stored size says little of its own.
  bool has_images() const;
  // Its place among a file's fields. Throws if it has none.
  size_t find_in(const Strings& fields) const;
  Record of_text(std::string_view text) const;
  Record of_ids(std::span<const int64_t> ids) const;
  // For a value that is neither.
  [[noreturn]] void refuse(std::string_view found) const;

  std::string name;
  bool is_text;
  int64_t vocab_size;
  Split split;
  std::shared_ptr<const ExampleFields> examples;  // For examples, in place of `name`.
  bool refuses_images = false;  // The model would read them, but a document has no place for any.
};

// Checkpoints hold these numbers. kJsonLines is also an array of rows, as the file's start tells.
enum class Format {
  kText,
  kJsonLines,
  kTfRecord,
  kArrayRecord,
  kParquet,
  kArrow,
  kMegatron,
  kCsv,
  kTsv
};

struct DataFile {
  std::string path;  // For Megatron, that of the .bin.
  int64_t size;
  Format format;
  // The records that are used.
  int64_t first = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
  bool joins_sentences = false;  // Megatron's sequences are sentences, and not documents.
  // What a data set's card may say.
  char separator = 0;      // Of CSV's cells. Without one, the header tells.
  std::string rows_field;  // Of a JSON object that holds the rows.

  bool is_csv() const { return format == Format::kCsv || format == Format::kTsv; }
  bool is_whole() const { return first == 0 && end == std::numeric_limits<int64_t>::max(); }
};

// A file is read in parts of about equal size, which hold each record once between them.
struct FilePart {
  const DataFile* file;
  int64_t index = 0;
  int64_t count = 1;

  // This part's share of `total` things.
  int64_t first_of(int64_t total) const { return rescale(total, index, count); }
  int64_t end_of(int64_t total) const { return rescale(total, index + 1, count); }
};

// A place in a part, whose meaning is its format's. Zeros are the start. Checkpoints hold these.
struct Cursor {
  int64_t offset = 0;
  int64_t record = 0;

  bool operator==(const Cursor&) const = default;
};

// All of a file's records, bad ones too, as a slice numbers them. It parses none.
int64_t count_records(const DataFile& file);

}  // namespace weft
