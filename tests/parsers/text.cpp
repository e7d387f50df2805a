#include "lang/elaborate.h"
#include "lang/parser.h"
#include "lang/printer.h"
#include "outcome.h"

namespace tenon::lang {
namespace {

/// What is printed must parse, and print the same again.
Module read_twice(const std::string& source) {
  const auto program = parse({source});
  const std::string printed = print(*program, std::nullopt);
  try {
    ensure(print(*parse({printed}), std::nullopt) == printed, "printing is stable");
  } catch (const Error& error) {
    internal_error("{}, in\n{}", error.what(), printed);
  }
  return elaborate(*program, {});
}

}  // namespace
}  // namespace tenon::lang

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  return tenon::expect_module_or_refusal([&] { return tenon::lang::read_twice({data, size}); });
}
