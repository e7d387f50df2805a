#include "support/formats.h"

#include <filesystem>
#include <fstream>

#include "support/file.h"

namespace tenon {

std::string_view reader_of(const std::string& path) {
  const std::string suffix = suffix_of(path);
  if (suffix == ".tenon") return "language";
  if (suffix == ".pt2") return "pytorch";
  if (suffix == ".pt") return "torchscript";
  if (suffix == ".tflite") return "tflite";
  return suffix == ".keras" || suffix == ".h5" ? "keras" : "onnx";
}

std::optional<std::string_view> bad_download(std::string_view start) {
  if (start.starts_with("version https://git-lfs")) return kLfsPointer;
  if (start.starts_with("\x1f\x8b\x08")) return "compressed by gzip: unpack it first";
  std::string page(start.substr(std::min(start.find_first_not_of(" \t\r\n"), start.size()), 16));
  for (char& letter : page) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  if (page.starts_with("<html") || page.starts_with("<!doctype html"))
    return "a web page: download the raw file";
  return std::nullopt;
}

std::optional<std::string_view> wrong_format(const std::string& path, std::string_view reader) {
  using namespace std::string_view_literals;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
    return std::nullopt;
  std::string start(64, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  const auto has = [&](size_t offset, std::string_view mark) {
    return start.substr(offset).starts_with(mark);
  };
  if (const auto download = bad_download(start)) return download;
  if (has(0, "GGUF")) return "GGUF: open it with tenon.LanguageModel";
  if (has(4, "\0\0\0\0{\""sv)) return "safetensors, which holds weights and no graph";
  if (has(0, "\x80") && start[1] >= 2 && start[1] <= 5 && reader != "torchscript")
    return "a pickle: load it yourself, and compile the model";
  if (has(0, "\x89HDF")) return "HDF5: load it with Keras, and compile the model";
  if (has(4, "TFL3") && reader != "tflite") return "TFLite: give it the suffix .tflite";
  if (has(0, "tenon ") && start[6] >= '0' && start[6] <= '9' && reader != "language")
    return "Tenon's language: give it the suffix .tenon";
  if (has(0, "PK\x03\x04") && reader != "pytorch" && reader != "torchscript" && reader != "keras") {
    return "a zip archive: unpack it, or give it the suffix .pt2, .pt or .keras if it is one of "
           "those; if torch.save wrote it, load it yourself, and compile the module";
  }
  if (has(0, "\177ELF")) return "native code, such as an artefact for `tenon.load`";
  return std::nullopt;
}

}  // namespace tenon
