#pragma once

#include <memory>

#include "weft/data/examples/row_shapes.h"
#include "weft/data/options.h"

namespace weft {

// Which of a row's fields make an example. Its errors leave it to the caller to
// say where.
class ExampleFields {
 public:
  ExampleFields(const ExampleOptions& options, const Setting<Strings>& columns, Split split,
                RowReading reading);

  // Takes every named field, and gives the row itself as the example's prompt.
  static ExampleFields whole_rows();
  // From now on a conversation may end before the assistant has spoken.
  void allow_unanswered() { options_.needs_answer = false; }

  bool has_images() const { return options_.reads_images; }
  // How rows with these fields are read.
  RowReading reading_of(const Strings& fields) const;
  // The places of those that it needs, among a file's.
  std::vector<size_t> find_in(const Strings& fields) const;
  // `row` is an object, in which bytes may be JSON's binary values. The record is empty if the row
  // has no weight.
  Record read(OrderedJson row, bool is_from_table = false) const;

 private:
  struct Selected {
    size_t place;
    FieldMeaning meaning;
    bool is_named = false;
  };

  std::vector<Selected> select(const Strings& fields) const;
  std::vector<Selected> select_named(const Strings& fields, const Strings& names) const;
  std::vector<Selected> select_own(const Strings& fields) const;
  bool is_passed_over(const std::string& name, FieldKind kind) const;
  [[noreturn]] void refuse_shape(const Strings& fields) const;
  std::vector<size_t> find_images(const Strings& fields) const;
  bool is_pair_among_labels(const Strings& fields) const;
  size_t place_of_label(const Strings& fields) const;
  bool take_label(OrderedJson& row) const;
  void read_images(const OrderedJson& row, const Strings& fields, Example& example) const;

  ShapeOptions options_;
  std::string key_;
  Strings names_;        // Empty if the fields' own names tell what they are.
  Strings ignored_;      // Plain names.
  Strings image_names_;  // In a run that reads no images, these must be empty.
  ImageRoots image_roots_;
  bool requires_images_;
  std::string placeholder_;
  std::string label_name_;                      // Empty if it has a usual one.
  std::shared_ptr<const ExampleFields> pairs_;  // For those of KTO's rows that are pairs.
  bool keeps_rows_ = false;
};

}  // namespace weft
