#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "weft/base/dtype.h"
#include "weft/io/file.h"

namespace weft {

struct StoredTensor {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  // The name of a type that DType lacks. Such a tensor is listed as kUint8, and cannot be read.
  std::string other_type;

  int64_t elements() const;
  int64_t bytes() const { return elements() * size_of(dtype); }
};

std::string format_shape(const std::vector<int64_t>& shape);

class SafetensorsReader {
 public:
  // Reads the header and checks it against the file's size.
  explicit SafetensorsReader(const std::string& path);

  const std::string& path() const { return file_.path(); }
  Strings names() const;
  // Null if there is no such tensor.
  const StoredTensor* find(const std::string& name) const;
  // Some of the bytes of a tensor that it has.
  void read_at(const std::string& name, int64_t offset, std::span<std::byte> bytes) const;

 private:
  struct Entry {
    StoredTensor tensor;
    int64_t offset;
  };

  File file_;
  std::map<std::string, Entry> entries_;
};

// Creates a file and writes its header. The tensors' bytes are to follow, in order.
File start_safetensors(const std::string& path, const std::vector<StoredTensor>& tensors,
                       const std::map<std::string, std::string>& metadata = {});

}  // namespace weft
