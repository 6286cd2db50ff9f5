#include <algorithm>
#include <cctype>

#include "weft/io/remote/http.h"
#include "weft/io/remote/hub.h"

namespace weft {
namespace {

// It names a file in the cache.
bool is_revision(const std::string& text) {
  return !text.empty() && std::ranges::all_of(split(text, '/'), [](const std::string& part) {
    return is_plain_hub_name(replace_all(part, "+", "-"));
  });
}

}  // namespace

bool is_commit_hash(std::string_view revision) {
  constexpr size_t kDigits = 40;
  return revision.size() == kDigits &&
         revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_plain_hub_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         std::ranges::all_of(name, [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
         });
}

HubPath HubPath::parse(const std::string& url) {
  Strings parts = split(std::string_view(url).substr(url.find("://") + 3), '/');
  std::erase(parts, "");
  HubPath path = {.is_dataset = !parts.empty() && parts[0] == "datasets", .revision = "main"};
  if (path.is_dataset) parts.erase(parts.begin());
  // A few old repositories have no owner.
  const size_t length = parts.size() > 1 && parts[0].find('@') == std::string::npos ? 2 : 1;
  parts.resize(std::max(parts.size(), length));
  const auto names_end = parts.begin() + static_cast<int64_t>(length);
  auto files = names_end;
  if (const size_t at = parts[length - 1].find('@'); at != std::string::npos) {
    path.revision = url_decoded(parts[length - 1].substr(at + 1));
    parts[length - 1].resize(at);
    if (path.revision == "~parquet") path.revision = "refs/convert/parquet";
    if (path.revision == "refs" && parts.end() - files >= 2 &&
        (files[0] == "convert" || (files[0] == "pr" && parse_integer(files[1])))) {
      path.revision = fmt::format("refs/{}/{}", files[0], files[1]);
      files += 2;
    }
  }
  if (!std::all_of(parts.begin(), names_end, is_plain_hub_name) || !is_revision(path.revision) ||
      contains(parts, ".."))
    fail("{} is not a Hub path such as hf://org/name or hf://org/name@revision", excerpt(url));
  path.repository = join({parts.begin(), names_end}, "/");
  path.file = join({files, parts.end()}, "/");
  return path;
}

std::string HubPath::url() const {
  const bool is_implied = revision == "main" && repository.find('/') != std::string::npos;
  return fmt::format("hf://{}{}{}{}", is_dataset ? "datasets/" : "", repository,
                     is_implied ? "" : '@' + url_encoded(revision), file.empty() ? "" : '/' + file);
}

}  // namespace weft
