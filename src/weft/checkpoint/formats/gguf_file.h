#pragma once

#include <functional>
#include <map>
#include <vector>

#include "weft/base/function_ref.h"
#include "weft/base/text.h"
#include "weft/checkpoint/formats/gguf_types.h"
#include "weft/io/file.h"

// Version 3 of the GGUF container: typed metadata, a list of tensors, and their data.
namespace weft {

inline constexpr std::string_view kGgufMagic = "GGUF";

// llama.cpp refuses a value of another type than it expects, so each has its own setter.
class GgufMetadata {
 public:
  void count(const std::string& key, int64_t value);
  void real(const std::string& key, double value);
  void flag(const std::string& key, bool value);
  void text(const std::string& key, std::string_view value);
  void integer(const std::string& key, int32_t value);
  void integers(const std::string& key, const std::vector<int32_t>& values);
  void reals(const std::string& key, const std::vector<float>& values);
  void texts(const std::string& key, const Strings& values);
  void include(const std::string& prefix, const GgufMetadata& other);

  // Each value as the file has it, after its type.
  const std::map<std::string, std::string>& encoded() const { return encoded_; }

 private:
  std::map<std::string, std::string> encoded_;
};

struct GgufTensor {
  using RowSink = FunctionRef<void(std::span<const float>)>;

  int64_t elements() const;
  int64_t bytes() const { return facts_of(type).bytes_for(elements()); }

  std::string name;
  std::vector<int64_t> shape;            // Row-major. The file lists it in reverse.
  std::function<void(RowSink)> produce;  // Gives every value, some whole rows at a time.
  GgufType type = GgufType::kF32;
};

void write_gguf(const File& file, const GgufMetadata& metadata,
                const std::vector<GgufTensor>& tensors);

}  // namespace weft
