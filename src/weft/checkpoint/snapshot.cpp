#include "weft/checkpoint/snapshot.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "weft/base/error.h"

namespace weft {
namespace {

// One for each of a machine's cards. More would only pin more memory for the transfers.
constexpr size_t kDownloadsAtOnce = 8;

class HostCopy final : public Buffer {
 public:
  using Buffer::Buffer;

  std::vector<std::byte>& part(int device) { return parts_[device]; }

  void write(int /*device*/, int64_t /*offset*/, std::span<const std::byte> /*bytes*/) override {
    fail("a snapshot cannot be written");
  }
  void read(int device, int64_t offset, std::span<std::byte> bytes) const override {
    std::ranges::copy(std::span(parts_.at(device)).subspan(offset, bytes.size()), bytes.begin());
  }

 private:
  std::map<int, std::vector<std::byte>> parts_;
};

}  // namespace

int64_t snapshot_bytes(const Buffers& buffers, const BufferParts& parts) {
  int64_t bytes = 0;
  for (const auto& [name, devices] : parts)
    bytes += buffers.at(name)->type().bytes() * std::ssize(devices);
  return bytes;
}

// Each download has a thread, since touching fresh pages takes longer than the transfer does.
Buffers take_snapshot(const Buffers& buffers, const BufferParts& parts) {
  struct Download {
    const Buffer* source;
    int device;
    std::vector<std::byte>* bytes;
  };
  Buffers copies;
  std::vector<Download> downloads;
  for (const auto& [name, devices] : parts) {
    const Buffer& source = *buffers.at(name);
    auto copy = std::make_unique<HostCopy>(source.type());
    for (const int device : devices) downloads.push_back({&source, device, &copy->part(device)});
    copies[name] = std::move(copy);
  }
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < downloads.size(); i = next++)
      *downloads[i].bytes = downloads[i].source->read_later(downloads[i].device)();
  };
  std::vector<std::future<void>> workers;
  // With no room for a thread, its work is done here.
  while (workers.size() < std::min(kDownloadsAtOnce, downloads.size()))
    workers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  for (std::future<void>& worker : workers) worker.get();
  return copies;
}

}  // namespace weft
