"""The C header of an artefact."""

import json
import math
from collections.abc import Sequence
from importlib import resources

from tenon._signature import Part, Port, Signature

_MEANINGS = {
    Part.PRESENCE: "whether the optional holds anything; if not, its other parts mean nothing",
    Part.HEAP: "the elements of all of the sequence's tensors",
    Part.TABLE: "a row for each tensor, with its start in the heap and then its shape",
    Part.ELEMENTS: "those of this type in all of the value's tensors, depth first",
    Part.STRUCTURE: "the numbers of its constructors, and its lengths and sizes, depth first",
}


def c_header(name: str, entries: Sequence[Signature]) -> str:
    return _header(name, entries[0], ["dlpack.h", "runtime.h"], _library(name, entries))


def portable_header(name: str, entry: Signature, workspace: int) -> str:
    """For a model that is compiled to C. `src/codegen/source/backend.cpp` has its functions."""
    sizes = "".join(
        f"#define {name}_{role}_{i}_BYTES {byte_count(port)}\n"
        for role, ports in (("INPUT", entry.inputs), ("OUTPUT", entry.outputs))
        for i, port in enumerate(ports)
    )
    declarations = f"""\
{sizes}#define {name}_WORKSPACE_BYTES {workspace}

/* Returns 0 on success. Each input and output is a row-major array, and no two overlap. The
   workspace is aligned to 8 bytes, and holds nothing between runs. */
int {name}_run(const void* const* inputs, void* const* outputs, void* workspace, size_t bytes);

/* The same, but the allocator gives the workspace, and each output that is NULL. On success, those
   outputs are the caller's to release. All else that it took is released before it returns. */
int {name}_run_allocating(const void* const* inputs, void** outputs,
    const TenonAllocator* allocator);

/* What a status means. */
const char* {name}_error(int status);
"""
    return _header(name, entry, ["allocator.h"], declarations)


def byte_count(port: Port) -> int:
    """Of one whose shape is static."""
    return math.prod(map(int, port.shape)) * port.dtype.itemsize


def _header(name: str, entry: Signature, included: Sequence[str], declarations: str) -> str:
    inputs, outputs = entry.inputs, entry.outputs
    shared = resources.files("tenon") / "_include"
    types = "\n".join((shared / each).read_text("utf-8") for each in included)
    return f"""\
/* The model {name}, compiled by Tenon.

   Inputs:
{_listing(inputs)}
   Outputs:
{_listing(outputs)} */
#ifndef TENON_MODEL_{name}_H_
#define TENON_MODEL_{name}_H_

{types}
#ifdef __cplusplus
extern "C" {{
#endif

enum {{ {name}_INPUT_COUNT = {len(inputs)}, {name}_OUTPUT_COUNT = {len(outputs)} }};

{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""


def _library(name: str, entries: Sequence[Signature]) -> str:
    return f"""\
/* Returns 0 on success. NULL options are the defaults. */
int {name}_create(const TenonOptions* options, TenonContext** context);

/* Returns 0 on success. An output whose data is set is the caller's buffer. A zeroed one is filled
   in, and is the caller's until it is released. */
int {name}_run(TenonContext* context, const DLTensor* inputs, DLTensor* outputs);
{"".join(_entry(name, entry) for entry in entries if entry.name)}
/* Frees and zeroes an output that a run filled in. Leaves any other alone. */
void {name}_release(DLTensor* output);

/* Why the last run failed. With NULL, why creating a context last failed on this thread. */
const char* {name}_error(const TenonContext* context);

/* The context's threads, for the options of other contexts. */
TenonPool* {name}_pool(TenonContext* context);

void {name}_destroy(TenonContext* context);
"""


def _entry(name: str, entry: Signature) -> str:
    return f"""
/* The same for the entry {entry.name}.

   Inputs:
{_listing(entry.inputs)}
   Outputs:
{_listing(entry.outputs)} */
enum {{
  {name}_{entry.name}_INPUT_COUNT = {len(entry.inputs)},
  {name}_{entry.name}_OUTPUT_COUNT = {len(entry.outputs)}
}};
int {name}_run_{entry.name}(TenonContext* context, const DLTensor* inputs, DLTensor* outputs);
"""


def _listing(ports: Sequence[Port]) -> str:
    """Escaped, so that no name can end the comment or form a trigraph."""
    lines = (
        f"     {i}: {json.dumps(port.name)} {ascii(str(port))[1:-1]}"
        + (f", of {port.layout.text}" if port.layout else "")
        + (f", its {port.part}: {_MEANINGS[port.part]}" if port.part in _MEANINGS else "")
        for i, port in enumerate(ports)
    )
    return "\n".join(lines).replace("*/", "* /").replace("/*", "/ *").replace("??", "? ? ")
