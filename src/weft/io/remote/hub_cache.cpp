#include "weft/io/remote/hub_cache.h"

#include <filesystem>
#include <map>
#include <mutex>
#include <thread>

#include "weft/base/environment.h"
#include "weft/base/log.h"
#include "weft/base/progress.h"
#include "weft/io/digest.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

void download(const HubPath& path, const HubFile& facts, const std::string& blob) {
  constexpr int64_t kPartBytes = 16 << 20;
  constexpr size_t kSha256Digits = 64;
  const std::string partial = blob + ".incomplete";
  const File source = File::open(path.url());
  const File target = File::append_to(partial);
  if (facts.size > kPartBytes)
    log_info("downloading {} of {}, {}", path.file, path.repository, format_bytes(facts.size));
  ProgressBar bar(path.file);
  for (int64_t at = target.size(); at < facts.size; at = target.size()) {
    bar.show(static_cast<double>(at) / static_cast<double>(facts.size), format_bytes(at));
    target.write(source.read_at(at, std::min(kPartBytes, facts.size - at)));
  }
  if (target.size() != facts.size ||
      (facts.etag.size() == kSha256Digits && sha256_of_file(partial) != facts.etag)) {
    remove_tree(partial);
    fail("{} arrived damaged; run again to download it anew", path.url());
  }
  rename_durably(partial, blob);
}

class CachedRepository {
 public:
  explicit CachedRepository(const HubPath& path)
      : cache_(expand_home(
            environment_variable("HF_HUB_CACHE").value_or(join_path(hub_home(), "hub")))),
        name_((path.is_dataset ? "datasets--" : "models--") +
              join(split(path.repository, '/'), "--")) {}

  std::optional<std::string> fetch(HubPath path) {
    if (!commit_.empty() && is_file(snapshot(path.file))) return snapshot(path.file);
    if (is_offline_) return std::nullopt;
    const std::string reference = at("refs/" + path.revision);
    const std::string wanted = path.revision;
    if (!commit_.empty()) path.revision = commit_;
    std::optional<HubFile> facts;
    try {
      facts = find_hub_file(path);
    } catch (const HubUnreachable& error) {
      if (!commit_.empty()) throw;
      const std::string known = is_file(reference) ? read_file(reference, 1 << 10) : wanted;
      if (!is_directory(at("snapshots/" + known))) throw;
      log_warning("{}; using the copy in {}", error.what(), at(""));
      commit_ = known;
      is_offline_ = true;
      return fetch(path);
    }
    if (!facts) return std::nullopt;
    path.revision = commit_ = facts->commit;
    store(path, *facts);
    if (wanted != commit_ && (!is_file(reference) || read_file(reference, 1 << 10) != commit_)) {
      make_directories(parent_of(reference));
      write_file(reference, commit_);
    }
    return snapshot(path.file);
  }

 private:
  std::string at(const std::string& name) const { return join_path(cache_, name_ + '/' + name); }
  std::string snapshot(const std::string& file) const {
    return at("snapshots/" + commit_ + '/' + file);
  }

  // Other ranks, and Python, may want the same file, and share this lock.
  void store(const HubPath& path, const HubFile& facts) const {
    const std::string link = snapshot(path.file);
    if (is_file(link)) return;
    const std::string blob = at("blobs/" + facts.etag);
    const std::string lock_path = fmt::format("{}/.locks/{}/{}.lock", cache_, name_, facts.etag);
    for (const std::string& file : {link, blob, lock_path}) make_directories(parent_of(file));
    const File lock = File::append_to(lock_path);
    for (bool has_said = false; !lock.try_lock(); has_said = true) {
      if (!has_said) log_info("waiting for another process that is downloading {}", path.url());
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    if (!is_file(blob)) download(path, facts, blob);
    if (is_file(link)) return;
    std::error_code error;
    fs::remove(link, error);
    fs::create_symlink(fs::path(blob).lexically_relative(parent_of(link)), link, error);
    if (error) rename_durably(blob, link);  // A file system without links.
  }

  std::string cache_;
  std::string name_;
  std::string commit_;
  bool is_offline_ = false;
};

}  // namespace

std::string hub_home() {
  const std::string caches = environment_variable("XDG_CACHE_HOME").value_or("~/.cache");
  return expand_home(environment_variable("HF_HOME").value_or(join_path(caches, "huggingface")));
}

std::optional<std::string> fetch_from(const std::string& folder, const std::string& name) {
  if (!folder.starts_with("hf://")) {
    const std::string path = join_path(folder, name);
    return is_file(path) ? std::optional(path) : std::nullopt;
  }
  static std::mutex mutex;
  static std::map<std::string, CachedRepository> repositories;
  const std::lock_guard lock(mutex);
  HubPath path = HubPath::parse(folder);
  const std::string file = join_path(path.file, name);
  path.file.clear();
  CachedRepository& repository = repositories.try_emplace(path.url(), path).first->second;
  return repository.fetch(HubPath::parse(join_path(path.url(), file)));
}

}  // namespace weft
