#include "weft/data/record.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/data/examples/example_fields.h"
#include "weft/data/formats/formats.h"
#include "weft/data/formats/megatron.h"
#include "weft/data/rows.h"

namespace weft {

std::string key_for(Split split, std::string_view pattern) {
  return fmt::format(fmt::runtime(pattern), split == Split::kTrain ? "train" : "eval");
}

std::optional<size_t> find_field(const Strings& fields, const std::string& name) {
  auto found = std::ranges::find(fields, name);
  if (found == fields.end()) found = std::ranges::find(fields, plain_name(name), plain_name);
  return found == fields.end() ? std::nullopt : std::optional<size_t>(found - fields.begin());
}

std::string list_fields(const Strings& fields) {
  constexpr size_t kMostListed = 100;
  Strings listed;
  for (size_t i = 0; i < std::min(fields.size(), kMostListed); ++i)
    listed.push_back(excerpt(fields[i]));
  return listed.empty() ? "none" : join(listed, ", ");
}

Column Column::from(const DataOptions& options, RowReading reading) {
  const Split split = options.split();
  if (options.examples) {
    return {
        "text", true, 0, split,
        std::make_shared<const ExampleFields>(*options.examples, options.columns, split, reading)};
  }
  const Strings& names = options.columns.value;
  if (names.size() != 1) fail("{}: name exactly one column", options.columns.cited);
  return {names[0], options.encoding.is_text,  options.vocab_size, split,
          nullptr,  options.model_reads_images};
}

bool Column::has_images() const { return examples && examples->has_images(); }

size_t Column::find_in(const Strings& fields) const {
  if (refuses_images && (find_field(fields, "image") || find_field(fields, "images"))) {
    fail(
        "it has images, which are read only with use_sft=true; for the text alone, set "
        "use_multimodal=false");
  }
  if (const std::optional<size_t> found = find_field(fields, name)) return *found;
  const auto has = [&](FieldKind kind) { return field_of(fields, kind).has_value(); };
  const char* objective = has(FieldKind::kChosen) ? ", or use_dpo=true"
                          : has(FieldKind::kMessages) || has(FieldKind::kAnswer)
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

int64_t count_records(const DataFile& file) {
  if (file.format == Format::kMegatron) return count_megatron_documents(file);
  if (file.format == Format::kParquet || file.format == Format::kArrow)
    return count_table_rows(file);
  const Column unused = {};
  int64_t count = 0;
  for (const auto scanner = scan_part({&file}, unused); scanner->next();) ++count;
  return count;
}

}  // namespace weft
