#pragma once

#include "weft/data/examples/image_roots.h"
#include "weft/data/record.h"
#include "weft/io/json.h"

namespace weft {

// An example for fine-tuning, as a file holds it. Its prompt and answers are all text, or all lists
// of messages whose content is text.
struct Exchange {
  struct Image {
    std::string contents;
    std::string path;  // If the contents are yet to be read.
  };

  OrderedJson prompt;                // Null for two texts that have it as their common start.
  std::vector<OrderedJson> answers;  // One, or the chosen and the rejected.
  OrderedJson variables = OrderedJson::object();  // Further ones for the chat template.
  std::vector<Image> images;
  ImageRoots image_roots;
  std::string where;
};

// The fields that hold an example. Its errors leave it to the caller to say where.
class ExchangeFields {
 public:
  ExchangeFields(const Config& config, Split split);

  bool has_images() const { return reads_images_; }
  // The places of those that it needs, among a file's.
  std::vector<size_t> find_in(const Strings& fields) const;
  // `row` is an object, in which bytes may be JSON's binary values.
  Record read(const OrderedJson& row) const;

 private:
  std::vector<size_t> find_parts(const Strings& fields) const;
  std::vector<size_t> find_images(const Strings& fields) const;
  OrderedJson read_part(const std::string& name, const OrderedJson& value,
                        Exchange& exchange) const;
  OrderedJson read_message(const OrderedJson& given, Exchange& exchange) const;
  std::string read_content(const OrderedJson& content, Exchange& exchange) const;
  void settle_form(Exchange& exchange) const;

  std::string key_;
  std::vector<Strings> namings_;  // The first that a file has is taken.
  Strings image_names_;           // In a run that reads no images, these must be empty.
  ImageRoots image_roots_;
  bool reads_images_;
  bool requires_images_;
  bool has_preferences_;
  bool makes_messages_;  // Of texts.
  std::string placeholder_;
};

// Tells a record of an example where it is from, and reads the images that it names from `file`.
void locate_exchange(Record& record, const std::string& file, const std::string& where);

}  // namespace weft
