#include "loader/header.h"

#include <map>
#include <nlohmann/json.hpp>

#include "loader/checksums.h"
#include "loader/language_plan.h"
#include "loader/session_table.h"
#include "loader/symbols.h"
#include "support/dtype.h"
#include "support/embedded.h"
#include "support/error.h"
#include "support/file.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kFrame = R"(/* The model {0}, compiled by Tenon.

{1} */
#ifndef TENON_MODEL_{5}_H_
#define TENON_MODEL_{5}_H_

{2}
{6}#ifdef __cplusplus
extern "C" {{
#endif

enum {{ {3} }};

{4}
#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kRenaming =
    R"(/* The functions' symbols have this model's fingerprint, so no other model can take their place.
   With TENON_PLAIN_NAMES defined, any model of this name can. */
#ifndef TENON_PLAIN_NAMES
{}#endif

)";

constexpr std::string_view kReservedRenaming =
    R"(/* The C library has a function of such a name, so these have symbols of their own. */
{}{}
)";

/// A system header that came after the macros would declare their symbols with its own types.
constexpr std::string_view kSystemHeader = R"(#if defined(__linux__) && defined(__has_include)
#if __has_include(<{0}>)
#include <{0}>
#endif
#endif
)";

constexpr std::string_view kLibrary = R"(/* Returns 0 on success. NULL options are the defaults. */
int {0}_create(const TenonOptions* options, TenonContext** context);
{1}
/* Why the last run failed. With NULL, why creating a context last failed on this thread. */
const char* {0}_error(const TenonContext* context);

/* The context's threads, for the options of other contexts. */
TenonPool* {0}_pool(TenonContext* context);

void {0}_destroy(TenonContext* context);
)";

constexpr std::string_view kRuns = R"(
/* Returns 0 on success. An output whose data is set is the caller's buffer. A zeroed one is filled
   in, and is the caller's until it is released. */
int {0}_run(TenonContext* context, const DLTensor* inputs, DLTensor* outputs);
{1}
/* Frees and zeroes an output that a run filled in. Leaves any other alone. */
void {0}_release(DLTensor* output);
)";

constexpr std::string_view kSequences = R"(
/* Starts a sequence with room for that many tokens, or with 0 for {0}_CONTEXT. Returns 0 on success,
   as the next two do. Any of the model's contexts serves any of its sequences. */
int {0}_sequence_create(TenonContext* context, int64_t room, TenonSequence** sequence);

/* Adds `length` tokens to each of `count` sequences, from tokens[count][length]. Writes the logits
   after the last `rows` of them to logits[count][rows][{0}_VOCABULARY]. A failure changes no
   sequence. */
int {0}_sequence_feed(TenonContext* context, TenonSequence* const* sequences, int64_t count,
    const int32_t* tokens, int64_t length, int64_t rows, float* logits);

/* Forgets the tokens from `position` on. */
int {0}_sequence_rewind(TenonContext* context, TenonSequence* sequence, int64_t position);

int64_t {0}_sequence_length(const TenonSequence* sequence);

void {0}_sequence_destroy(TenonSequence* sequence);
)";

constexpr std::string_view kEntry = R"(
/* Runs the entry {1}, as {0}_run does the first.

{2} */
enum {{
  {0}_{1}_INPUT_COUNT = {3},
  {0}_{1}_OUTPUT_COUNT = {4}
}};
int {0}_run_{1}(TenonContext* context, const DLTensor* inputs, DLTensor* outputs);
)";

constexpr std::string_view kSessionEntry = R"(
/* Starts a session from a copy of `state`, and returns 0 on success.

   State:
{2}
   Inputs of each run:
{3}
   Outputs of each run:
{4} */
enum {{ {0}_STATE_COUNT = {5}, {0}_SESSION_INPUTS = {6}, {0}_SESSION_OUTPUTS = {7} }};
int {1}(TenonContext* context, const DLTensor* state, TenonSession** session);
)";

constexpr std::string_view kSessions = R"(
/* As {0}_run, but takes and fills in only what is not state. A failure leaves the state as it was.
   Any of the model's contexts serves any of its sessions. */
int {0}_session_run(TenonContext* context, TenonSession* session, const DLTensor* inputs,
    DLTensor* outputs);

/* Fills in copies of the state, each of which is the caller's until it is released. */
int {0}_session_state(TenonContext* context, const TenonSession* session, DLTensor* state);

void {0}_session_destroy(TenonSession* session);
)";

constexpr std::string_view kCSource = R"({1}#define {0}_WORKSPACE_BYTES {2}

/* Returns 0 on success. Each input and output is a row-major array, and no two overlap. The
   workspace is aligned to 8 bytes, and holds nothing between runs. */
int {0}_run(const void* const* inputs, void* const* outputs, void* workspace, size_t bytes);

