#pragma once

#include <vector>

#include "weft/base/function_ref.h"
#include "weft/base/text.h"
#include "weft/data/examples/field_names.h"
#include "weft/io/json.h"

namespace weft {

// Null, an empty list or object, or only white space.
bool is_blank(const OrderedJson& value);
// Null unless the value is an object that has it.
const OrderedJson& member_named(const OrderedJson& value, std::string_view key);
// Tables often hold a list or an object as its JSON. Null if the value is no such text.
OrderedJson json_in_text(const OrderedJson& value);

// The fields of a row, with an account of those that have been used, so that none is lost.
class RowFields {
 public:
  struct Field {
    // Counts it as used.
    const OrderedJson& use() {
      is_used = true;
      return *value;
    }

    std::string name;
    std::string plain;
    FieldMeaning meaning;
    const OrderedJson* value;
    bool is_named = false;  // By train_data_columns.
    bool is_used = false;
  };

  // The value must outlive this.
  void add(const std::string& name, const OrderedJson& value, FieldMeaning meaning, bool is_named);

  // Whether it has such a field, be it blank or null.
  bool has(FieldKind kind, bool only_named = false) const;
  // Those that are unused and not null, by rank.
  std::vector<Field*> all(FieldKind kind);
  // The first of those that is not blank, or null.
  Field* filled(FieldKind kind);
  // The same, or else a blank one.
  Field* best(FieldKind kind);
  // By its plain name, if it is unused and not blank.
  Field* filled(std::string_view plain);

  // Throws if an unused field bears on the text, unless it only repeats what was used, or is a
  // formatted copy of the example, whose texts these are.
  void refuse_unused(FunctionRef<Strings()> texts) const;

 private:
  std::vector<Field> fields_;
};

// Whether `part` is in `whole`, and not just within a longer word.
bool has_phrase(std::string_view whole, std::string_view part);

// How a message about a field ends.
std::string advice_to_ignore(const std::string& name);

}  // namespace weft
