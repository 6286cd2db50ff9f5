#pragma once

#include "weft/jinja/syntax.h"

namespace weft {

// One parsed Jinja template. Errors give its name and line.
class TemplateProgram {
 public:
  TemplateProgram(std::string_view source, std::string name);

  const std::string& name() const { return name_; }
  const jinja::Node& body() const { return body_; }
  bool mentions(std::string_view text) const { return source_.find(text) != std::string::npos; }

  // A string, with its marks.
  jinja::Value run(const jinja::Dict& variables) const;

 private:
  std::string source_;
  std::string name_;
  jinja::Node body_;
};

}  // namespace weft
