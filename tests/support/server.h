#pragma once

#include "support/process.h"
#include "weft/cluster/tcp/socket.h"
#include "weft/io/remote/http.h"

namespace weft::testing {

// `weft serve` on a free port of the loopback interface.
class Server {
 public:
  Server(const std::string& command, const Strings& more, const Strings& environment = {});

  Weft& process() { return process_; }
  int port() const { return port_; }
  HttpResponse get(const std::string& path, const Strings& headers = {}) const;
  HttpResponse post(const std::string& path, const std::string& body, Strings headers = {}) const;
  // The body of an answer that must be a success.
  Json ask(const std::string& path, const Json& request) const;
  // Sends these bytes, and leaves the connection open.
  tcp::Socket send_raw(const std::string& bytes) const;
  tcp::Socket start(const std::string& path, const Json& request) const;
  double metric(const std::string& name) const;
  void await_metric(const std::string& name, double value) const;

 private:
  Weft process_;
  int port_;
};

// The data of each server-sent event before [DONE], which must be the last.
std::vector<Json> events_of(const std::string& body);
// The same for /v1/responses, whose events have names and numbers, which must be right.
std::vector<Json> named_events_of(const std::string& body);

}  // namespace weft::testing