/* As {0}_run, but the allocator gives the workspace, and each output that is NULL. On success, those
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

/// Prints a value in ASCII, with spaces so that it can neither end a comment nor form a trigraph.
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
  const std::string dumped = harmless(value);
  return value.is_string() ? dumped.substr(1, dumped.size() - 2) : dumped;
}

std::string listing(const Json& ports) {
  int position = 0;
  return join(ports, "\n", [&](const Json& port) {
    std::string type =
        port.contains("types") ? ", of " + unquoted(port.at("types").at(0).at("text")) : "";
    if (port.contains("holds")) {
      const Json& holds = port.at("holds");
      type = holds.contains("keys") ? ", with a column for each of " + harmless(holds.at("keys"))
                                    : ", as positions among the description's \"strings\"";
    }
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

/// Macros that turn each `name_function` into `prefix_function`.
std::string renaming(const std::string& name, const std::string& prefix,
                     const std::vector<std::string>& functions) {
  if (prefix == name) return "";
  const std::string macros = join(functions, "", [&](const std::string& function) {
    return text("#define {0}_{2} {1}_{2}\n", name, prefix, function);
  });
  const auto header = system_header_for(name);
  if (!header) return text(kRenaming, macros);
  return text(kReservedRenaming, header->empty() ? "" : text(kSystemHeader, *header), macros);
}

struct Interface {
  std::string prefix;
  std::vector<std::string> functions;
  std::string types;
  std::string declarations;
};

/// Adds the functions for sessions, if the artefact has any.
void declare_sessions(Interface& interface, const Json& model, std::string_view description) {
  const std::string name = name_of(model);
  const std::vector<SessionTable> tables = exported_sessions(description);
  for (const SessionTable& table : tables) {
    const Json& entry = table.entry_name.empty() ? model : model.at("entries").at(table.entry);
    const auto chosen = [&](const char* ports, const std::vector<size_t>& positions) {
      return listing(map(positions, [&](size_t position) { return entry.at(ports).at(position); }));
    };
    const auto declare = [&](const std::string& suffix) {
      interface.functions.push_back("session_create" + suffix);
      interface.declarations +=
          text(kSessionEntry, name + suffix, name + "_" + interface.functions.back(),
               chosen("inputs", table.state_inputs), chosen("inputs", table.given_inputs),
               chosen("outputs", table.shown_outputs), table.state_inputs.size(),
               table.given_inputs.size(), table.shown_outputs.size());
    };
    if (table.entry == 0) declare("");
    if (!table.entry_name.empty()) declare("_" + table.entry_name);
  }
  if (tables.empty()) return;
  interface.functions =
      concat(interface.functions, {"session_run", "session_state", "session_destroy"});
  interface.declarations += text(kSessions, name);
}

std::string framed(const Json& model, const Interface& interface, const std::string& summary,
                   const std::string& constants) {
  return text(kFrame, name_of(model), summary, interface.types, constants, interface.declarations,
              interface.prefix, renaming(name_of(model), interface.prefix, interface.functions));
}

std::string framed(const Json& model, const Interface& interface) {
  return framed(model, interface, ports_of(model),
                text("{0}_INPUT_COUNT = {1}, {0}_OUTPUT_COUNT = {2}", name_of(model),
                     model.at("inputs").size(), model.at("outputs").size()));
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

std::string library_header(const ArtefactFile& file) {
  return library_header(file.description(),
                        file.symbol_prefix(name_of(Json::parse(file.description()))));
}

std::string library_header(std::string_view description, const std::string& prefix) {
  const Json model = Json::parse(description);
  const std::string name = name_of(model);
  const std::string types =
      text("{}\n{}", embedded_file("include", "dlpack.h"), embedded_file("include", "runtime.h"));
  Interface interface{prefix, {"create", "error", "pool", "destroy"}, types, ""};
  if (const auto plan = language_plan_of(description)) {
    for (const char* verb : {"create", "feed", "rewind", "length", "destroy"})
      interface.functions.push_back(text("sequence_{}", verb));
    interface.declarations = text(kLibrary, name, text(kSequences, name));
    return framed(model, interface,
                  "   It is a language model, which reads tokens and gives logits.",
                  text("{0}_VOCABULARY = {1}, {0}_CONTEXT = {2}, {0}_LONGEST_CONTEXT = {3}", name,
                       plan->vocabulary, plan->context, plan->longest_context));
  }
  interface.functions = concat(interface.functions, {"run", "release"});
  std::string entries;
  for (const Json& entry : model.value("entries", Json::array())) {
    interface.functions.push_back("run_" + name_of(entry));
    entries += text(kEntry, name, name_of(entry), ports_of(entry), entry.at("inputs").size(),
                    entry.at("outputs").size());
  }
  interface.declarations = text(kLibrary, name, text(kRuns, name, entries));
  declare_sessions(interface, model, description);
  return framed(model, interface);
}

std::string c_source_prefix(std::string_view description, int source) {
  const Bytes code = map_private_file(source);
  return unique_prefix(name_of(Json::parse(description)),
                       checksum(code.view, checksum(description)));
}

std::string c_source_header(std::string_view description, const std::string& prefix,
                            int64_t workspace_bytes) {
  const Json model = Json::parse(description);
  const std::string name = name_of(model);
  const std::string sizes = byte_counts(name + "_INPUT", model.at("inputs")) +
                            byte_counts(name + "_OUTPUT", model.at("outputs"));
  return framed(model, {prefix,
                        {"run", "run_allocating", "error"},
                        std::string(embedded_file("include", "allocator.h")),
                        text(kCSource, name, sizes, workspace_bytes)});
}

}  // namespace tenon
