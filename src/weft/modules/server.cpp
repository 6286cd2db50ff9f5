// An HTTP server on libmicrohttpd, which holds each connection's headers in a bounded buffer.
#include <microhttpd.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <utility>

#include "weft/serve/connections.h"
#include "weft/serve/http_server.h"

namespace weft {
namespace {

int socket_of(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

bool is_gone(int socket) {
  pollfd watched = {socket, POLLRDHUP, 0};
  return ::poll(&watched, 1, 0) > 0;
}

class Server;

// One request, from its headers to the end of its answer.
struct HttpCall {
  Server& server;
  MHD_Connection* connection;
  int socket;
  Incoming incoming;
  int64_t declared = 0;
  int64_t received = 0;
  int64_t held = 0;  // Of the server's budget for bodies.
  bool is_open = false;
  std::optional<Outgoing> outgoing;
  size_t sent = 0;
};

class Server final : public HttpServer {
 public:
  explicit Server(const HttpServerOptions& options)
      : options_(options), connections_(options.max_connections, options.timeout_seconds) {
    const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                           MHD_USE_ITC |
                           (options.address.ss_family == AF_INET6 ? MHD_USE_DUAL_STACK : 0);
    // A dropped connection counts for the library until its thread has ended.
    const unsigned most_sockets = 2 * options.max_connections;
    daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, on_data, this, MHD_OPTION_SOCK_ADDR,
                               &options_.address, MHD_OPTION_CONNECTION_LIMIT, most_sockets,
                               MHD_OPTION_CONNECTION_TIMEOUT, timeout(),
                               MHD_OPTION_NOTIFY_CONNECTION, on_connection, this,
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
  void drop_overdue() override { connections_.drop_overdue(); }

  void stop_accepting() override {
    quiet_socket_ = MHD_quiesce_daemon(daemon_);
    ::shutdown(quiet_socket_, SHUT_RDWR);
  }

 private:
  unsigned timeout() const { return options_.timeout_seconds; }

  // The library closes the socket only after it has said so.
  static void on_connection(void* self, MHD_Connection* connection, void** /*state*/,
                            MHD_ConnectionNotificationCode event) {
    Connections& connections = static_cast<Server*>(self)->connections_;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
      connections.add(socket_of(connection));
    } else {
      connections.remove(socket_of(connection));
    }
  }

  // It is called for the headers, for each part of the body, and once more.
  static MHD_Result on_data(void* self, MHD_Connection* connection, const char* path,
                            const char* method, const char* /*version*/, const char* data,
                            size_t* size, void** state) {
    auto& server = *static_cast<Server*>(self);
    if (*state == nullptr) {
      *state = new HttpCall{server, connection, socket_of(connection), {method, path}};
      return server.begin(*static_cast<HttpCall*>(*state));
    }
    auto& call = *static_cast<HttpCall*>(*state);
    if (*size > 0) return server.receive(call, {data, std::exchange(*size, 0)});
    call.is_open = true;
    ++server.open_requests_;
    if (!call.outgoing)
      server.untimed(call, [&] { call.outgoing = server.options_.answer(call.incoming); });
    server.drop_body(call);
    return send(call);
  }

  static void on_end(void* self, MHD_Connection* /*connection*/, void** state,
                     MHD_RequestTerminationCode /*why*/) {
    const std::unique_ptr<HttpCall> call(static_cast<HttpCall*>(std::exchange(*state, nullptr)));
    if (!call) return;
    auto& server = *static_cast<Server*>(self);
    server.drop_body(*call);
    server.connections_.await(call->socket);
    if (call->is_open) --server.open_requests_;
  }

  // Time spent on the answer is no silence of the client's. Setting the limit again restarts it.
  template <typename Work>
  void untimed(HttpCall& call, const Work& work) {
    MHD_set_connection_option(call.connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    connections_.hold(call.socket);
    work();
    connections_.await(call.socket, call.outgoing->body.size());
    MHD_set_connection_option(call.connection, MHD_CONNECTION_OPTION_TIMEOUT, timeout());
  }

  // A client that is cut off while it sends may never read the answer, so a refused body is read,
  // unless it is huge.
  int64_t most_to_read() const { return 4 * options_.max_body_bytes; }

  MHD_Result begin(HttpCall& call) {
    connections_.await(call.socket);
    Incoming& incoming = call.incoming;
    incoming.header = [connection = call.connection](const char* name) {
      const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
      return std::string(value == nullptr ? "" : value);
    };
    call.declared = std::strtoll(incoming.header("Content-Length").c_str(), nullptr, 10);
    incoming.is_too_large = call.declared > options_.max_body_bytes;
    incoming.drop_body = [this, &call] { drop_body(call); };
    incoming.is_client_gone = [socket = call.socket] { return is_gone(socket); };
    call.outgoing = options_.screen(incoming);
    return call.outgoing && call.declared > most_to_read() ? send(call) : MHD_YES;
  }

  MHD_Result receive(HttpCall& call, std::string_view part) {
    connections_.credit(call.socket, part.size());
    call.received += std::ssize(part);
    if (!call.outgoing) {
      Incoming& incoming = call.incoming;
      incoming.is_too_large = call.received > options_.max_body_bytes;
      incoming.lacks_room = !incoming.is_too_large && !make_room(call);
      if (incoming.is_too_large || incoming.lacks_room) {
        drop_body(call);
        call.outgoing = options_.screen(incoming);
      } else {
        incoming.body += part;
      }
    }
    return call.received > most_to_read() ? MHD_NO : MHD_YES;
  }

  // A large body takes all of its share at once, so that it is never copied as it grows.
  bool make_room(HttpCall& call) {
    if (call.received <= kSmallBodyBytes || call.held > 0) return true;
    call.held = call.declared > 0 && call.incoming.header("Transfer-Encoding").empty()
                    ? call.declared
                    : options_.max_body_bytes;
    if ((held_bytes_ += call.held) > options_.max_held_bytes) return false;
    call.incoming.body.reserve(call.held);
    return true;
  }

  void drop_body(HttpCall& call) {
    std::string().swap(call.incoming.body);
    held_bytes_ -= std::exchange(call.held, 0);
  }

  static ssize_t read_piece(void* state, uint64_t /*offset*/, char* to, size_t room) {
    auto& call = *static_cast<HttpCall*>(state);
    Outgoing& outgoing = *call.outgoing;
    if (call.sent == outgoing.body.size()) {
      call.server.untimed(call, [&] { outgoing.body = outgoing.next_piece(); });
      call.sent = 0;
    }
    const size_t count = outgoing.body.copy(to, room, call.sent);
    call.sent += count;
    return count == 0 ? MHD_CONTENT_READER_END_OF_STREAM : static_cast<ssize_t>(count);
  }

  static MHD_Result send(HttpCall& call) {
    constexpr size_t kBlockBytes = 4096;
    Outgoing& outgoing = call.outgoing.value();
    MHD_Response* response =
        outgoing.next_piece
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, kBlockBytes, read_piece, &call,
                                                nullptr)
            : MHD_create_response_from_buffer(outgoing.body.size(), outgoing.body.data(),
                                              MHD_RESPMEM_PERSISTENT);
    if (response == nullptr) return MHD_NO;
    MHD_add_response_header(response, "Content-Type", outgoing.content_type.c_str());
    for (const auto& [name, value] : outgoing.headers)
      MHD_add_response_header(response, name.c_str(), value.c_str());
    const MHD_Result result = MHD_queue_response(call.connection, outgoing.status, response);
    MHD_destroy_response(response);
    return result;
  }

  HttpServerOptions options_;
  Connections connections_;
  std::atomic<int64_t> held_bytes_ = 0;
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
