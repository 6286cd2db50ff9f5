#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace weft::cpu {

// Zeroed memory straight from the kernel. It costs nothing until it is touched.
class Pages {
 public:
  Pages() = default;
  explicit Pages(int64_t bytes);

  std::byte* data() const { return data_.get(); }
  int64_t size() const { return size_; }

 private:
  std::shared_ptr<std::byte> data_;
  int64_t size_ = 0;
};

}  // namespace weft::cpu
