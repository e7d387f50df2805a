#pragma once

#include "expr/printer.h"
#include "graph/module.h"

namespace tenon {

/// A listing for people, which nothing parses. Large constants are left out.
std::string to_string(const Graph& graph);
std::string to_string(const Module& module);

/// Prints axes as `i0 < 4, i1 < n`.
std::string print_axes(ExprPrinter& printer, const Exprs& axes);
std::string print_primitive(ExprPrinter& printer, const Primitive& primitive);
std::string print_requirement(ExprPrinter& printer, const Requirement& requirement);

}  // namespace tenon
