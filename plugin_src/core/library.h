// Libraries that come with the Python packages, which Python opens. So building needs no headers.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

#define DN_EXPORT extern "C" __attribute__((visibility("default")))

namespace dali_norm {

// Converts to a pointer to the library's function of that name.
struct Symbol {
  void *library;
  const char *name;

  template <typename Function>
  operator Function *() const {
    void *found = library ? dlsym(library, name) : nullptr;
    if (!found) throw std::runtime_error(std::string("A library lacks ") + name + ".");
    return reinterpret_cast<Function *>(found);
  }
};

}  // namespace dali_norm
