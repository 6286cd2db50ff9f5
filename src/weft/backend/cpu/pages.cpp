#include "weft/backend/cpu/pages.h"

#include <sys/mman.h>

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft::cpu {

Pages::Pages(int64_t bytes) : size_(std::max<int64_t>(bytes, 1)) {
  void* mapped = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) fail("out of memory: the system refused {}", format_bytes(bytes));
  madvise(mapped, size_, MADV_HUGEPAGE);  // Only advice: failure changes nothing but speed.
  data_.reset(static_cast<std::byte*>(mapped), [size = size_](std::byte* at) { munmap(at, size); });
}

}  // namespace weft::cpu
