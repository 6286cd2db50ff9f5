#include "weft/cluster/tcp/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "weft/base/stopwatch.h"

namespace weft::tcp {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr int kOn = 1;

const sockaddr* raw(const Address& address) {
  return reinterpret_cast<const sockaddr*>(&address.storage);
}

std::optional<size_t> moved(ssize_t count) {
  if (count > 0) return count;
  return count < 0 && (errno == EAGAIN || errno == EINTR) ? std::optional<size_t>(0) : std::nullopt;
}

}  // namespace

std::vector<Address> Address::of(const std::string& host, int port) {
  const addrinfo wanted = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  std::vector<Address> addresses;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found) != 0)
    return addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Address& address = addresses.emplace_back();
    std::memcpy(&address.storage, entry->ai_addr, address.length = entry->ai_addrlen);
  }
  freeaddrinfo(found);
  return addresses;
}

// Both families keep the port in one place, after the family.
Address Address::with_port(int port) const {
  Address changed = *this;
  const in_port_t bits = htons(port);
  std::memcpy(reinterpret_cast<char*>(&changed.storage) + offsetof(sockaddr_in, sin_port), &bits,
              sizeof bits);
  return changed;
}

Address Address::any() const {
  Address changed = {.length = length};
  std::memcpy(&changed.storage, &storage, offsetof(sockaddr_in, sin_addr));
  return changed;
}

Socket::Socket(int descriptor) : descriptor_(descriptor) {
  if (descriptor >= 0) setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof kOn);
}

Socket& Socket::operator=(Socket&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

Socket::~Socket() {
  const int cause = errno;  // A failed call's, which its caller may report.
  if (descriptor_ >= 0) close(descriptor_);
  errno = cause;
}

Socket Socket::listen_at(const Address& address) {
  Socket made(socket(address.storage.ss_family, SOCK_STREAM | kFlags, 0));
  setsockopt(made.descriptor_, SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn);
  if (bind(made.descriptor_, raw(address), address.length) != 0 ||
      listen(made.descriptor_, SOMAXCONN) != 0)
    return {};
  return made;
}

Socket Socket::connect_to(const Address& address, double seconds) {
  Socket made(socket(address.storage.ss_family, SOCK_STREAM | kFlags, 0));
  if (connect(made.descriptor_, raw(address), address.length) != 0 && errno != EINPROGRESS)
    return {};
  int failure = 1;
  socklen_t size = sizeof failure;
  if (made.wait_for(POLLOUT, seconds))
    getsockopt(made.descriptor_, SOL_SOCKET, SO_ERROR, &failure, &size);
  return failure == 0 ? std::move(made) : Socket();
}

Socket Socket::accept(double seconds) const {
  return wait_for(POLLIN, seconds) ? Socket(accept4(descriptor_, nullptr, nullptr, kFlags))
                                   : Socket();
}

Address Socket::address() const {
  Address own;
  getsockname(descriptor_, reinterpret_cast<sockaddr*>(&own.storage), &own.length);
  return own;
}

bool Socket::wait_for(int16_t events, double seconds) const {
  pollfd request = {descriptor_, events, 0};
  return poll(&request, 1, static_cast<int>(std::clamp(seconds, 0.0, 1e6) * 1000)) > 0;
}

std::optional<size_t> Socket::send_some(std::span<const std::byte> bytes) const {
  return moved(send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

std::optional<size_t> Socket::receive_some(std::span<std::byte> bytes) const {
  return moved(recv(descriptor_, bytes.data(), bytes.size(), 0));
}

bool Socket::send_all(std::span<const std::byte> bytes, double seconds) const {
  for (const Stopwatch waited; !bytes.empty();) {
    const auto count =
        wait_for(POLLOUT, seconds - waited.seconds()) ? send_some(bytes) : std::nullopt;
    if (!count) return false;
    bytes = bytes.subspan(*count);
  }
  return true;
}

bool Socket::receive_all(std::span<std::byte> bytes, double seconds) const {
  for (const Stopwatch waited; !bytes.empty();) {
    const auto count =
        wait_for(POLLIN, seconds - waited.seconds()) ? receive_some(bytes) : std::nullopt;
    if (!count) return false;
    bytes = bytes.subspan(*count);
  }
  return true;
}

}  // namespace weft::tcp
