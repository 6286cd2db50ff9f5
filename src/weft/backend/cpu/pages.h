#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace weft::cpu {

// Zeroed memory straight from the kernel. It costs nothing until it is touched.
class Pages {
 public:
  Pages() = default;
  explicit Pages(int64_t bytes);
  Pages(const Pages&) = delete;
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace weft::cpu
