#include "weft/backend/plugins.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zip.h>

#include <memory>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/io/digest.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft::xla {
namespace {

constexpr size_t kChunkBytes = 1 << 20;

// In `directory`, since Python would import from the one that the user is in.
bool succeeds(Strings command, const std::string& directory) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, directory.c_str());
  pid_t child = 0;
  const int failure =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  return failure == 0 && waitpid(child, &status, 0) == child && status == 0;
}

// The library needs no Python; the version only selects the wheel that was pinned.
std::string download(const PluginWheel& wheel, const std::string& directory) {
  const std::string requirement = wheel.package + "==" + wheel.version;
  log_info("downloading {}", requirement);
  const bool is_done =
      succeeds({environment_variable("WEFT_PYTHON").value_or("python3"), "-m", "pip", "download",
                "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.12",
                "--platform=" + wheel.platform, requirement},
               directory);
  const Strings files = list_directory(directory);
  if (!is_done || files.size() != 1) {
    fail(
        "pip did not download {} for {} and Python 3.12. Get that wheel another way, and run `weft "
        "plugins install {} --wheel FILE`",
        requirement, wheel.platform, wheel.name);
  }
  return join_path(directory, files[0]);
}

void unpack(const std::string& archive_path, const std::string& member,
            const std::string& destination) {
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(archive_path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> packed(
      archive ? zip_fopen(archive.get(), member.c_str(), 0) : nullptr, zip_fclose);
  const File file = File::create(destination);
  std::vector<std::byte> chunk(kChunkBytes);
  while (true) {
    const zip_int64_t count = packed ? zip_fread(packed.get(), chunk.data(), chunk.size()) : -1;
    if (count < 0) fail("cannot read {} in {}", member, archive_path);
    if (count == 0) return file.sync();
    file.write(std::span(chunk).first(count));
  }
}

}  // namespace

void install_plugin(const PluginWheel& wheel, const std::string& wheel_path) {
#ifndef __x86_64__
  fail("the pinned plugins are for x86-64; install JAX's for this machine, or give pjrt_plugin");
#endif
  const std::string scratch = fmt::format("{}/partial-{}", cache_directory(), getpid());
  remove_tree(scratch);
  make_directories(scratch);
  try {
    const std::string archive = wheel_path.empty() ? download(wheel, scratch) : wheel_path;
    if (const std::string found = sha256_of_file(archive); found != wheel.sha256) {
      fail("{} is not the wheel of {} {}: its SHA-256 is {}, not {}. Nothing was installed",
           base_name(archive), wheel.package, wheel.version, found, wheel.sha256);
    }
    const std::string library = join_path(scratch, "library");
    unpack(archive, wheel.library, library);
    make_directories(parent_of(wheel.installed_path()));
    rename_durably(library, wheel.installed_path());
  } catch (const Error&) {
    remove_tree(scratch);
    throw;
  }
  remove_tree(scratch);
}

}  // namespace weft::xla
