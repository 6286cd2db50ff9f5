#include "weft/data/record.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/config/fine_tuning.h"
#include "weft/data/examples/exchange.h"
#include "weft/data/formats/formats.h"

namespace weft {

std::string key_for(Split split, std::string_view pattern) {
  return fmt::format(fmt::runtime(pattern), split == Split::kTrain ? "train" : "eval");
}

std::optional<size_t> find_field(const Strings& fields, const std::string& name) {
  auto found = std::ranges::find(fields, name);
  if (found == fields.end()) found = std::ranges::find(fields, to_lower(name), to_lower);
  return found == fields.end() ? std::nullopt : std::optional<size_t>(found - fields.begin());
}

std::string list_fields(const Strings& fields) {
  constexpr size_t kMostListed = 100;
  Strings listed;
  for (size_t i = 0; i < std::min(fields.size(), kMostListed); ++i)
    listed.push_back(excerpt(fields[i]));
  return listed.empty() ? "none" : join(listed, ", ");
}

Column Column::from(const Config& config, Split split) {
  if (reads_examples(config))
    return {"text", true, 0, split, std::make_shared<const ExchangeFields>(config, split)};
  const std::string key = key_for(split, "{}_data_columns");
  const Strings names = config.strings(key);
  if (names.size() != 1) fail("{}: name exactly one column", config.cite(key));
  return {names[0], config.flag(key_for(split, "tokenize_{}_data")), config.integer("vocab_size"),
          split};
}

size_t Column::find_in(const Strings& fields) const {
  if (const std::optional<size_t> found = find_field(fields, name)) return *found;
  const char* objective = find_field(fields, "chosen") ? ", or use_dpo=true"
                          : find_field(fields, "messages") || find_field(fields, "completion")
                              ? ", or use_sft=true"
                              : "";
  fail("there is no field '{}', only: {}. Set {}{}", name, list_fields(fields),
       key_for(split, "{}_data_columns"), objective);
}

Record Column::of_text(std::string_view text) const {
  if (!is_text) {
    fail("the field '{}' is not a list of token ids; for text, set {}", name,
         key_for(split, "tokenize_{}_data=true"));
  }
  if (!is_utf8(text)) fail("the field '{}' is not UTF-8 text", name);
  return {std::string(text)};
}

Record Column::of_ids(std::span<const int64_t> ids) const {
  if (is_text) {
    fail("the field '{}' is a list, not text; for token ids, set {}", name,
         key_for(split, "tokenize_{}_data=false"));
  }
  for (const int64_t id : ids) {
    if (id < 0 || id >= vocab_size)
      fail("{} is not a token id below vocab_size={}", id, vocab_size);
  }
  return {"", {ids.begin(), ids.end()}};
}

void Column::refuse(std::string_view found) const {
  fail("the field '{}' is {}, not {}", name, found, is_text ? "text" : "a list of token ids");
}

std::unique_ptr<RecordReader> open_records(const FilePart& part, const Column& column,
                                           Cursor cursor) {
  if (column.exchange && part.file->format == Format::kMegatron)
    fail("{} holds token ids, and not prompts with answers", part.file->path);
  // Lines that are read from the middle of a file have no number.
  const bool has_lines =
      part.file->format == Format::kText || part.file->format == Format::kJsonLines;
  if (cursor.offset < 0 || cursor.record < (has_lines ? -1 : 0))
    fail("the saved position is not one in {}", part.file->path);
  switch (part.file->format) {
    case Format::kText:
    case Format::kJsonLines:
      return open_lines(part, column, cursor);
    case Format::kTfRecord:
      return open_tfrecord(part, column, cursor);
    case Format::kArrayRecord:
      return open_array_record(part, column, cursor);
    case Format::kParquet:
    case Format::kArrow:
      return open_table(part, column, cursor);
    case Format::kMegatron:
      break;
  }
  return open_megatron(part, column, cursor);
}

}  // namespace weft
