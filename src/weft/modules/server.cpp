// An HTTP server on libmicrohttpd, which holds each connection's headers in a bounded buffer.
#include <microhttpd.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <utility>

#include "weft/serve/http_server.h"

namespace weft {
namespace {

constexpr unsigned kSilentSeconds = 60;

bool is_gone(int socket) {
  pollfd watched = {socket, POLLRDHUP, 0};
  return ::poll(&watched, 1, 0) > 0;
}

// Time spent on the answer is no silence of the client's. Setting the limit again restarts it.
template <typename Work>
auto untimed(MHD_Connection* connection, const Work& work) {
  MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
  auto result = work();
  MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, kSilentSeconds);
  return result;
}

// One request, from its headers to the end of its answer.
struct Exchange {
  ssize_t read_piece(char* to, size_t room) {
    if (sent == outgoing->body.size()) {
      outgoing->body = untimed(connection, outgoing->next_piece);
      sent = 0;
    }
    const size_t count = outgoing->body.copy(to, room, sent);
    sent += count;
    return count == 0 ? MHD_CONTENT_READER_END_OF_STREAM : static_cast<ssize_t>(count);
  }

  MHD_Connection* connection;
  Incoming incoming;
  int64_t received = 0;
  bool is_open = false;
  std::optional<Outgoing> outgoing;
  size_t sent = 0;
};

class Server final : public HttpServer {
 public:
  explicit Server(const HttpServerOptions& options) : options_(options) {
    const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                           MHD_USE_ITC |
                           (options.address.ss_family == AF_INET6 ? MHD_USE_DUAL_STACK : 0);
    daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, on_data, this, MHD_OPTION_SOCK_ADDR,
                               &options_.address, MHD_OPTION_CONNECTION_LIMIT,
                               static_cast<unsigned>(options.max_connections),
                               MHD_OPTION_CONNECTION_TIMEOUT, kSilentSeconds,
                               MHD_OPTION_NOTIFY_COMPLETED, on_end, this, MHD_OPTION_END);
  }
  Server(const Server&) = delete;

  ~Server() override {
    if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
    if (quiet_socket_ >= 0) ::close(quiet_socket_);
  }

  bool is_listening() const { return daemon_ != nullptr; }
  int port() const override {
    return MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
  }
  int64_t open_requests() const override { return open_requests_; }

  void stop_accepting() override {
    quiet_socket_ = MHD_quiesce_daemon(daemon_);
    ::shutdown(quiet_socket_, SHUT_RDWR);
  }

 private:
  // It is called for the headers, for each part of the body, and once more.
  static MHD_Result on_data(void* self, MHD_Connection* connection, const char* path,
                            const char* method, const char* /*version*/, const char* data,
                            size_t* size, void** state) {
    auto& server = *static_cast<Server*>(self);
    if (*state == nullptr)
      return server.begin(
          connection, *static_cast<Exchange*>(*state = new Exchange{connection, {method, path}}));
    auto& exchange = *static_cast<Exchange*>(*state);
    if (*size > 0) return server.receive(exchange, {data, std::exchange(*size, 0)});
    exchange.is_open = true;
    ++server.open_requests_;
    if (!exchange.outgoing)
      exchange.outgoing =
          untimed(connection, [&] { return server.options_.answer(exchange.incoming); });
    return send(connection, exchange);
  }

  static void on_end(void* self, MHD_Connection* /*connection*/, void** state,
                     MHD_RequestTerminationCode /*why*/) {
    const std::unique_ptr<Exchange> exchange(
        static_cast<Exchange*>(std::exchange(*state, nullptr)));
    if (exchange && exchange->is_open) --static_cast<Server*>(self)->open_requests_;
  }

  // A client that is cut off while it sends may never read the answer, so a refused body is read,
  // unless it is huge.
  int64_t most_to_read() const { return 4 * options_.max_body_bytes; }

  MHD_Result begin(MHD_Connection* connection, Exchange& exchange) const {
    const auto header = [&](const char* name) {
      const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
      return value == nullptr ? "" : value;
    };
    const int64_t declared = std::strtoll(header("Content-Length"), nullptr, 10);
    Incoming& incoming = exchange.incoming;
    incoming.authorization = header("Authorization");
    incoming.is_too_large = declared > options_.max_body_bytes;
    incoming.is_client_gone =
        [socket =
             MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd] {
          return is_gone(socket);
        };
    exchange.outgoing = options_.screen(incoming);
    return exchange.outgoing && declared > most_to_read() ? send(connection, exchange) : MHD_YES;
  }

  MHD_Result receive(Exchange& exchange, std::string_view part) const {
    exchange.received += std::ssize(part);
    if (!exchange.outgoing && exchange.received > options_.max_body_bytes) {
      exchange.incoming.is_too_large = true;
      exchange.incoming.body = std::string();
      exchange.outgoing = options_.screen(exchange.incoming);
    }
    if (!exchange.outgoing) exchange.incoming.body += part;
    return exchange.received > most_to_read() ? MHD_NO : MHD_YES;
  }

  static MHD_Result send(MHD_Connection* connection, Exchange& exchange) {
    constexpr size_t kBlockBytes = 4096;
    Outgoing& outgoing = exchange.outgoing.value();
    const auto read = [](void* state, uint64_t /*offset*/, char* to, size_t room) {
      return static_cast<Exchange*>(state)->read_piece(to, room);
    };
    MHD_Response* response =
        outgoing.next_piece
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, kBlockBytes, read, &exchange,
                                                nullptr)
            : MHD_create_response_from_buffer(outgoing.body.size(), outgoing.body.data(),
                                              MHD_RESPMEM_PERSISTENT);
    if (response == nullptr) return MHD_NO;
    MHD_add_response_header(response, "Content-Type", outgoing.content_type.c_str());
    for (const auto& [name, value] : outgoing.headers)
      MHD_add_response_header(response, name.c_str(), value.c_str());
    const MHD_Result result = MHD_queue_response(connection, outgoing.status, response);
    MHD_destroy_response(response);
    return result;
  }

  HttpServerOptions options_;
  std::atomic<int64_t> open_requests_ = 0;
  int quiet_socket_ = -1;
  MHD_Daemon* daemon_;
};

}  // namespace
}  // namespace weft

extern "C" weft::HttpServer* weft_server(const weft::HttpServerOptions& options) {
  auto server = std::make_unique<weft::Server>(options);
  return server->is_listening() ? server.release() : nullptr;
}
