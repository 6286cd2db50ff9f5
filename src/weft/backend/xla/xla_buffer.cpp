#include "weft/backend/xla/xla_buffer.h"

#include <algorithm>

namespace weft::xla {

XlaBuffer::~XlaBuffer() {
  if (local_->open_buffer == this) local_->open_buffer = nullptr;
}

void XlaBuffer::write(int device, int64_t offset, std::span<const std::byte> bytes) {
  if (offset == 0 && std::ssize(bytes) == type().bytes())
    return replace(device, upload(device, bytes));
  std::copy(bytes.begin(), bytes.end(), open(device, offset, bytes.size()).begin());
  parts_[device].array = nullptr;
}

void XlaBuffer::read(int device, int64_t offset, std::span<std::byte> bytes) const {
  std::copy_n(open(device, offset, bytes.size()).begin(), bytes.size(), bytes.begin());
}

Buffer::Promise XlaBuffer::read_later(int device) const {
  return local_->client->download(array(device), type());
}

Array XlaBuffer::array(int device) const {
  Part& part = parts_.at(device);
  if (!part.array) {
    part.copy.resize(type().bytes());
    part = {upload(device, part.copy)};
  }
  return part.array;
}

void XlaBuffer::replace(int device, Array array) { parts_.at(device) = {std::move(array)}; }

std::span<std::byte> XlaBuffer::open(int device, int64_t offset, size_t size) const {
  if (offset < 0 || offset + static_cast<int64_t>(size) > type().bytes())
    fail("{} has no {} bytes at {}", type().to_string(), size, offset);
  if (local_->open_buffer != nullptr && local_->open_buffer != this) local_->open_buffer->close();
  local_->open_buffer = this;
  Part& part = parts_.at(device);
  if (part.copy.empty())
    part.copy = part.array ? local_->client->download(part.array, type())()
                           : std::vector<std::byte>(type().bytes());
  return std::span(part.copy).subspan(offset, size);
}

void XlaBuffer::close() const {
  for (int device = 0; device < std::ssize(parts_); ++device) {
    if (!parts_[device].copy.empty()) parts_[device] = {array(device)};
  }
}

Array XlaBuffer::upload(int device, std::span<const std::byte> bytes) const {
  return local_->client->upload(local_->devices.at(device), is_on_host_, type(), bytes);
}

}  // namespace weft::xla
