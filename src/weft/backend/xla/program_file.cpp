#include "weft/backend/program_file.h"

#include <nlohmann/json.hpp>
#include <random>

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"

namespace weft::xla {
namespace {

constexpr std::string_view kFormat = "weft program ";
constexpr int64_t kVersion = 1;
constexpr int64_t kMaxBytes = int64_t{4} << 30;

}  // namespace

// Its line of JSON.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProgramFile, plugin, devices, source, signature, max_documents,
                                   peak_bytes, config)

// The first line is "weft program VERSION CHECKSUM", with the checksum of all that follows it.
ProgramFile ProgramFile::read(const std::string& path) {
  constexpr int64_t kFirstLineBytes = 64;
  const File file = File::open(path);
  const std::string start = file.read_at(0, std::min(file.size(), kFirstLineBytes));
  const Strings words = split(start.substr(0, start.find('\n')), ' ');
  if (!start.starts_with(kFormat) || words.size() < 3)
    fail("{} is not a program that `weft compile` wrote", path);
  if (parse_integer(words[2]) != kVersion)
    fail("{} is of format version {}; use a newer Weft, or compile again", path, excerpt(words[2]));

  const std::string contents = read_file(path, kMaxBytes);
  const std::string_view rest = std::string_view(contents).substr(contents.find('\n') + 1);
  const size_t end = rest.find('\n');
  try {
    if (words.back() == to_hex(checksum(rest)) && end != std::string::npos) {
      auto program = parse_json(rest.substr(0, end)).get<ProgramFile>();
      program.executable = rest.substr(end + 1);
      return program;
    }
  } catch (const Json::exception&) {
    // As damaged as one with the wrong checksum.
  }
  fail("{} is damaged; compile it again", path);
}

void ProgramFile::write(const std::string& path) const {
  const std::string rest = dump_json(*this) + '\n' + executable;
  const std::string contents =
      fmt::format("{}{} {}\n", kFormat, kVersion, to_hex(checksum(rest))) + rest;
  if (is_remote(path)) return write_file(path, contents);
  const std::string partial = fmt::format("{}.{}.partial", path, std::random_device()());
  make_directories(parent_of(path));
  try {
    write_file(partial, contents);
    rename_durably(partial, path);
  } catch (const Error&) {
    remove_tree(partial);
    throw;
  }
}

}  // namespace weft::xla
