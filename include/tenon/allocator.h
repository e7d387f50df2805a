/* For models that are compiled to C. A model's own header includes this text. */
#ifndef TENON_ALLOCATOR_H_
#define TENON_ALLOCATOR_H_

#include <stddef.h>

/* A platform's memory. Both functions are given `user`. */
typedef struct TenonAllocator {
  /* Returns memory that is aligned to 8 bytes, or NULL. */
  void* (*allocate)(void* user, size_t bytes);
  void (*release)(void* user, void* memory);
  void* user;
} TenonAllocator;

#endif /* TENON_ALLOCATOR_H_ */
