// The copies that a blit encoder refuses: on macOS it takes only whole words.
#include <metal_stdlib>
using namespace metal;

struct Copy {
  device uchar *to;
  const device uchar *from;
  ulong size;
};

kernel void main0(constant Copy &copy [[buffer(30)]], uint3 position [[thread_position_in_grid]],
                  uint3 threads [[threads_per_grid]]) {
  for (ulong i = position.x; i < copy.size; i += threads.x) copy.to[i] = copy.from[i];
}
