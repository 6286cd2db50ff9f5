#include "weft/io/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/base/utf8.h"

namespace weft {
namespace {

constexpr int kMaxDepth = 32;

// Aliases let a small file stand for a huge or endless tree, so the conversion has a budget.
class Converter {
 public:
  Json convert(const YAML::Node& node, int depth) {
    constexpr int64_t kNodeCost = 16;
    budget_ -= kNodeCost + (node.IsScalar() ? std::ssize(node.Scalar()) : 0);
    if (depth > kMaxDepth) raise(node, fmt::format("values nest more than {} deep", kMaxDepth));
    if (budget_ < 0) raise(node, "the values, with aliases expanded, take more than 4 MiB");
    if (node.IsScalar()) return node.Scalar();
    if (node.IsNull()) return nullptr;
    Json result = node.IsMap() ? Json::object() : Json::array();
    for (const auto& item : node) {
      if (node.IsSequence()) {
        result.push_back(convert(item, depth + 1));
        continue;
      }
      const std::string key = key_of(item.first);
      if (result.contains(key)) raise(item.first, "'" + excerpt(key) + "' appears twice");
      result[key] = convert(item.second, depth + 1);
    }
    return result;
  }

  std::string key_of(const YAML::Node& node) {
    if (!node.IsScalar()) raise(node, "a key must be a plain name");
    return convert(node, 0).get<std::string>();
  }

  [[noreturn]] static void raise(const YAML::Node& node, const std::string& message) {
    throw YAML::ParserException(node.Mark(), message);
  }

 private:
  int64_t budget_ = 4 * kMaxConfigBytes;
};

// Counts documents one by one. YAML::LoadAll never returns on some stray punctuation.
class DocumentCounter final : public YAML::EventHandler {
 public:
  static void require_one(const std::string& text) {
    constexpr int kMaxEmptyDocuments = 8;
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    DocumentCounter counter;
    while (parser.HandleNextDocument(counter)) {
      if (counter.documents_ > kMaxEmptyDocuments) {
        throw YAML::ParserException(counter.start_, "this is not a `key: value` line");
      }
    }
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    ++documents_;
    start_ = mark;
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                const std::string& /*value*/) override {
    if (documents_ > 1) {
      throw YAML::ParserException(mark, "this lies after the end of the first YAML document");
    }
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnAlias(const YAML::Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnSequenceStart(const YAML::Mark& /*mark*/, const std::string& /*tag*/,
                       YAML::anchor_t /*anchor*/, YAML::EmitterStyle::value /*style*/) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {}
  void OnMapEnd() override {}

 private:
  int documents_ = 0;
  YAML::Mark start_;
};

std::string reason_of(const YAML::Exception& error) {
  // This is how yaml-cpp words its own limit on nesting.
  return error.msg == "bad file" ? fmt::format("values nest more than {} deep", kMaxDepth)
                                 : error.msg;
}

// What an editor, or copying from a web page, leaves behind.
std::string_view pasting_hint(const std::string& text) {
  if (text.find("```") != std::string::npos) return "; remove the lines of Markdown's fence, ```";
  if (text.find("\n\t") != std::string::npos) return "; indent with spaces, and not tabs";
  return text.find("\xC2\xA0") == std::string::npos
             ? ""
             : "; the file has no-break spaces (U+00A0), so retype them as plain ones";
}

}  // namespace

std::vector<YamlEntry> parse_yaml_mapping(std::string text, const std::string& name) {
  text = std::string(as_text(text, name));
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  try {
    DocumentCounter::require_one(text);
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap() && !root.IsNull()) {
      Converter::raise(root, "expected lines of `key: value`, with a space after the colon");
    }
    Converter converter;
    std::vector<YamlEntry> entries;
    for (const auto& item : root) {
      entries.push_back({converter.key_of(item.first), converter.convert(item.second, 1),
                         item.first.Mark().line + 1});
    }
    return entries;
  } catch (const YAML::Exception& error) {
    fail("{}:{}: not valid YAML: {}{}", name, error.mark.line + 1, reason_of(error),
         pasting_hint(text).empty() && error.msg == YAML::ErrorMsg::END_OF_SEQ_FLOW
             ? "; close the list, and put quotes around items that hold brackets or braces"
             : pasting_hint(text));
  }
}

Json parse_yaml_value(std::string_view text) {
  try {
    DocumentCounter::require_one(std::string(text));
    return Converter().convert(YAML::Load(std::string(text)), 1);
  } catch (const YAML::Exception& error) {
    fail("'{}' is not a valid list or mapping: {}", excerpt(text), reason_of(error));
  }
}

}  // namespace weft
