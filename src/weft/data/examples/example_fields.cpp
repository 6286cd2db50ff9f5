#include "weft/data/examples/example_fields.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/examples/labels.h"
#include "weft/data/examples/padding_nulls.h"
#include "weft/data/rows.h"

namespace weft {
namespace {

// OpenAI's pairs have their messages and tools within `input`. LLaMA-Factory's older ones have both
// answers in `output`.
void unfold_pair(OrderedJson& row) {
  const auto value_of = [&](const char* name) {
    const OrderedJson& value = member_named(row, name);
    return value.is_string() ? json_in_text(value) : value;
  };
  if (const OrderedJson input = value_of("input"); input.contains("messages")) {
    row.erase("input");
    for (const auto& item : input.items()) {
      if (!is_blank(member_named(row, item.key())))
        fail("'{}' is both in 'input' and beside it; keep one", excerpt(item.key()));
      row[item.key()] = item.value();
    }
  }
  if (row.contains("chosen")) return;
  if (const OrderedJson output = value_of("output"); output.is_array() && output.size() == 2) {
    row["chosen"] = output[0];
    row["rejected"] = output[1];
  }
}

bool starts_like_messages(std::string_view text) {
  return trim(text).starts_with('[') && trim(trim(text).substr(1)).starts_with('{');
}

// A cell of CSV holds a number or a truth as text.
OrderedJson scalar_in(const OrderedJson& value) {
  if (!value.is_string()) return value;
  const std::string text = replace_all(to_lower(value.get_ref<const std::string&>()), ",", ".");
  const Json parsed = parse_json_or_null(text);
  return parsed.is_number() || parsed.is_boolean() ? OrderedJson(parsed) : value;
}

// False for a row that asks to be left out.
bool has_weight(RowFields& row) {
  for (const RowFields::Field* verdict : row.all(FieldKind::kVerdict)) {
    // Except beside a completion, as in KTO's rows, a label of 0 is a class.
    const OrderedJson value = scalar_in(*verdict->value);
    const bool is_class = verdict->plain == "label" && row.filled("completion") == nullptr;
    if (value == false || (value == 0 && !is_class)) {
      fail(
          "the field '{}' is false, yet the row would be learnt from; to learn to avoid such "
          "answers, set use_dpo=true dpo.algo=kto; or remove such rows, or {}",
          verdict->name, advice_to_ignore(verdict->name));
    }
  }
  for (const RowFields::Field* field : row.all(FieldKind::kWeight)) {
    const OrderedJson weight = scalar_in(*field->value);
    if (weight == 0 || weight == false) return false;
    if (weight != 1 && weight != true && !is_blank(weight)) {
      fail(
          "the field '{}' is neither 0 nor 1, and rows are not weighted; repeat rows instead, or "
          "{}",
          field->name, advice_to_ignore(field->name));
    }
  }
  return true;
}

// KTO takes named columns for a pair only if the last is plainly a rejected answer.
bool reads_labels(const ExampleOptions& options, const Setting<Strings>& columns) {
  return options.is_unpaired && !(columns.is_set && !columns.value.empty() &&
                                  meaning_of(columns.value.back()).kind == FieldKind::kRejected);
}

}  // namespace

ExampleFields::ExampleFields(const ExampleOptions& options, const Setting<Strings>& columns,
                             Split split, RowReading reading)
    : options_{.has_preferences = options.has_preferences && !reads_labels(options, columns),
               .has_labels = reads_labels(options, columns),
               .makes_messages = options.makes_messages,
               .reads_images = options.images.has_value(),
               .refuses_stray_images = !options.image_columns.value.empty(),
               .reading = reading},
      key_(key_for(split, "{}_data_columns")),
      image_names_(options.image_columns.value),
      requires_images_(options.image_columns.is_set) {
  if (options.images) {
    image_roots_ = ImageRoots(options.data_set, options.image_root);
    placeholder_ = options.images->placeholder;
  }
  std::ranges::transform(options.ignored_columns, std::back_inserter(ignored_), plain_name);
  if (!columns.is_set) {
    if (!options_.has_labels) return;
    ExampleOptions paired = options;
    paired.is_unpaired = false;
    pairs_ = std::make_shared<const ExampleFields>(paired, columns, split, reading);
    return;
  }
  names_ = columns.value;
  if (options_.has_labels && names_.size() > 1 &&
      meaning_of(names_.back()).kind != FieldKind::kAnswer) {
    label_name_ = names_.back();
    names_.pop_back();
  }
  if (names_.size() < (options_.has_preferences ? 2U : 1U)) {
    fail("{}: name {}", columns.cited,
         options_.has_preferences ? "[prompt,chosen,rejected] or [chosen,rejected]"
                                  : "[messages] or [prompt,completion]");
  }
}

ExampleFields ExampleFields::whole_rows() {
  ExampleFields fields({}, {}, Split::kEval, RowReading::kEveryField);
  fields.keeps_rows_ = true;
  return fields;
}

// The last are the answers, and those before them make the prompt. Empty if one is missing.
std::vector<ExampleFields::Selected> ExampleFields::select_named(const Strings& fields,
                                                                 const Strings& names) const {
  using enum FieldKind;
  const size_t answers = options_.has_preferences ? 2 : 1;
  const bool has_other_prompt = names.size() > answers + 1;
  std::vector<Selected> selected;
  for (size_t i = 0; i < names.size(); ++i) {
    const size_t from_end = names.size() - i;
    FieldKind kind = kPrompt;
    if (options_.has_preferences) {
      if (from_end <= 2) kind = from_end == 1 ? kRejected : kChosen;
    } else if (from_end == 1) {
      kind = i == 0 ? kMessages : kAnswer;
    }
    // A system text or a history keeps its meaning, wherever it is named among the prompt's fields.
    const FieldKind own = meaning_of(names[i]).kind;
    if (kind == kPrompt && has_other_prompt && (own == kSystem || own == kHistory)) kind = own;
    if (const std::optional<size_t> place = find_field(fields, names[i])) {
      selected.push_back({*place, {kind, -static_cast<int>(from_end)}, true});
    } else if (!has_other_prompt || kind != own || from_end <= answers) {
      return {};  // Only a field such as Alpaca's input may be left out of a row.
    }
  }
  return selected;
}

// What RowReading::kOwnFields takes. Empty if it would have refused the row.
std::vector<ExampleFields::Selected> ExampleFields::select_own(const Strings& fields) const {
  static const std::vector<Strings> kPairs = {{"prompt", "chosen", "rejected"},
                                              {"chosen", "rejected"}};
  static const std::vector<Strings> kExamples = {
      {"messages"}, {"conversations"}, {"prompt", "completion"}};
  if (options_.reading != RowReading::kOwnFields) return {};
  for (const Strings& names : !names_.empty()            ? std::vector<Strings>{names_}
                              : options_.has_preferences ? kPairs
                                                         : kExamples) {
    std::vector<Selected> selected = select_named(fields, names);
    if (selected.empty()) continue;
    for (const char* name : {"tools", "chat_template_kwargs"}) {
      if (const std::optional<size_t> place = find_field(fields, name))
        selected.push_back({*place, meaning_of(name)});
    }
    return selected;
  }
  return {};
}

// Where the answers are settled, the row's other answers and its judge's remarks are metadata.
bool ExampleFields::is_passed_over(const std::string& name, FieldKind kind) const {
  using enum FieldKind;
  if (kind == kMetadata || contains(ignored_, plain_name(name))) return true;
  if (options_.has_preferences) {
    return kind == kAnswer || kind == kVerdict || plain_name(name) == "rationale" ||
           (!names_.empty() && (kind == kChosen || kind == kRejected));
  }
  const bool is_answer_named = !names_.empty() && meaning_of(names_.back()).kind != kPrompt;
  return kind == kRejected || (is_answer_named && (kind == kAnswer || kind == kChosen));
}

std::vector<ExampleFields::Selected> ExampleFields::select(const Strings& fields) const {
  if (std::vector<Selected> own = select_own(fields); !own.empty()) return own;
  std::vector<Selected> selected = select_named(fields, names_);
  if (selected.empty() && !names_.empty()) refuse_shape(fields);
  for (size_t place = 0; place < fields.size(); ++place) {
    const FieldMeaning meaning = meaning_of(fields[place]);
    if (!is_passed_over(fields[place], meaning.kind) &&
        std::ranges::count(selected, place, &Selected::place) == 0)
      selected.push_back({place, meaning});
  }
  return selected;
}

RowReading ExampleFields::reading_of(const Strings& fields) const {
  const bool is_other_shape =
      options_.reading == RowReading::kOwnFields && select_own(fields).empty();
  return is_other_shape ? RowReading::kKeepsBlanks : options_.reading;
}

void ExampleFields::refuse_shape(const Strings& fields) const {
  const std::string wanted =
      !names_.empty() ? '[' + join(names_, ",") + ']'
      : options_.has_labels
          ? "[prompt,completion,label], [messages,label] or [prompt,chosen,rejected]"
      : options_.has_preferences
          ? "[prompt,chosen,rejected] or [chosen,rejected]"
          : "[messages], [prompt,completion], [instruction,output] or [text]";
  fail("an example needs the fields {}, and there are only: {}. Set {}{}", wanted,
       list_fields(fields), key_,
       !options_.has_preferences && find_field(fields, "chosen") ? ", or use_dpo=true"
       : options_.has_preferences && find_label(fields)          ? ", or dpo.algo=kto"
       : find_field(fields, "role") || find_field(fields, "from")
           ? R"(; or if rows are messages, put each conversation in {"messages": [...]})"
           : ", with use_chat_template=true if two texts are a question and its answer");
}

std::vector<size_t> ExampleFields::find_images(const Strings& fields) const {
  std::vector<size_t> places;
  for (const std::string& name : image_names_) {
    const std::optional<size_t> place = find_field(fields, name);
    if (!place && requires_images_)
      fail("there is no field '{}' for images, only: {}", name, list_fields(fields));
    if (place && !contains(ignored_, plain_name(name))) places.push_back(*place);
  }
  return places;
}

bool ExampleFields::is_pair_among_labels(const Strings& fields) const {
  const auto has = [&](FieldKind kind) {
    return std::ranges::any_of(fields, [&](const std::string& name) {
      return meaning_of(name).kind == kind && !contains(ignored_, plain_name(name));
    });
  };
  return pairs_ && has(FieldKind::kChosen) && has(FieldKind::kRejected);
}

size_t ExampleFields::place_of_label(const Strings& fields) const {
  const std::optional<size_t> place =
      label_name_.empty() ? find_label(fields) : find_field(fields, label_name_);
  if (!place) {
    fail(
        "KTO needs the field '{}', and there are only: {}. In {}, name the prompt's field, the "
        "answer's and the label's",
        label_name_.empty() ? "label" : label_name_, list_fields(fields), key_);
  }
  return *place;
}

// Removes it from the row.
bool ExampleFields::take_label(OrderedJson& row) const {
  const Strings fields = field_names(row);
  const std::string& name = fields[place_of_label(fields)];
  const OrderedJson& value = row[name];
  const std::optional<bool> label = parse_label(value);
  if (!label) {
    fail("the label in the field '{}' is {}; write true or false, or 1 or 0{}", excerpt(name),
         is_blank(value)     ? "blank"
         : value.is_string() ? "'" + excerpt(value.get<std::string>()) + "'"
         : value.is_number() ? value.dump()
                             : std::string("a JSON ") + value.type_name(),
         label_name_.empty() ? "" : ". If the row is a pair, call its answers chosen and rejected");
  }
  row.erase(name);
  return *label;
}

std::vector<size_t> ExampleFields::find_in(const Strings& fields) const {
  if (is_pair_among_labels(fields)) return pairs_->find_in(fields);
  const OrderedJson unknown;
  RowFields row;
  std::vector<size_t> places;
  if (keeps_rows_) {
    for (size_t place = 0; place < fields.size(); ++place) {
      if (!fields[place].empty()) places.push_back(place);
    }
    return places;
  }
  for (const auto& [place, meaning, is_named] : select(fields)) {
    row.add(fields[place], unknown, meaning, is_named);
    places.push_back(place);
  }
  if (!has_shape(row, options_)) {
    const std::optional<size_t> both = find_field(fields, "output");
    if (!options_.has_preferences || !both) refuse_shape(fields);
    places.push_back(*both);
  }
  if (options_.has_labels) places.push_back(place_of_label(fields));
  std::ranges::copy(find_images(fields), std::back_inserter(places));
  std::ranges::sort(places);
  places.erase(std::ranges::unique(places).begin(), places.end());
  return places;
}

void ExampleFields::read_images(const OrderedJson& row, const Strings& fields,
                                Example& example) const {
  example.image_roots = image_roots_;
  if (!example.images.empty()) return;  // Messages that hold them may repeat a field that does.
  for (const size_t place : find_images(fields)) {
    const OrderedJson inner = json_in_text(row[fields[place]]);
    const OrderedJson& images = inner.is_null() ? row[fields[place]] : inner;
    if (has_images()) {
      add_images(images, example);
    } else if (!is_blank(images)) {
      fail("the field '{}' has an image, and {}", fields[place], kImagesAreNotRead);
    }
  }
}

Record ExampleFields::read(OrderedJson row, bool is_from_table) const {
  if (pairs_ && is_pair_among_labels(field_names(row)))
    return pairs_->read(std::move(row), is_from_table);
  const bool is_undesirable = options_.has_labels && !take_label(row);
  ShapeOptions options = options_;
  if (options.reading == RowReading::kOwnFields) options.reading = reading_of(field_names(row));
  if (options.reading != RowReading::kOwnFields) {
    if (is_from_table || has_padding_nulls(row)) drop_padding_nulls(row);
    if (options.has_preferences && names_.empty()) unfold_pair(row);
  }
  if (keeps_rows_) return {.example = std::make_shared<Example>(Example{std::move(row)})};
  const Strings names = field_names(row);
  RowFields fields;
  for (auto [place, meaning, is_named] : select(names)) {
    const OrderedJson& value = row[names[place]];
    // One named field may also be a document.
    if (is_named && meaning.kind == FieldKind::kMessages && value.is_string() &&
        meaning_of(names[place]).kind != FieldKind::kMessages &&
        !starts_like_messages(value.get_ref<const std::string&>()))
      meaning.kind = FieldKind::kDocument;
    fields.add(names[place], value, meaning, is_named);
  }
  if (!has_shape(fields, options)) refuse_shape(names);
  if (!has_weight(fields)) return {};

  const auto example = std::make_shared<Example>();
  example->is_undesirable = is_undesirable;
  PartReading parts;
  if (has_images()) {
    parts.image = [&](const OrderedJson& part) {
      add_images(part, *example);
      return placeholder_;
    };
  }
  read_shape(fields, options, parts, *example);
  read_images(row, names, *example);
  if (!example->images.empty() && example->answers[0].is_string())
    fail("a document has no place for images; give a prompt and an answer, or messages");
  return {.example = example};
}

}  // namespace weft
