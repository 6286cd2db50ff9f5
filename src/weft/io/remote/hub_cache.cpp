#include "weft/io/remote/hub_cache.h"

#include <filesystem>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "weft/base/environment.h"
#include "weft/base/log.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

std::string hub_cache_folder() {
  const auto named = first_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return named ? expand_home(*named) : join_path(hub_home(), "hub");
}

// Such notes only spare requests, and a cache may be read-only.
void note_in_cache(const std::string& path, const std::string& contents) {
  try {
    if (is_file(path) && read_file(path, 1 << 10) == contents) return;
    make_directories(parent_of(path));
    const std::string own = private_name_beside(path);
    write_file(own, contents);
    rename_durably(own, path);
  } catch (const Error&) {
  }
}

// One revision of a repository, in the layout of huggingface_hub.
class CachedRepository {
 public:
  explicit CachedRepository(const HubPath& path)
      : cache_(hub_cache_folder()),
        name_((path.is_dataset ? "datasets--" : "models--") +
              join(split(path.repository, '/'), "--")),
        revision_(path.revision),
        commit_(is_commit_hash(revision_) ? revision_ : "") {}

  std::optional<std::string> fetch(HubPath path) {
    if (!commit_.empty()) {
      if (is_file(snapshot(path.file))) return snapshot(path.file);
      if (is_offline_ || is_file(absence_mark(path.file))) return std::nullopt;
      path.revision = commit_;
    }
    const std::string cached = has_answered_ ? "" : cached_commit();
    HubAnswer answer;
    try {
      // A copy that is at hand does not wait out an outage or a rate limit.
      const bool can_spare_hub = commit_.empty() && !cached.empty();
      answer = find_hub_file(path, can_spare_hub ? HubTries::kOne : HubTries::kMany);
    } catch (const HubUnavailable& error) {
      if (cached.empty()) throw;
      if (!std::exchange(has_warned_, true))
        log_warning("{}; using the copy in {}", error.what(), at(""));
      // The copy may lack a file, for which the Hub then gets one more chance.
      is_offline_ = !commit_.empty();
      commit_ = cached;
      return fetch(path);
    }
    if (answer.commit.empty()) return std::nullopt;
    path.revision = commit_ = answer.commit;
    if (!answer.file) {
      note_in_cache(absence_mark(path.file), "");
      return std::nullopt;
    }
    has_answered_ = true;
    store(path, *answer.file);
    if (revision_ != commit_) note_in_cache(at("refs/" + revision_), commit_);
    return snapshot(path.file);
  }

 private:
  std::string at(const std::string& name) const { return join_path(cache_, name_ + '/' + name); }
  std::string snapshot(const std::string& file) const {
    return at("snapshots/" + commit_ + '/' + file);
  }
  std::string absence_mark(const std::string& file) const {
    return at(".no_exist/" + commit_ + '/' + file);
  }

  // Empty if the cache has nothing of this revision.
  std::string cached_commit() const {
    const std::string reference = at("refs/" + revision_);
    std::string known = commit_;
    if (known.empty() && is_file(reference)) known = trim(read_file(reference, 1 << 10));
    return is_plain_hub_name(known) && is_directory(at("snapshots/" + known)) ? known : "";
  }

  // Other ranks, and Python, may want the same file. Their lock saves a second download.
  void store(const HubPath& path, const HubFile& file) const {
    const std::string link = snapshot(path.file);
    if (is_file(link)) return;
    const std::string blob = at("blobs/" + file.etag);
    const std::string lock_path = fmt::format("{}/.locks/{}/{}.lock", cache_, name_, file.etag);
    for (const std::string& name : {link, blob, lock_path}) make_directories(parent_of(name));
    const File lock = File::append_to(lock_path);
    for (bool has_said = false; !lock.try_lock(); has_said = true) {
      if (!has_said) log_info("waiting for another process that is downloading {}", path.url());
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    if (!is_file(blob) && !is_file(link)) download_hub_file(path, file, blob);
    if (is_file(link)) return;
    const std::string own_link = private_name_beside(link);
    std::error_code error;
    fs::create_symlink(fs::path(blob).lexically_relative(parent_of(link)), own_link, error);
    rename_durably(error ? blob : own_link, link);  // A file system may have no links.
  }

  std::string cache_;
  std::string name_;
  std::string revision_;
  std::string commit_;
  bool has_answered_ = false;  // From then on, a file that cannot be asked for is an error.
  bool has_warned_ = false;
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
