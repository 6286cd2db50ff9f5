#include "weft/data/examples/exchange.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/config/images.h"
#include "weft/image/picture.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

constexpr size_t kMaxMessages = 1024;
constexpr size_t kMaxImages = 256;
constexpr std::array<const char*, 2> kVariableFields = {"tools", "chat_template_kwargs"};

Strings keys_of(const OrderedJson& object) {
  Strings keys;
  for (const auto& item : object.items()) keys.push_back(item.key());
  return keys;
}

// The first of these that the object has, in any letter case; or null.
const OrderedJson& field_of(const OrderedJson& object, const Strings& names) {
  static const OrderedJson kNull;
  const Strings keys = object.is_object() ? keys_of(object) : Strings();
  for (const std::string& name : names) {
    const std::optional<size_t> found = find_field(keys, name);
    if (found && !object[keys[*found]].is_null()) return object[keys[*found]];
  }
  return kNull;
}

bool is_blank(const OrderedJson& value) { return value.empty() || value == OrderedJson(""); }

// Tables and records often hold a list or an object as its JSON.
OrderedJson unwrapped(const OrderedJson& value) {
  if (!value.is_string()) return value;
  return parse_ordered_json(value.get_ref<const std::string&>());
}

void add_images(const OrderedJson& value, Exchange& exchange) {
  if (value.is_binary()) {
    exchange.images.push_back({{value.get_binary().begin(), value.get_binary().end()}});
  } else if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    if (to_lower(text.substr(0, 8)).starts_with("http:/") ||
        to_lower(text.substr(0, 8)) == "https://")
      fail("images are not downloaded; save {} beside the data, and give its path", excerpt(text));
    if (!text.empty())
      exchange.images.push_back(is_data_url(text) ? Exchange::Image{read_image(text)}
                                                  : Exchange::Image{"", text});
  } else if (value.is_array()) {
    for (const OrderedJson& one : value) add_images(one, exchange);
  } else if (const OrderedJson& inner = field_of(value, {"bytes", "path", "url"});
             !inner.is_null()) {
    add_images(inner, exchange);
  } else if (!value.is_null()) {
    fail("an image must be a path, a data URL or a file's bytes, not this {}", value.type_name());
  }
  if (exchange.images.size() > kMaxImages) fail("an example has at most {} images", kMaxImages);
}

// ShareGPT's names count too.
std::string role_named(const OrderedJson& given) {
  std::string role = given.is_string() ? to_lower(trim(given.get_ref<const std::string&>())) : "";
  if (role == "human") return "user";
  if (role == "gpt" || role == "model") return "assistant";
  if (contains({"system", "developer", "user", "assistant", "tool", "ipython"}, role)) return role;
  if (!given.is_string())
    fail(R"(it has no role; write it like {{"role": "user", "content": "..."}})");
  fail("its role is '{}', and not system, user, assistant or tool", excerpt(role));
}

OrderedJson as_messages(const OrderedJson& part, const char* role) {
  return part.is_string() ? OrderedJson::array({{{"role", role}, {"content", part}}}) : part;
}

void check_conversation(const OrderedJson& prompt, const OrderedJson& answer) {
  Strings roles;
  for (const OrderedJson* part : {&prompt, &answer}) {
    for (const OrderedJson& message : *part) roles.push_back(message["role"]);
  }
  if (std::count(roles.begin() + std::ssize(prompt), roles.end(), "assistant") == 0)
    fail("there is no message of the assistant to learn from");
  if (roles[0] == "assistant")
    fail("the conversation starts with the assistant, who has nothing to answer");
  if (const auto late = std::find(roles.begin() + 1, roles.end(), "system"); late != roles.end())
    fail("message {} is a system message, which must come first", late - roles.begin() + 1);
}

// Moves the messages that two conversations start with into the prompt.
void extract_prompt(Exchange& exchange) {
  OrderedJson& chosen = exchange.answers[0];
  OrderedJson& rejected = exchange.answers[1];
  while (chosen.size() > 1 && rejected.size() > 1 && chosen[0] == rejected[0]) {
    exchange.prompt.push_back(chosen[0]);
    chosen.erase(0);
    rejected.erase(0);
  }
}

}  // namespace

