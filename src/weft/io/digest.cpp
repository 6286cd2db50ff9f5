#include "weft/io/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <memory>
#include <vector>

#include "weft/io/file.h"

namespace weft {

std::string sha256_of_file(const std::string& path) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit_ex(state.get(), EVP_sha256(), nullptr);
  const File file = File::open(path);
  std::vector<char> block(1 << 20);
  while (const int64_t count = file.read_some(block))
    EVP_DigestUpdate(state.get(), block.data(), count);
  std::array<unsigned char, 32> digest = {};
  EVP_DigestFinal_ex(state.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string to_base64(std::string_view bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  int count = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                              reinterpret_cast<const unsigned char*>(text.data()),
                              static_cast<int>(text.size()));
  count -= text.ends_with("==") ? 2 : static_cast<int>(text.ends_with('='));
  if (count < 0) return std::nullopt;
  bytes.resize(count);
  return bytes;
}

}  // namespace weft
