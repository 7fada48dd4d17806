// Entry points for green contexts. An H100 splits its 132 multiprocessors in eights.
#pragma once

#include "work.hpp"

namespace fake {

constexpr unsigned kMultiprocessors = 132;
constexpr unsigned kGranule = 8;
constexpr int kInvalidResourceConfiguration = 915;

struct Resource {  // the start of CUdevResource
  int type;
  bool is_split_off;  // in the driver's own padding
  char padding[91];
  unsigned multiprocessors;
};

inline void set(Resource* resource, unsigned multiprocessors, bool is_split_off) {
  *resource = {1, is_split_off, {}, multiprocessors};
}

inline int cuDeviceGetDevResource(int, Resource* resource, int) {
  ENTER(kInit);
  set(resource, kMultiprocessors, false);
  return kSuccess;
}

inline int cuDevSmResourceSplitByCount(Resource* groups, unsigned* count, const Resource* whole,
                                       Resource* rest, unsigned, unsigned least) {
  ENTER(kInit);
  if (whole->is_split_off || *count != 1) return driver.misuse(kInvalidValue);
  if (least > whole->multiprocessors) return kInvalidResourceConfiguration;
  unsigned size = std::min((least + kGranule - 1) / kGranule * kGranule, whole->multiprocessors);
  set(groups, size, true);
  set(rest, whole->multiprocessors - size, true);
  return kSuccess;
}

inline int cuDevResourceGenerateDesc(Handle* description, const Resource* resource, unsigned) {
  ENTER(kInit);
  *description = resource->multiprocessors;
  return kSuccess;
}

inline int cuGreenCtxCreate(Handle* context, Handle description, int, unsigned) {
  ENTER(kContext);
  driver.partitions[*context = driver.new_handle()] = {current_context(), unsigned(description)};
  return kSuccess;
}

inline int cuGreenCtxDestroy(Handle context) {
  ENTER(kInit);
  return driver.partitions.erase(context) ? kSuccess : driver.misuse(kInvalidHandle);
}

inline int cuGreenCtxGetDevResource(Handle context, Resource* resource, int) {
  ENTER(kInit);
  FIND(partition, partitions, context);
  set(resource, partition.multiprocessors, false);
  return kSuccess;
}

inline int cuGreenCtxStreamCreate(Handle* handle, Handle context, unsigned flags, int priority) {
  if (int code = cuStreamCreateWithPriority(handle, flags, priority)) return code;
  ENTER(kInit);
  FIND(partition, partitions, context);
  driver.streams[*handle].partition = context;
  return kSuccess;
}

}  // namespace fake
