// Usage: compile_model MODEL OUTPUT [TARGET]

#include <tenon/compiler.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: compile_model MODEL OUTPUT [TARGET]\n";
    return 2;
  }
  tenon::Options options;
  if (argc > 3) options.target = argv[3];
  try {
    tenon::compile(argv[1], argv[2], options);
  } catch (const tenon::CompileError& error) {
    std::cerr << error.what() << '\n';
    return error.kind() == tenon::CompileError::Kind::Usage ? 2 : 1;
  }
  return 0;
}
