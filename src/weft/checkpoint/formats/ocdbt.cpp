// OCDBT is a manifest that points to the root of a B+tree. Each table in them is stored a column at
// a time, and each name as what it adds to the start of the one before.
#include "weft/checkpoint/formats/ocdbt.h"

#include <algorithm>
#include <set>

#include "weft/base/arithmetic.h"
#include "weft/base/byte_reader.h"
#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/io/compression.h"
#include "weft/io/file.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

constexpr int64_t kMaxNodeBytes = int64_t{1} << 30;
constexpr size_t kMaxNameBytes = 65535;
constexpr uint64_t kTableRowBytes = 128;  // In memory, beside its name.
constexpr std::string_view kManifestMagic = "\x0C\xDB\x3A\x2A";
constexpr std::string_view kNodeMagic = "\x0C\xDB\x20\xDE";

using Numbers = std::vector<uint64_t>;

std::string body_of(std::string_view encoded, std::string_view magic) {
  constexpr size_t kChecksumBytes = 4;
  if (encoded.size() < 2 * kChecksumBytes || !encoded.starts_with(magic)) fail("it is not OCDBT");
  const std::string_view covered = encoded.substr(0, encoded.size() - kChecksumBytes);
  if (ByteReader(encoded.substr(covered.size())).fixed<uint32_t>() != crc32c(covered))
    fail("it is damaged: its checksum differs");
  ByteReader reader(covered.substr(magic.size()));
  reader.fixed<uint64_t>();
  if (reader.varint() != 0) fail("it is of a newer OCDBT version");
  const Compression compression = reader.varint() == 0 ? Compression::kNone : Compression::kZstd;
  return decompress(compression, reader.rest(), kMaxNodeBytes);
}

Numbers read_numbers(ByteReader& reader, uint64_t count) {
  Numbers numbers;
  for (uint64_t i = 0; i < count; ++i) numbers.push_back(reader.varint());
  return numbers;
}

// Names share their starts and nodes are compressed, so a small file can stand for a huge tree.
class TreeBudget {
 public:
  void spend(uint64_t count, uint64_t bytes_each = 1) {
    if (count > left_ / bytes_each)
      fail("its tree is damaged, or takes more than the limit of {}", format_bytes(kMaxBytes));
    left_ -= count * bytes_each;
  }

 private:
  static constexpr int64_t kMaxBytes = int64_t{8} << 30;

  uint64_t left_ = kMaxBytes;
};

struct Names {
  // Some tables have a column between the lengths and the text.
  Names(ByteReader& reader, uint64_t count, bool has_column, TreeBudget& budget) {
    budget.spend(count, kTableRowBytes);
    const Numbers shared = read_numbers(reader, std::max<uint64_t>(count, 1) - 1);
    const Numbers added = read_numbers(reader, count);
    if (has_column) column = read_numbers(reader, count);
    for (uint64_t i = 0; i < count; ++i) {
      const std::string start = i == 0 ? "" : names.back().substr(0, shared[i - 1]);
      names.push_back(start + std::string(reader.take(added[i])));
      if (names.back().size() > kMaxNameBytes) fail("a name is too long");
      budget.spend(names.back().size());
    }
  }

  // The part of a name that the column measures.
  std::string start_of(size_t index) const { return names[index].substr(0, column[index]); }

  Strings names;
  Numbers column;
};

struct NodePlace {
  StoredValue value;
  std::string base;  // Of the paths in the node.
  uint64_t height;
  std::string key_start;
};

class Database {
 public:
  explicit Database(std::string folder) : folder_(std::move(folder)) {}

  StoredValues read() {
    std::string where = join_path(folder_, "manifest.ocdbt");
    try {
      read_manifest(body_of(read_file(where, kMaxNodeBytes), kManifestMagic));
      std::set<std::string> seen;
      while (!pending_.empty()) {
        const NodePlace node = pending_.back();
        pending_.pop_back();
        where = fmt::format("{} at byte {}", node.value.path, node.value.offset);
        if (!seen.insert(where).second) fail("the tree reaches it twice");
        if (node.value.size > kMaxNodeBytes)
          fail("it is larger than the limit of {}", format_bytes(kMaxNodeBytes));
        read_node(node, body_of(node.value.read(), kNodeMagic));
      }
    } catch (const Error& error) {
      fail("{}: {}", where, error.what());
    }
    return std::move(values_);
  }

