// Stands in for NVRTC, so that a process with the mock driver can compile models and run them. Its
// cubin is a header and then the source, which the driver builds for the CPU.

#include <cstdlib>
#include <cstring>
#include <string>

// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter,misc-use-internal-linkage)
extern "C" {

int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, 0; }

int nvrtcCreateProgram(std::string** image, const char* source, const char*, int, void*, void*) {
  return *image = new std::string(std::string("\x7fMOCK").append(59, ' ') + source), 0;
}

int nvrtcCompileProgram(std::string* image, int, const char* const* options) {
  (*image)[49] = static_cast<char>(std::strtol(std::strchr(options[0], '_') + 1, nullptr, 10));
  return 0;
}

int nvrtcGetCUBINSize(const std::string* image, size_t* size) {
  return *size = image->size() + 1, 0;
}
int nvrtcGetCUBIN(const std::string* image, char* bytes) {
  return image->copy(bytes, image->size()), 0;
}
int nvrtcGetPTXSize(void*, size_t* size) { return *size = 0, 0; }
int nvrtcGetPTX(void*, char*) { return 0; }
int nvrtcGetProgramLogSize(void*, size_t* size) { return *size = 0, 0; }
int nvrtcGetProgramLog(void*, char*) { return 0; }
int nvrtcDestroyProgram(std::string* const* image) { return delete *image, 0; }
}
// NOLINTEND(readability-identifier-naming,readability-named-parameter,misc-use-internal-linkage)