ExchangeFields::ExchangeFields(const Config& config, Split split)
    : key_(key_for(split, "{}_data_columns")),
      reads_images_(reads_images(config)),
      has_preferences_(config.flag("use_dpo")),
      makes_messages_(config.flag("use_chat_template") || reads_images_),
      placeholder_(config.text("image_placeholder")) {
  // Evaluation's fields are training's, unless they are named.
  const auto chosen = [&](const char* pattern) {
    return config.origin(key_for(split, pattern)).is_changed ? key_for(split, pattern)
                                                             : key_for(Split::kTrain, pattern);
  };
  const std::string image_key = chosen("{}_image_column");
  requires_images_ = reads_images_ && config.origin(image_key).is_changed;
  if (requires_images_) {
    image_names_ = config.value(image_key).is_string() ? Strings{config.text(image_key)}
                                                       : config.strings(image_key);
  } else if (!declines_images(config)) {
    image_names_ = {"image", "images"};
  }
  if (reads_images_) image_roots_ = ImageRoots(config);
  const std::string named = chosen("{}_data_columns");
  if (!config.origin(named).is_changed) {
    namings_ =
        has_preferences_
            ? std::vector<Strings>{{"prompt", "chosen", "rejected"}, {"chosen", "rejected"}}
            : std::vector<Strings>{{"messages"}, {"conversations"}, {"prompt", "completion"}};
    return;
  }
  namings_ = {config.strings(named)};
  const size_t answers = has_preferences_ ? 2 : 1;
  if (namings_[0].size() != answers && namings_[0].size() != answers + 1) {
    fail("{}: name {}", config.cite(named),
         has_preferences_ ? "[prompt,chosen,rejected] or [chosen,rejected]"
                          : "[messages] or [prompt,completion]");
  }
}

std::vector<size_t> ExchangeFields::find_parts(const Strings& fields) const {
  Strings wanted;
  for (const Strings& names : namings_) {
    std::vector<size_t> places;
    for (const std::string& name : names) {
      if (const std::optional<size_t> place = find_field(fields, name)) places.push_back(*place);
    }
    if (places.size() == names.size()) return places;
    wanted.push_back('[' + join(names, ",") + ']');
  }
  fail("an example needs the fields {}, and there are only: {}. Set {}", join(wanted, " or "),
       list_fields(fields), key_);
}

std::vector<size_t> ExchangeFields::find_images(const Strings& fields) const {
  std::vector<size_t> places;
  for (const std::string& name : image_names_) {
    const std::optional<size_t> place = find_field(fields, name);
    if (!place && requires_images_)
      fail("there is no field '{}' for images, only: {}", name, list_fields(fields));
    if (place) places.push_back(*place);
  }
  return places;
}

std::vector<size_t> ExchangeFields::find_in(const Strings& fields) const {
  std::vector<size_t> places = find_parts(fields);
  std::ranges::copy(find_images(fields), std::back_inserter(places));
  for (const char* name : kVariableFields) {
    if (const std::optional<size_t> place = find_field(fields, name)) places.push_back(*place);
  }
  std::ranges::sort(places);
  places.erase(std::ranges::unique(places).begin(), places.end());
  return places;
}

std::string ExchangeFields::read_content(const OrderedJson& content, Exchange& exchange) const {
  if (content.is_string()) return content;
  if (!content.is_array()) fail("its content is {}, and not text", content.type_name());
  std::string text;
  for (const OrderedJson& part : content) {
    const OrderedJson& type = field_of(part, {"type"});
    if (type == "image" || type == "image_url") {
      if (!has_images())
        fail("it has an image; set use_multimodal=true, with a model that reads images");
      add_images(field_of(part, {"image", "image_url", "path", "url"}), exchange);
      text += placeholder_;
    } else if (const OrderedJson& words = field_of(part, {"text"}); words.is_string()) {
      text += words.get_ref<const std::string&>();
    } else {
      fail("each part of its content must be of the type text or image");
    }
  }
  return text;
}

OrderedJson ExchangeFields::read_message(const OrderedJson& given, Exchange& exchange) const {
  OrderedJson message = {{"role", role_named(field_of(given, {"role", "from"}))}};
  const OrderedJson& content = field_of(given, {"content", "value"});
  if (!image_names_.empty() && !is_blank(field_of(given, {"images", "image"})))
    fail("it has images beside its content, where none is read; make them parts of the content");
  const bool only_calls = content.is_null() && !field_of(given, {"tool_calls"}).is_null();
  message["content"] = only_calls ? "" : read_content(content, exchange);
  for (const auto& item : given.items()) {
    if (!item.value().is_null() &&
        !contains({"role", "from", "content", "value"}, to_lower(item.key())))
      message[item.key()] = item.value();
  }
  return message;
}