 private:
  StoredValue value_in(const Names& files, const std::string& base, uint64_t file, uint64_t offset,
                       uint64_t size) {
    if (file >= files.names.size()) fail("it points to a file that it does not name");
    const std::string name = base + files.names[file];
    if (!stays_inside(name)) fail("{} lies outside the checkpoint", excerpt(name));
    // The root of an empty database has a size of all ones.
    if (size != ~uint64_t{0} && std::max(offset, size) > uint64_t{kMaxSize})
      fail("it points past the end of {}", excerpt(name));
    budget_.spend(name.size());
    return {join_path(folder_, name), static_cast<int64_t>(offset), static_cast<int64_t>(size)};
  }

  // Three columns: the file, offset and size of each node.
  std::vector<NodePlace> read_places(ByteReader& reader, const Names& files,
                                     const std::string& base, uint64_t count, uint64_t first) {
    const Numbers numbers = read_numbers(reader, 3 * count);
    std::vector<NodePlace> places;
    for (uint64_t i = first; i < count; ++i) {
      const StoredValue value =
          value_in(files, base, numbers[i], numbers[count + i], numbers[2 * count + i]);
      places.push_back({value, base + files.start_of(numbers[i])});
    }
    return places;
  }

  void read_manifest(const std::string& body) {
    constexpr size_t kUuidBytes = 16;
    ByteReader reader(body);
    reader.take(kUuidBytes);
    if (reader.varint() != 0) fail("numbered manifests are not supported");
    read_numbers(reader, 2);                            // The limits of values and nodes.
    reader.fixed<uint8_t>();                            // The arity of the tree of versions.
    if (reader.varint() != 0) reader.fixed<int32_t>();  // The compression's level.
    const Names files(reader, reader.varint(), true, budget_);
    const uint64_t versions = reader.varint();
    if (versions == 0) fail("it has no version");
    budget_.spend(versions, kTableRowBytes);
    read_numbers(reader, versions);
    const auto height = static_cast<uint8_t>(reader.take(versions).back());
    pending_ = read_places(reader, files, "", versions, versions - 1);
    pending_[0].height = height;
    if (pending_[0].value.size < 0) pending_.clear();  // The database is empty.
  }

  void read_node(const NodePlace& node, const std::string& body) {
    ByteReader reader(body);
    if (reader.fixed<uint8_t>() != node.height) fail("it is at the wrong height");
    budget_.spend(body.size());
    const Names files(reader, reader.varint(), true, budget_);
    const uint64_t count = reader.varint();
    const Names keys(reader, count, node.height > 0, budget_);
    budget_.spend(count, 1 + node.key_start.size());
    if (node.height == 0) return read_leaf(node, files, keys.names, reader);
    size_t index = 0;
    for (NodePlace& child : read_places(reader, files, node.base, count, 0)) {
      child.height = node.height - 1;
      child.key_start = node.key_start + keys.start_of(index++);
      pending_.push_back(child);
    }
  }

  void read_leaf(const NodePlace& node, const Names& files, const Strings& keys,
                 ByteReader& reader) {
    const Numbers sizes = read_numbers(reader, keys.size());
    const Numbers kinds = read_numbers(reader, keys.size());
    const uint64_t in_files = keys.size() - std::ranges::count(kinds, 0U);
    const Numbers places = read_numbers(reader, 2 * in_files);
    for (size_t i = 0, next = 0; i < keys.size(); ++i) {
      StoredValue& value = values_[node.key_start + keys[i]];
      if (kinds[i] == 0) {
        value = {"", 0, static_cast<int64_t>(sizes[i]), std::string(reader.take(sizes[i]))};
      } else {
        value = value_in(files, node.base, places[next], places[in_files + next], sizes[i]);
        ++next;
      }
    }
  }

  std::string folder_;
  TreeBudget budget_;
  std::vector<NodePlace> pending_;
  StoredValues values_;
};

}  // namespace

StoredValue StoredValue::part(int64_t first, int64_t count) const {
  if (first < 0 || count < 0 || first > size || count > size - first)
    fail("a part lies outside its value");
  return {path, offset + first, count, path.empty() ? bytes.substr(first, count) : ""};
}

std::string StoredValue::read() const {
  if (path.empty()) return bytes;
  const File file = File::open(path);
  if (offset < 0 || size < 0 || offset > file.size() || size > file.size() - offset)
    fail("{} has been cut short", path);
  return file.read_at(offset, size);
}

StoredValues list_values(const std::string& folder) {
  StoredValues values;
  for (const FileEntry& file : files_under(folder))
    values[file.path] = {join_path(folder, file.path), 0, file.size};
  return values;
}

StoredValues read_ocdbt(const std::string& folder) { return Database(folder).read(); }

}  // namespace weft
