#include "weft/cluster/tcp/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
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

// The host and the port.
std::pair<std::string, std::string> numeric_parts(const Address& address) {
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {};
  getnameinfo(raw(address), address.length, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), port.data()};
}

int poll_timeout(double seconds) { return static_cast<int>(std::clamp(seconds, 0.0, 1e6) * 1000); }

std::optional<size_t> moved(ssize_t count) {
  if (count > 0) return count;
  return count < 0 && (errno == EAGAIN || errno == EINTR) ? std::optional<size_t>(0) : std::nullopt;
}

}  // namespace

std::vector<Address> Address::of(const std::string& host, int port) {
  const addrinfo wanted = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found) != 0) return {};
  std::vector<Address> addresses;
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

std::optional<Address> Address::route_source() const {
  const int probe = socket(storage.ss_family, SOCK_DGRAM | kFlags, 0);
  if (probe < 0) return std::nullopt;
  Address own;
  const bool has_route =
      connect(probe, raw(*this), length) == 0 &&
      getsockname(probe, reinterpret_cast<sockaddr*>(&own.storage), &own.length) == 0;
  close(probe);
  if (!has_route) return std::nullopt;
  return own.with_port(std::stoi(numeric_parts(*this).second));
}

bool Address::is_loopback() const {
  const std::string host = numeric_parts(*this).first;
  return host.starts_with("127.") || host == "::1";
}

std::string Address::to_string() const {
  const auto [host, port] = numeric_parts(*this);
  return (storage.ss_family == AF_INET6 ? '[' + host + ']' : host) + ':' + port;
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

Address Socket::peer() const {
  Address other;
  getpeername(descriptor_, reinterpret_cast<sockaddr*>(&other.storage), &other.length);
  return other;
}

void Socket::await_any(const std::vector<const Socket*>& sockets, double seconds) {
  std::vector<pollfd> requests;
  for (const Socket* one : sockets) requests.push_back({one->descriptor_, POLLIN, 0});
  poll(requests.data(), requests.size(), poll_timeout(seconds));
}

bool Socket::wait_for(int16_t events, double seconds) const {
  pollfd request = {descriptor_, events, 0};
  return poll(&request, 1, poll_timeout(seconds)) > 0;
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
