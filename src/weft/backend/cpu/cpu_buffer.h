#pragma once

#include <vector>

#include "weft/backend/backend.h"
#include "weft/backend/cpu/pages.h"

namespace weft::cpu {

class CpuBuffer final : public Buffer {
 public:
  CpuBuffer(const TensorType& type, int devices);

  const Pages& pages(int device) const { return pages_.at(device); }
  std::byte* data(int device) const { return pages(device).data(); }

  void write(int device, int64_t offset, std::span<const std::byte> bytes) override;
  void read(int device, int64_t offset, std::span<std::byte> bytes) const override;

 private:
  std::byte* at(int device, int64_t offset, int64_t length) const;

  std::vector<Pages> pages_;
};

}  // namespace weft::cpu
