#include "weft/data/examples/example.h"

#include "weft/base/error.h"
#include "weft/image/picture.h"

namespace weft {
namespace {

constexpr size_t kMaxImages = 256;

// In a table's image, or in a part of a message.
const OrderedJson* image_within(const OrderedJson& value) {
  if (!value.is_object()) return nullptr;
  for (const char* name : {"image", "image_url", "bytes", "path", "url"}) {
    for (const auto& [key, member] : value.get_ref<const OrderedJson::object_t&>()) {
      if (!member.is_null() && to_lower(key) == name) return &member;
    }
  }
  return nullptr;
}

}  // namespace

void add_images(const OrderedJson& value, Example& example) {
  if (value.is_binary()) {
    example.images.push_back({{value.get_binary().begin(), value.get_binary().end()}});
  } else if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    if (to_lower(text.substr(0, 8)).starts_with("http:/") ||
        to_lower(text.substr(0, 8)) == "https://")
      fail("images are not downloaded; save {} beside the data, and give its path", excerpt(text));
    if (!text.empty())
      example.images.push_back(is_data_url(text) ? Example::Image{read_image(text)}
                                                 : Example::Image{"", text});
  } else if (value.is_array()) {
    for (const OrderedJson& one : value) add_images(one, example);
  } else if (const OrderedJson* inner = image_within(value)) {
    add_images(*inner, example);
  } else if (!value.is_null() && !value.contains("type")) {  // A part may only mark the place.
    fail("an image must be a path, a data URL or a file's bytes, not this {}", value.type_name());
  }
  if (example.images.size() > kMaxImages) fail("an example has at most {} images", kMaxImages);
}

void locate_example(Record& record, const std::string& file, const std::string& where) {
  Example& example = *record.example;
  example.where = where;
  for (Example::Image& image : example.images) {
    const auto read = [&] { return read_image(example.image_roots.resolve(file, image.path)); };
    if (!image.path.empty()) image.contents = with_context(read, "{}", where);
    record.example_bytes += std::ssize(image.contents);
  }
  for (const OrderedJson& answer : example.answers)
    record.example_bytes += std::ssize(OrderedJson::to_msgpack(example.prompt)) +
                            std::ssize(OrderedJson::to_msgpack(answer));
}

}  // namespace weft
