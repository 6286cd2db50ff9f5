#include "weft/job/agreement.h"

#include "weft/base/checksum.h"
#include "weft/base/error.h"
#include "weft/config/key_table.h"
#include "weft/config/values.h"
#include "weft/io/embedded.h"

namespace weft {

void agree_on_sources(ConfigSources& sources, Processes& processes) {
  uint64_t tables = 0;
  for (const EmbeddedFile& file : embedded_files()) tables = checksum(file.text, tables);
  processes.require_same("Weft's version",
                         WEFT_VERSION " with the keys and presets " + to_hex(tables));
  sources.processes = processes.size();
  sources.now = processes.minimum(sources.now);
}

bool may_differ_by_rank(std::string_view key) {
  return contains({"memory_limit_bytes", "local_checkpoint_directory", "pjrt_plugin"}, key);
}

void require_same_config(const Config& config, Processes& processes) {
  if (processes.size() == 1) return;
  const Strings texts = processes.all_gather(Channel::kMain, dump_json(config.to_json()));
  const Json first = parse_json(texts[0]);
  for (size_t rank = 1; rank < texts.size(); ++rank) {
    if (texts[rank] == texts[0]) continue;
    const Json other = parse_json(texts[rank]);
    Problems problems;
    for (const Key& key : all_keys()) {
      if (key.kind == KeyKind::kDerived || may_differ_by_rank(key.name) ||
          first[key.name] == other[key.name])
        continue;
      problems.add("{} is {} on rank 0 and {} on rank {}", key.name,
                   excerpt(format_value(first[key.name])), excerpt(format_value(other[key.name])),
                   rank);
    }
    problems.raise_if_any("the ranks' configurations differ");
  }
}

}  // namespace weft
