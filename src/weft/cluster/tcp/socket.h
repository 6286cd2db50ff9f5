#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace weft::tcp {

// Plain bytes, so that it can be sent.
struct Address {
  sockaddr_storage storage = {};
  socklen_t length = sizeof(sockaddr_storage);
  uint32_t padding = 0;

  // None if the name is not known, or not yet.
  static std::vector<Address> of(const std::string& host, int port);
  Address with_port(int port) const;
  // This port on the interface by which this machine would reach the address. Nothing is sent.
  std::optional<Address> route_source() const;
  bool is_loopback() const;
  std::string to_string() const;
};

// No call waits longer than it is told to. An empty socket stands for a failure.
class Socket {
 public:
  Socket() = default;
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  static Socket listen_at(const Address& address);
  static Socket connect_to(const Address& address, double seconds);
  Socket accept(double seconds) const;
  // Until one of them has a caller or bytes, or has ended.
  static void await_any(const std::vector<const Socket*>& sockets, double seconds);

  explicit operator bool() const { return descriptor_ >= 0; }
  Address address() const;
  Address peer() const;

  // Each moves what it can at once, and gives the count; nothing if the connection has ended.
  std::optional<size_t> send_some(std::span<const std::byte> bytes) const;
  std::optional<size_t> receive_some(std::span<std::byte> bytes) const;
  bool send_all(std::span<const std::byte> bytes, double seconds) const;
  bool receive_all(std::span<std::byte> bytes, double seconds) const;

 private:
  explicit Socket(int descriptor);
  bool wait_for(int16_t events, double seconds) const;

  int descriptor_ = -1;
};

}  // namespace weft::tcp
