#include "loader/header.h"

#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "support/dtype.h"
#include "support/embedded.h"
#include "support/error.h"

namespace tenon {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kFrame = R"(/* The model {0}, compiled by Tenon.

{1} */
#ifndef TENON_MODEL_{0}_H_
#define TENON_MODEL_{0}_H_

{2}
#ifdef __cplusplus
extern "C" {{
#endif

enum {{ {0}_INPUT_COUNT = {3}, {0}_OUTPUT_COUNT = {4} }};

{5}
#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kLibrary = R"(/* Returns 0 on success. NULL options are the defaults. */
int {0}_create(const TenonOptions* options, TenonContext** context);

/* Returns 0 on success. An output whose data is set is the caller's buffer. A zeroed one is filled
   in, and is the caller's until it is released. */
int {0}_run(TenonContext* context, const DLTensor* inputs, DLTensor* outputs);
{1}
/* Frees and zeroes an output that a run filled in. Leaves any other alone. */
void {0}_release(DLTensor* output);

/* Why the last run failed. With NULL, why creating a context last failed on this thread. */
const char* {0}_error(const TenonContext* context);

/* The context's threads, for the options of other contexts. */
TenonPool* {0}_pool(TenonContext* context);

void {0}_destroy(TenonContext* context);
)";

constexpr std::string_view kEntry = R"(
/* The same for the entry {1}.

{2} */
enum {{
  {0}_{1}_INPUT_COUNT = {3},
  {0}_{1}_OUTPUT_COUNT = {4}
}};
int {0}_run_{1}(TenonContext* context, const DLTensor* inputs, DLTensor* outputs);
)";

constexpr std::string_view kPortable = R"({1}#define {0}_WORKSPACE_BYTES {2}

/* Returns 0 on success. Each input and output is a row-major array, and no two overlap. The
   workspace is aligned to 8 bytes, and holds nothing between runs. */
int {0}_run(const void* const* inputs, void* const* outputs, void* workspace, size_t bytes);

/* The same, but the allocator gives the workspace, and each output that is NULL. On success, those
   outputs are the caller's to release. All else that it took is released before it returns. */
int {0}_run_allocating(const void* const* inputs, void** outputs,
    const TenonAllocator* allocator);

/* What a status means. */
const char* {0}_error(int status);
)";

std::string meaning_of(const std::string& part) {
  const std::map<std::string, std::string_view> meanings{
      {"presence", "whether the optional holds anything; if not, its other parts mean nothing"},
      {"heap", "the elements of all of the sequence's tensors"},
      {"table", "a row for each tensor, with its start in the heap and then its shape"},
      {"elements", "those of this type in all of the value's tensors, depth first"},
      {"structure", "the numbers of its constructors, and its lengths and sizes, depth first"}};
  return meanings.contains(part) ? text(", its {}: {}", part, meanings.at(part)) : "";
}

/// In ASCII, and spaced so that it can neither end a comment nor form a trigraph.
std::string harmless(const Json& value) {
  std::string result;
  for (const char next : value.dump(-1, ' ', true)) {
    const std::string pair{result.empty() ? ' ' : result.back(), next};
    if (pair == "*/" || pair == "/*" || pair == "??") result += ' ';
    result += next;
  }
  return result;
}

std::string unquoted(const Json& value) {
  const std::string spelt = harmless(value);
  return value.is_string() ? spelt.substr(1, spelt.size() - 2) : spelt;
}

std::string listing(const Json& ports) {
  int position = 0;
  return join(ports, "\n", [&](const Json& port) {
    const std::string type =
        port.contains("types") ? ", of " + unquoted(port.at("types").at(0).at("text")) : "";
    return text("     {}: {} {}[{}]{}{}", position++, harmless(port.at("name")),
                unquoted(port.at("dtype")), join(port.at("shape"), ",", unquoted), type,
                meaning_of(port.value("part", "tensor")));
  });
}

std::string ports_of(const Json& entry) {
  return text("   Inputs:\n{}\n   Outputs:\n{}", listing(entry.at("inputs")),
              listing(entry.at("outputs")));
}

std::string name_of(const Json& named) { return named.at("name"); }

std::string framed(const Json& model, const std::string& types, const std::string& declarations) {
  return text(kFrame, name_of(model), ports_of(model), types, model.at("inputs").size(),
              model.at("outputs").size(), declarations);
}

std::string byte_counts(const std::string& prefix, const Json& ports) {
  int position = 0;
  return join(ports, "", [&](const Json& port) {
    const auto dtype = dtype_named(port.at("dtype").get<std::string>());
    if (!dtype) internal_error("a port has no type");
    int64_t bytes = byte_size(*dtype);
    for (const Json& size : port.at("shape")) bytes *= size.get<int64_t>();
    return text("#define {}_{}_BYTES {}\n", prefix, position++, bytes);
  });
}

}  // namespace

std::string library_header(std::string_view description) {
  const Json model = Json::parse(description);
  const std::string name = name_of(model);
  const std::string entries =
      join(model.value("entries", Json::array()), "", [&](const Json& entry) {
        return text(kEntry, name, name_of(entry), ports_of(entry), entry.at("inputs").size(),
                    entry.at("outputs").size());
      });
  const std::string types =
      text("{}\n{}", embedded_file("include", "dlpack.h"), embedded_file("include", "runtime.h"));
  return framed(model, types, text(kLibrary, name, entries));
}

std::string portable_header(std::string_view description, int64_t workspace_bytes) {
  const Json model = Json::parse(description);
  const std::string name = name_of(model);
  const std::string sizes = byte_counts(name + "_INPUT", model.at("inputs")) +
                            byte_counts(name + "_OUTPUT", model.at("outputs"));
  return framed(model, std::string(embedded_file("include", "allocator.h")),
                text(kPortable, name, sizes, workspace_bytes));
}

void refuse_foreign_header(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_regular_file(path, ignored)) return;
  std::string line;
  if (std::getline(std::ifstream(path), line) &&
      line.find("compiled by Tenon") == std::string::npos)
    general_error("cannot write {}: it would replace a header that Tenon did not write",
                  path.string());
}

}  // namespace tenon
