#include "support/server.h"

#include <thread>

#include "weft/base/error.h"
#include "weft/base/stopwatch.h"

namespace weft::testing {

Server::Server(const std::string& command, const Strings& more, const Strings& environment)
    : process_(command + " --port 0", more, "", environment) {
  const std::string mark = "at http://127.0.0.1:";
  const std::string log = process_.await("requests at once");
  port_ = std::stoi(log.substr(log.find(mark) + mark.size()));
}

HttpResponse Server::get(const std::string& path, const Strings& headers) const {
  return send_once({"GET", fmt::format("http://127.0.0.1:{}{}", port_, path), headers});
}

HttpResponse Server::post(const std::string& path, const std::string& body, Strings headers) const {
  headers.emplace_back("Content-Type: application/json");
  return send_once(
      {"POST", fmt::format("http://127.0.0.1:{}{}", port_, path), headers, body, false});
}

Json Server::ask(const std::string& path, const Json& request) const {
  const HttpResponse response = post(path, dump_json(request));
  if (!response.is_success()) fail("{}", response.describe());
  return parse_json(response.body);
}

tcp::Socket Server::send_raw(const std::string& bytes) const {
  tcp::Socket socket = tcp::Socket::connect_to(tcp::Address::of("127.0.0.1", port_)[0], 30);
  socket.send_all(std::as_bytes(std::span(bytes)), 30);
  return socket;
}

tcp::Socket Server::start(const std::string& path, const Json& request) const {
  const std::string body = dump_json(request);
  return send_raw(fmt::format("POST {} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{}",
                              path, body.size(), body));
}

double Server::metric(const std::string& name) const {
  for (const std::string& line : split(get("/metrics").body, '\n')) {
    if (line.starts_with(name + ' ')) return std::stod(line.substr(name.size()));
  }
  fail("there is no metric {}", name);
}

void Server::await_metric(const std::string& name, double value) const {
  for (const Stopwatch clock; metric(name) != value;
       std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    if (clock.seconds() > 60) fail("{} stays at {}, and not {}", name, metric(name), value);
  }
}

std::vector<Json> events_of(const std::string& body) {
  if (!body.ends_with("data: [DONE]\n\n")) fail("the stream does not end well: {}", body);
  std::vector<Json> events;
  for (const std::string& line : split(body, '\n')) {
    if (line.starts_with("data: {")) events.push_back(parse_json(line.substr(line.find('{'))));
  }
  return events;
}

std::vector<Json> named_events_of(const std::string& body) {
  std::vector<Json> events = events_of(body + "data: [DONE]\n\n");
  std::string expected;
  for (size_t i = 0; i < events.size(); ++i) {
    events[i]["sequence_number"] = i;
    expected += fmt::format("event: {}\ndata: {}\n\n", events[i]["type"].get<std::string>(),
                            dump_json(events[i]));
  }
  if (body != expected) fail("the stream's names or numbers are wrong: {}", body);
  return events;
}

}  // namespace weft::testing
