// What the stand-in hands to a thread of a kernel. Both sides include this.
#pragma once

enum { BUFFER_SLOTS = 31, TEXTURE_SLOTS = 128, LANES = 32, LANE_BYTES = 32 };

struct Texels {
  unsigned long address;
  unsigned width, height, slices, texel_bytes;
  bool is_array;
};

struct Bindings {
  unsigned long buffers[BUFFER_SLOTS];
  Texels textures[TEXTURE_SLOTS];
};

// The members after the first are named as MSL's attributes are.
struct Invocation {
  unsigned long bindings;
  unsigned thread_position_in_grid[3], thread_position_in_threadgroup[3], threadgroup_position_in_grid[3];
  unsigned threadgroups_per_grid[3], threads_per_grid[3], threads_per_threadgroup[3];
  unsigned thread_index_in_threadgroup[1], thread_index_in_simdgroup[1], simdgroup_index_in_threadgroup[1];
  unsigned simdgroups_per_threadgroup[1], threads_per_simdgroup[1], thread_execution_width[1];
};

// What the lanes of a SIMD-group brought to one meeting.
struct Meeting {
  unsigned char values[LANES][LANE_BYTES];
  unsigned present;
};

extern "C" {
void standin_barrier();
unsigned standin_lane();

// Waits for the other lanes, and gives the address of a Meeting that lasts until the lane's next one ends.
unsigned long standin_meet(unsigned long value, unsigned bytes);
}
