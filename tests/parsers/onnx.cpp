#include "import/onnx/import.h"
#include "outcome.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const tenon::Bytes file = tenon::own_bytes({data, size});
  return tenon::expect_module_or_refusal(
      [&] { return tenon::onnx::import_model(file, std::nullopt, {}); });
}
