#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// What the API needs of an HTTP server. The module `server` has one.
namespace weft {

// A body up to this size is cheap enough to need no share of any budget.
inline constexpr int64_t kSmallBodyBytes = 64 << 10;

struct Incoming {
  std::string method;
  std::string path;
  // Empty if it is absent. The name's case does not count.
  std::function<std::string(const char* name)> header;
  std::string body;
  // With either, it has no body.
  bool is_too_large = false;
  bool lacks_room = false;
  // Frees the body, which an answer that takes long should do once it has read it.
  std::function<void()> drop_body;
  std::function<bool()> is_client_gone;
};

struct Outgoing {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
  // If set, it gives the body piece by piece, and then an empty one.
  std::function<std::string()> next_piece;
};

struct HttpServerOptions {
  sockaddr_storage address;
  int64_t max_body_bytes;
  int64_t max_held_bytes;  // Of all large bodies together.
  // Each further one replaces one whose client is idle or slow. It may open twice as many files.
  int max_connections;
  int timeout_seconds;
  // Each connection has a thread, on which these are called. Neither throws. The first sees no
  // body yet; if it answers, the body is dropped.
  std::function<std::optional<Outgoing>(const Incoming&)> screen;
  std::function<Outgoing(const Incoming&)> answer;
};

class HttpServer {
 public:
  // Closes every connection.
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
  virtual void stop_accepting() = 0;
  // Closes the connections whose clients have run out of time. Call it often.
  virtual void drop_overdue() = 0;
  // Those that have come whole, and are not yet answered whole.
  virtual int64_t open_requests() const = 0;
};

// The module's entry. Gives null, with errno set, if it cannot listen.
using StartHttpServer = HttpServer*(const HttpServerOptions& options);

}  // namespace weft