OrderedJson ExchangeFields::read_part(const std::string& name, const OrderedJson& value,
                                      Exchange& exchange) const {
  if (value.is_string()) return value;
  if (!value.is_array())
    fail("the field '{}' is {}, and neither text nor a list of messages", name, value.type_name());
  // Data sets of questions about images list the answers that would do.
  if (has_images() && !value.empty() && value[0].is_string()) return value[0];
  if (value.size() > kMaxMessages)
    fail("the field '{}' has more than the limit of {} messages", name, kMaxMessages);
  OrderedJson messages = OrderedJson::array();
  for (const OrderedJson& message : value) {
    try {
      messages.push_back(read_message(message, exchange));
    } catch (const Error& error) {
      fail("message {} of '{}': {}", messages.size() + 1, name, error.what());
    }
  }
  return messages;
}

void ExchangeFields::settle_form(Exchange& exchange) const {
  OrderedJson& prompt = exchange.prompt;
  if (!makes_messages_ && !prompt.is_array() &&
      std::ranges::all_of(exchange.answers, &OrderedJson::is_string))
    return;
  for (OrderedJson& answer : exchange.answers) answer = as_messages(answer, "assistant");
  // Some data sets give the prompt's text beside whole conversations.
  const bool is_whole =
      !exchange.answers[0].empty() && exchange.answers[0][0]["role"] != "assistant";
  prompt = prompt.is_null() || (prompt.is_string() && is_whole) ? OrderedJson::array()
                                                                : as_messages(prompt, "user");
  if (has_preferences_ && prompt.empty()) extract_prompt(exchange);
  for (const OrderedJson& answer : exchange.answers) check_conversation(prompt, answer);
}

Record ExchangeFields::read(const OrderedJson& row) const {
  const auto exchange = std::make_shared<Exchange>();
  const Strings fields = keys_of(row);
  const std::vector<size_t> parts = find_parts(fields);
  for (const size_t place : parts) {
    const std::string& name = fields[place];
    const OrderedJson& value = row[name];
    if (parts.size() == 1 && value.is_string() &&
        !trim(value.get_ref<const std::string&>()).starts_with('['))
      fail(
          "the field '{}' is text, and not a list of messages; for whole documents, set "
          "use_sft=false",
          name);
    exchange->answers.push_back(
        read_part(name, parts.size() == 1 ? unwrapped(value) : value, *exchange));
  }
  if (parts.size() > (has_preferences_ ? 2 : 1)) {
    exchange->prompt = exchange->answers.front();
    exchange->answers.erase(exchange->answers.begin());
  }
  settle_form(*exchange);
  // Messages that hold their images may repeat a field that does.
  for (const size_t place :
       exchange->images.empty() ? find_images(fields) : std::vector<size_t>()) {
    const OrderedJson& images = row[fields[place]];
    if (reads_images_) {
      add_images(images, *exchange);
    } else if (!is_blank(images)) {
      fail("the field '{}' has an image, and {}", fields[place], kImagesAreNotRead);
    }
  }
  exchange->image_roots = image_roots_;

  if (const OrderedJson more = unwrapped(field_of(row, {kVariableFields[1]})); more.is_object())
    exchange->variables = more;
  if (const OrderedJson& tools = field_of(row, {kVariableFields[0]}); !is_blank(tools)) {
    if (const OrderedJson list = unwrapped(tools); !list.empty())
      exchange->variables["tools"] = list;
  }
  return {.exchange = exchange};
}

void locate_exchange(Record& record, const std::string& file, const std::string& where) {
  Exchange& exchange = *record.exchange;
  exchange.where = where;
  for (Exchange::Image& image : exchange.images) {
    try {
      if (!image.path.empty())
        image.contents = read_image(exchange.image_roots.resolve(file, image.path));
    } catch (const Error& error) {
      fail("{}: {}", where, error.what());
    }
    record.exchange_bytes += std::ssize(image.contents);
  }
  for (const OrderedJson& answer : exchange.answers)
    record.exchange_bytes += std::ssize(OrderedJson::to_msgpack(exchange.prompt)) +
                             std::ssize(OrderedJson::to_msgpack(answer));
}

}  // namespace weft
